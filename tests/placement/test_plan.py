import pytest

from tests.placement.builders import (
    ZONE,
    ago,
    apart,
    claim,
    container,
    near,
    node,
    node_terms,
    pod,
    pods,
    requires,
    snapshot,
    spread,
    taint,
    thing,
)
from vacate.errors import VacateError
from vacate.placement.capacity import pod_requests
from vacate.placement.plan import plan_replacements
from vacate.placement.pods import REQUIRED


def drain(*items):
    """Drain the node `old`, which is in zone a."""
    cluster = snapshot(node("old", "a"), *items)
    return plan_replacements(
        cluster, ["old"], [p for p in cluster.pods.values() if p.spec.node_name == "old"]
    )


def targets(*items):
    return [fit.node for fit in drain(*items)]


def test_with_room_for_one_of_ten_it_places_one_and_explains_nine():
    first, *rest = drain(node("new", room={"cpu": "1500m"}), *pods("web", ["old"] * 10, cpu="1"))
    assert (first.fits, first.node) == (True, "new")
    assert [fit.reason for fit in rest] == 9 * [
        "0/2 nodes are available: 1 node(s) are being drained, 1 node(s) had insufficient cpu"
    ]


def test_capacity_stays_exact_over_many_nodes():
    nodes = [node(f"n{index}", room={"cpu": "2"}) for index in range(100)]
    placed = targets(*nodes, *pods("web", ["old"] * 205, cpu="1"))
    assert {placed.count(f"n{index}") for index in range(100)} == {2}
    assert placed.count(None) == 5


SIDECAR = container(cpu="1") | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [container(cpu="3")]}, 3000),
        ({"initContainers": [container(cpu="1")]}, 2000),
        ({"initContainers": [SIDECAR]}, 3000),
        ({"initContainers": [SIDECAR, container(cpu="3")]}, 4000),
        ({"initContainers": [container(cpu="3"), SIDECAR]}, 3000),
        ({"resources": {"requests": {"cpu": "5"}}, "overhead": {"cpu": "250m"}}, 5250),
    ],
)
def test_a_pod_requests_its_peak(spec, millicores):
    loaded = snapshot(pod("a-0", "n", cpu="2", **spec)).pods["shop/a-0"]
    assert pod_requests(loaded.spec) == {"cpu": millicores, "pods": 1}


def port(number, **more):
    return {"containers": [{"ports": [{"hostPort": number, **more}]}]}


@pytest.mark.parametrize(
    ("spec", "others", "cause"),
    [
        ({}, [node("new", unschedulable=True)], "unschedulable"),
        ({}, [node("new", taints=[taint("gpu", "yes")])], "taint gpu=yes:NoSchedule"),
        ({"nodeSelector": {"disk": "ssd"}}, [node("new")], "node affinity or selector"),
        ({"affinity": requires("cores", "Gt", "8")}, [node("new", labels={"cores": "8"})], "node affinity"),
        ({}, [node("new", room={"pods": "1"}), pod("db-0", "new")], "too many pods"),
        ({"containers": [container(**{"acme.io/gpu": "1"})]}, [node("new")], "insufficient acme.io/gpu"),
        (port(80), [node("new"), pod("db-0", "new", **port(80, hostIP="10.0.0.1"))], "host ports"),
        ({"affinity": near("db")}, [node("new")], "pod affinity"),
        ({"affinity": apart("db", ZONE)}, [node("new", "b"), pod("db-0", "new")], "pod anti-affinity"),
        ({}, [node("new"), pod("db-0", "new", affinity=apart("web"))], "other pods' anti-affinity"),
        (spread("web"), [node("new")], "topology spread"),
        (spread("web"), [node("new", "b"), pod("web-1", "new")], "topology spread"),
        ({"volumes": [claim("data")]}, [node("new")], "PersistentVolumeClaim data does not exist"),
        ({"runtimeClassName": "kata"}, [node("new")], "RuntimeClass kata does not exist"),
    ],
)
def test_a_replacement_that_cannot_be_placed_says_why(spec, others, cause):
    [fit] = drain(pod("web-0", "old", **spec), *others)
    assert not fit.fits
    assert cause in fit.reason


