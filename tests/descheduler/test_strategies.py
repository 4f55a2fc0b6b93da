import pytest

from tests.descheduler.policies import chosen
from tests.placement.builders import (
    HOST,
    ZONE,
    ago,
    apart,
    container,
    node,
    pod,
    pods,
    prefers,
    requires,
    spread,
    taint,
    thing,
)
from vacate.placement.pods import PREFERRED, REQUIRED

TWO = [node("n1", "a"), node("n2", "b")]


def state(kind, reason="", code=0, restarts=0):
    return [{"state": {kind: {"reason": reason, "exitCode": code}}, "restartCount": restarts}]


LIVES = [
    *TWO,
    pod("young-0", "n1", age=100, status={"phase": "Pending"}),
    pod(
        "job-0",
        "n1",
        owner="Job",
        age=300,
        status={"containerStatuses": state("terminated", "OOMKilled", 137)},
    ),
    pod("init-0", "n2", "ops", age=400, status={"initContainerStatuses": state("waiting", "ErrImagePull")}),
    pod("debug-0", "n2", age=200, status={"ephemeralContainerStatuses": state("terminated", "Error", 1)}),
    pod(
        "sick-0",
        "n2",
        age=50,
        status={"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": ago(30)}]},
    ),
]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"maxPodLifeTimeSeconds": 100}, ["init-0", "job-0", "debug-0"]),
        ({"maxPodLifeTimeSeconds": 100, "namespaces": {"include": ["ops"]}}, ["init-0"]),
        ({"maxPodLifeTimeSeconds": 200, "namespaces": {"exclude": ["ops"]}}, ["job-0"]),
        ({"maxPodLifeTimeSeconds": 0, "labelSelector": {"matchLabels": {"app": "sick"}}}, ["sick-0"]),
        ({"maxPodLifeTimeSeconds": 0, "ownerKinds": {"include": ["Job"]}}, ["job-0"]),
        ({"maxPodLifeTimeSeconds": 200, "ownerKinds": {"exclude": ["Job"]}}, ["init-0"]),
        ({"states": ["Pending", "OOMKilled", "ErrImagePull", "Error"]}, ["job-0", "young-0"]),
        ({"states": ["ErrImagePull"], "includingInitContainers": True}, ["init-0"]),
        ({"states": ["Error"], "includingEphemeralContainers": True}, ["debug-0"]),
        ({"exitCodes": [1, 137]}, ["job-0"]),
        (
            {"conditions": [{"type": "Ready", "status": "False", "minTimeSinceLastTransitionSeconds": 30}]},
            ["sick-0"],
        ),
        ({"conditions": [{"type": "Ready", "minTimeSinceLastTransitionSeconds": 31}, {"reason": "x"}]}, []),
    ],
)
def test_pod_life_time_takes_the_oldest_matching_pods_first(args, expected):
    assert chosen("PodLifeTime", args, LIVES) == expected


FAILURES = [
    *TWO,
    pod("fine-0", "n1"),
    pod("fresh-0", "n1", age=60, status={"phase": "Failed"}),
    pod("init-0", "n1", status={"phase": "Failed", "initContainerStatuses": state("terminated", "Error", 1)}),
    pod(
        "job-0",
        "n1",
        owner="Job",
        status={"phase": "Failed", "containerStatuses": state("terminated", "Error", 1)},
    ),
    pod("lost-0", "n1", status={"phase": "Failed", "reason": "NodeLost"}),
]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["init-0", "job-0", "lost-0"]),
        ({"minPodLifetimeSeconds": 60, "excludeOwnerKinds": ["Job"]}, ["fresh-0", "init-0", "lost-0"]),
        ({"reasons": ["Error", "NodeLost"]}, ["job-0", "lost-0"]),
        ({"exitCodes": [1], "includingInitContainers": True}, ["init-0", "job-0"]),
    ],
)
def test_failed_pods_are_removed(args, expected):
    assert chosen("RemoveFailedPods", args, FAILURES) == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["b-0", "a-0"]),
        ({"includingInitContainers": True}, ["c-0", "b-0", "a-0"]),
        ({"states": ["CrashLoopBackOff"]}, ["a-0"]),
    ],
)
def test_the_pods_with_the_most_restarts_go_first(args, expected):
    items = [
        *TWO,
        pod("a-0", "n1", status={"containerStatuses": state("waiting", "CrashLoopBackOff", restarts=5)}),
        pod("b-0", "n2", status={"containerStatuses": 2 * state("running", restarts=3)}),
        pod("c-0", "n2", status={"initContainerStatuses": state("terminated", restarts=9)}),
    ]
    assert chosen("RemovePodsHavingTooManyRestarts", {"podRestartThreshold": 5} | args, items) == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["web-0", "web-1"]),
        ({"includePreferNoSchedule": True}, ["web-0", "web-1", "web-2"]),
        ({"excludedTaints": ["use=gpu"]}, ["web-1"]),
        ({"excludedTaints": ["use"]}, []),
        ({"includedTaints": ["use=gpu", "soft"]}, ["web-0"]),
    ],
)
def test_pods_leave_taints_that_they_do_not_tolerate(args, expected):
    taints = [
        taint("use", "gpu"),
        taint("use", "db"),
        taint("soft", effect="PreferNoSchedule"),
        taint("x", effect="NoExecute"),
    ]
    nodes = [node(f"n{index}", taints=[each]) for index, each in enumerate(taints)]
    tolerant = pod("ml-0", "n0", tolerations=[{"key": "use", "value": "gpu"}])
    items = [*nodes, tolerant, *pods("web", ["n0", "n1", "n2", "n3"])]
    assert chosen("RemovePodsViolatingNodeTaints", args, items) == expected


