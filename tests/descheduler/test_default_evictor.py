import pytest

from tests.descheduler.policies import EVERY_POD, cycle, names, policy
from tests.placement.builders import ago, apart, claim, node, pod, taint, thing
from vacate.errors import VacateError

EVICT = {"descheduler.alpha.kubernetes.io/evict": ""}
PREFER_NOT = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
CLUSTER = [
    node("n1"),
    node("n2", labels={"disk": "hdd"}),
    thing("Namespace", "shop", labels={"team": "sales"}),
    thing("PriorityClass", "high", value=1000),
    thing("PersistentVolumeClaim", "fast", "shop", spec={"storageClassName": "ssd"}),
    thing("PersistentVolumeClaim", "slow", "shop", spec={"storageClassName": "hdd"}),
    thing("PodDisruptionBudget", "none", "shop", spec={}),
    thing("PodDisruptionBudget", "db", "shop", spec={"selector": {"matchLabels": {"app": "db"}}}),
]


def off(name):
    return {"podProtections": {"defaultDisabled": [name]}}


def on(name, **more):
    return {"podProtections": {"extraEnabled": [name], **more}}


def verdict(args, *items):
    return cycle(policy(EVERY_POD, args), [*CLUSTER, *items], why="shop/web-0").why[0].reason


SSD = on("PodsWithPVC", config={"PodsWithPVC": {"protectedStorageClasses": [{"name": "ssd"}]}})
FAILED_BARE = {"owner": None, "status": {"phase": "Failed"}}


@pytest.mark.parametrize(
    ("options", "holding", "freeing", "cause"),
    [
        ({"volumes": [{"emptyDir": {}}]}, {}, off("PodsWithLocalStorage"), "PodsWithLocalStorage"),
        ({"volumes": [{"hostPath": {"path": "/"}}]}, {}, {"evictLocalStoragePods": True}, "hostPath"),
        ({"owner": "DaemonSet"}, {}, off("DaemonSetPods"), "DaemonSet"),
        ({"owner": "DaemonSet"}, {}, {"evictDaemonSetPods": True}, "DaemonSet"),
        ({"priority": 2 * 10**9}, {}, off("SystemCriticalPods"), "priority"),
        ({"priority": 2 * 10**9}, {}, {"evictSystemCriticalPods": True}, "priority"),
        (FAILED_BARE, {}, off("FailedBarePods"), "no owner"),
        (FAILED_BARE, {}, {"evictFailedBarePods": True}, "no owner"),
        ({"volumes": [claim("slow")]}, on("PodsWithPVC"), SSD, "slow"),
        ({"volumes": [claim("slow")]}, {"ignorePvcPods": True}, {}, "slow"),
        ({"volumes": [claim("fast")]}, SSD, {}, "fast"),
        ({"volumes": [claim("unknown")]}, SSD, {}, "unknown"),
        ({}, on("PodsWithoutPDB"), {}, "PodDisruptionBudget"),
        ({}, {"ignorePodsWithoutPDB": True}, {}, "PodDisruptionBudget"),
        ({"resourceClaims": [{"name": "gpu"}]}, on("PodsWithResourceClaims"), {}, "resource claims"),
        (
            {"priority": 1000},
            {"priorityThreshold": {"name": "high"}},
            {"priorityThreshold": {"value": 1001}},
            "1000",
        ),
        ({}, {"labelSelector": {"matchLabels": {"app": "db"}}}, {"labelSelector": {}}, "labelSelector"),
        (
            {},
            {"namespaceLabelSelector": {"matchLabels": {"team": "ops"}}},
            {"namespaceLabelSelector": {"matchLabels": {"team": "sales"}}},
            "namespaceLabelSelector",
        ),
        ({}, {"minReplicas": 2}, {"minReplicas": 1}, "minReplicas"),
        ({"age": 60}, {"minPodAge": "61s"}, {"minPodAge": "1m"}, "minPodAge"),
        ({"status": {"startTime": None}}, {"minPodAge": "0s"}, {}, "minPodAge"),
        ({"meta": {"annotations": PREFER_NOT}}, {"noEvictionPolicy": "Mandatory"}, {}, "Mandatory"),
        ({}, {"nodeFit": True, "nodeSelector": "disk=ssd"}, {"nodeFit": True}, "nodeFit"),
    ],
)
def test_a_setting_holds_a_pod_that_another_frees(options, holding, freeing, cause):
    web = pod("web-0", "n1", **options)
    held = verdict(holding, web)
    assert cause in held and not held.startswith("chosen")
    assert verdict(freeing, web).startswith("chosen")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"owner": None}, "no owner"),
        ({"meta": {"annotations": {"kubernetes.io/config.mirror": "x"}}}, "static"),
        ({"meta": {"annotations": {"kubernetes.io/config.source": "file"}}}, "static"),
        ({"meta": {"deletionTimestamp": ago(1)}}, "terminating"),
    ],
)
def test_some_pods_stay_whatever_the_settings(options, cause):
    assert cause in verdict(off("FailedBarePods"), pod("web-0", "n1", **options))


def test_a_pod_under_a_budget_is_not_held_for_want_of_one():
    items = [
        *CLUSTER,
        pod("db-0", "n1"),
        pod("db-1", "n1", status={"phase": "Failed"}),
        pod("db-2", "n1", "other"),
    ]
    assert names(cycle(policy(EVERY_POD, on("PodsWithoutPDB")), items)) == ["db-0", "db-1"]


def test_the_evict_annotation_lifts_the_filter_but_not_node_fit():
    web = pod("web-0", "n1", owner=None, meta={"annotations": EVICT}, nodeSelector={"disk": "ssd"})
    assert verdict({}, web).startswith("chosen")
    assert "nodeFit" in verdict({"nodeFit": True}, web)


@pytest.mark.parametrize(
    ("options", "others"),
    [
        ({}, [node("n2", unschedulable=True)]),
        ({}, [node("n2", taints=[taint("gpu")])]),
        ({"cpu": "2"}, [pod("db-0", "n2", cpu="9")]),
        ({"affinity": apart("db")}, [pod("db-0", "n2")]),
        ({"runtimeClassName": "retired"}, []),
    ],
)
def test_node_fit_holds_a_pod_with_nowhere_to_go(options, others):
    assert "nodeFit" in verdict(
        {"nodeFit": True}, pod("web-0", "n1", **options), node("n3", ready=False), *others
    )


def test_a_missing_priority_class_stops_the_cycle():
    with pytest.raises(VacateError, match="PriorityClass 'nope'"):
        cycle(policy(EVERY_POD, {"priorityThreshold": {"name": "nope"}}), CLUSTER)