@pytest.mark.parametrize(
    ("spec", "others"),
    [
        ({"tolerations": [{"operator": "Exists"}]}, [node("new", unschedulable=True, taints=[taint("a")])]),
        ({}, [node("new", taints=[taint("a", effect="PreferNoSchedule")])]),
        ({"affinity": requires("disk", "NotIn", "hdd")}, [node("new")]),
        ({"cpu": "9"}, [node("new"), pod("db-0", "new", cpu="9", status={"phase": "Succeeded"})]),
        (port(80), [node("new"), pod("db-0", "new", **port(80, protocol="UDP"))]),
        ({"affinity": near("web")}, [node("new")]),
        ({"affinity": apart("web", ZONE)}, [node("new", "a")]),
        ({"affinity": apart("db")}, [node("new"), pod("db-0", "new", namespace="other")]),
        (spread("web", nodeTaintsPolicy="Honor"), [node("new", "b"), pod("web-1", "new")]),
        (spread("web"), [node("new", "b"), pod("web-1", "new", meta={"deletionTimestamp": ago(1)})]),
    ],
)
def test_a_replacement_is_placed(spec, others):
    assert targets(pod("web-0", "old", **spec), *others) == ["new"]


def test_replacements_see_each_other():
    web = pods("web", ["old"] * 3, affinity=apart("web"))
    assert targets(node("n1"), node("n2"), *web) == ["n1", "n2", None]


def test_a_replacement_follows_a_partner_that_moves_later():
    assert targets(node("new"), pod("cache-0", "old", affinity=near("web")), pod("web-0", "old")) == [
        "new",
        "new",
    ]


@pytest.mark.parametrize(
    "volume",
    [{"spec": {"nodeAffinity": {"required": node_terms(ZONE, "In", "c")}}}, {"labels": {ZONE: "c__d"}}],
)
def test_a_volume_holds_a_replacement_to_its_zone(volume):
    assert targets(
        node("n1", "b"),
        node("n2", "c"),
        pod("db-0", "old", volumes=[claim("data")]),
        thing("PersistentVolumeClaim", "data", "shop", spec={"volumeName": "disk"}),
        thing("PersistentVolume", "disk", **volume),
    ) == ["n2"]


def test_a_replacement_gets_the_runtime_class_as_it_is_today():
    runtime = thing(
        "RuntimeClass",
        "kata",
        overhead={"podFixed": {"cpu": "2"}},
        scheduling={"nodeSelector": {"kata": "yes"}, "tolerations": [{"key": "kata", "operator": "Exists"}]},
    )
    nodes = [node("n1"), node("n2", labels={"kata": "yes"}, taints=[taint("kata")], room={"cpu": "3"})]
    web = pods("web", ["old"] * 2, runtimeClassName="kata", overhead={"cpu": "100m"})
    assert targets(runtime, *nodes, *web) == ["n2", None]
    [fit] = drain(runtime, *nodes, pod("web-0", "old", runtimeClassName="kata", nodeSelector={"kata": "no"}))
    assert "conflicts" in fit.reason


def test_an_unknown_node_is_refused():
    with pytest.raises(VacateError, match="node nope does not exist"):
        plan_replacements(snapshot(node("n")), ["nope"], [])


def test_a_term_for_all_namespaces_leaves_another_term_in_the_pods_own():
    terms = [near("db", **scope)["podAffinity"][REQUIRED][0] for scope in ({}, {"namespaceSelector": {}})]
    web = pod("web-0", "old", affinity={"podAffinity": {REQUIRED: terms}})
    partners = pod("db-0", "n1", namespace="other"), pod("db-1", "n2")
    assert targets(node("n1"), node("n2"), web, *partners) == ["n2"]