@pytest.mark.parametrize(("kind", "expected"), [(REQUIRED, ["must-0"]), (PREFERRED, ["wish-0"])])
def test_pods_leave_for_a_node_that_meets_their_affinity(kind, expected):
    items = [
        node("n1", labels={"gpu": "1"}),
        node("n2", labels={"ssd": "1"}),
        *pods("must", ["n1", "n2"], affinity=requires("ssd", "Exists")),
        *pods("wish", ["n1", "n2"], affinity=prefers(ssd=10, gpu=5)),
        pod("nowhere-0", "n1", affinity=requires("tpu", "Exists")),
        pod("big-0", "n1", affinity=requires("ssd", "Exists"), cpu="11"),
    ]
    assert chosen("RemovePodsViolatingNodeAffinity", {"nodeAffinityType": [kind]}, items) == expected


OTHER_TEAM = [thing("Namespace", "ops", labels={"team": "ops"}), pod("db-0", "n1", "ops")]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (pods("web", ["n1", "n1", "n1", "n2"], affinity=apart("web")), ["web-0", "web-1"]),
        (
            [
                pod("web-0", "n1", affinity=apart("web"), priority=9),
                pod("web-1", "n1", affinity=apart("web")),
            ],
            ["web-1"],
        ),
        ([node("n3", "a"), pod("web-0", "n1", affinity=apart("db", ZONE)), pod("db-0", "n3")], ["web-0"]),
        (
            [pod("web-0", "n1", affinity=apart("db")), pod("db-0", "n1", meta={"deletionTimestamp": ago(1)})],
            [],
        ),
        ([pod("web-0", "n1", affinity=apart("db")), *OTHER_TEAM], []),
        ([pod("web-0", "n1", affinity=apart("db", namespaces=["ops"])), *OTHER_TEAM], ["web-0"]),
        (
            [
                pod("web-0", "n1", affinity=apart("db", namespaceSelector={"matchLabels": {"team": "ops"}})),
                *OTHER_TEAM,
            ],
            ["web-0"],
        ),
    ],
)
def test_just_enough_pods_leave_to_satisfy_anti_affinity(items, expected):
    assert chosen("RemovePodsViolatingInterPodAntiAffinity", {}, [*TWO, *items]) == expected


@pytest.mark.parametrize(
    ("args", "items", "count"),
    [
        ({}, pods("web", ["n1"] * 4), 2),
        ({}, pods("web", ["n1", "n1", "n2"]), 0),
        ({}, [node("n3"), node("n4"), *pods("web", ["n1"] * 4)], 3),
        ({}, [node("n3", taints=[taint("gpu")]), node("n4", ready=False), *pods("web", ["n1"] * 4)], 2),
        ({}, pods("web", ["n1"] * 4, nodeSelector={ZONE: "a"}), 0),
        ({}, [pod("web-0", "n1"), pod("web-1", "n1", containers=[container("other")])], 0),
        ({"excludeOwnerKinds": ["ReplicaSet"]}, pods("web", ["n1"] * 4), 0),
        ({"namespaces": {"exclude": ["shop"]}}, pods("web", ["n1"] * 4), 0),
    ],
)
def test_duplicates_beyond_an_even_share_leave(args, items, count):
    assert len(chosen("RemoveDuplicates", args, [*TWO, *items])) == count


SOFT = spread("web", whenUnsatisfiable="ScheduleAnyway")
TAINTED = node("n2", "b", taints=[taint("gpu")])
VERSIONS = [
    pod(
        f"web-{index}",
        "n1",
        meta={"labels": {"app": "web", "v": str(index)}},
        **spread("web", matchLabelKeys=["v"]),
    )
    for index in range(4)
]


@pytest.mark.parametrize(
    ("args", "items", "count"),
    [
        ({}, pods("web", ["n1"] * 4, **spread("web")), 2),
        ({}, pods("web", ["n1", "n1", "n2"], **spread("web")), 0),
        ({}, pods("web", ["n1"] * 4, **spread("web", maxSkew=2)), 1),
        ({}, [*(node(f"m{i}") for i in range(20)), *pods("web", ["n1"] * 4, **spread("web", HOST))], 3),
        ({}, pods("web", ["n1"] * 4, **SOFT), 0),
        ({"constraints": ["ScheduleAnyway"]}, pods("web", ["n1"] * 4, **SOFT), 2),
        ({}, [TAINTED, *pods("web", ["n1"] * 4, **spread("web"))], 0),
        ({"topologyBalanceNodeFit": False}, [TAINTED, *pods("web", ["n1"] * 4, **spread("web"))], 2),
        (
            {"topologyBalanceNodeFit": False},
            [TAINTED, *pods("web", ["n1"] * 4, **spread("web", nodeTaintsPolicy="Honor"))],
            0,
        ),
        (
            {"topologyBalanceNodeFit": False},
            pods("web", ["n1"] * 4, nodeSelector={ZONE: "a"}, **spread("web")),
            0,
        ),
        ({}, VERSIONS, 0),
    ],
)
def test_the_fewest_pods_leave_to_restore_a_spread(args, items, count):
    assert len(chosen("RemovePodsViolatingTopologySpreadConstraint", args, [*TWO, *items])) == count
