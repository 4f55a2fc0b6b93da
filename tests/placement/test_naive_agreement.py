import random
from collections import Counter

import pytest

from tests.placement.builders import (
    HOST,
    ZONE,
    ago,
    apart,
    container,
    near,
    node,
    pod,
    snapshot,
    spread,
    taint,
)
from tests.placement.naive import naive_turn
from vacate.placement.plan import in_turns, plan_replacements
from vacate.placement.pods import REQUIRED

APPS = ["web", "db", "cache", "queue", "batch"]


def random_node(chance, name):
    room = {
        "cpu": chance.choice(["2", "4", "7500m"]),
        "memory": chance.choice(["3Gi", "1Ti"]),
        "pods": chance.choice(["4", "110", "110"]),
        "acme.io/gpu": chance.choice("02"),
    }
    taints = [taint("pool", chance.choice("ab"))] * (chance.random() < 0.2)
    labels, zone = {"disk": chance.choice(["ssd", "hdd"])}, chance.choice([*"aabbcc", None])
    return node(name, zone, labels, room, taints=taints, unschedulable=chance.random() < 0.1)


def random_template(chance, app):
    def rule(kind):
        scope = chance.choice([{}, {}, {"namespaces": ["shop"]}, {"namespaceSelector": {}}])
        return kind(chance.choice([app, app, *APPS]), chance.choice([HOST, ZONE]), **scope)

    def constraints(key):
        return spread(
            chance.choice([app, app, "web"]),
            key,
            maxSkew=chance.randint(1, 2),
            minDomains=chance.choice([1, 1, 3, 6]),
            nodeTaintsPolicy=chance.choice(["Honor", "Ignore"]),
            nodeAffinityPolicy=chance.choice(["Honor", "Ignore"]),
        )["topologySpreadConstraints"]

    def sometimes(share, *items):
        return [item for item in items if chance.random() < share]

    requests = {
        "cpu": f"{chance.choice([0, 500, chance.randrange(1500)])}m",
        "memory": chance.choice(["0", "1Gi"]),
    }
    ports = sometimes(0.15, {"hostPort": 80, "hostIP": chance.choice(["", "10.0.0.1", "10.0.0.2"])})
    partners = sometimes(0.12, *(rule(near)["podAffinity"][REQUIRED][0] for _ in range(2)))
    return {
        "containers": [
            container(**requests, **dict(sometimes(0.1, ("acme.io/gpu", "1")))) | {"ports": ports}
        ],
        "nodeSelector": dict(sometimes(0.25, ("disk", "ssd"))),
        "tolerations": sometimes(0.25, taint("pool", "a"), {"operator": "Exists"}),
        "affinity": {"podAffinity": {REQUIRED: partners}} | (rule(apart) if chance.random() < 0.25 else {}),
        "topologySpreadConstraints": sometimes(0.35, *constraints(HOST), *constraints(ZONE)),
    }


def random_cluster(chance):
    """Its pods were put anywhere, so nodes may be overfull and rules already broken."""
    names = [f"n{index}" for index in range(chance.randint(2, 12))]
    items = [random_node(chance, name) for name in names]
    for app in APPS:
        templates = [random_template(chance, app) for _ in range(chance.randint(1, 2))]
        for index in range(chance.randint(1, 9)):
            meta = {"deletionTimestamp": ago(1)} if chance.random() < 0.1 else {}
            status = {"phase": "Failed"} if chance.random() < 0.1 else {}
            template = chance.choice(templates) | {"namespace": chance.choice(["shop", "shop", "lab"])}
            items.append(pod(f"{app}-{index}", chance.choice(names), meta=meta, status=status, **template))
    return snapshot(*items)


def outcome(fit):
    causes = (cause.split(" node(s) ") for cause in fit.reason.partition(": ")[2].split(", "))
    return fit.node or Counter({why: int(count) for count, why in causes})


def test_replacements_go_where_a_naive_placement_puts_them_and_fail_for_the_same_causes():
    causes, placed = Counter(), 0
    for seed in range(150):
        chance = random.Random(seed)
        cluster = random_cluster(chance)
        draining = chance.sample(list(cluster.nodes), chance.randint(1, len(cluster.nodes)))
        leaving = [
            p
            for p in cluster.pods.values()
            if chance.random() < (0.9 if p.spec.node_name in draining else 0.1)
        ]
        chance.shuffle(leaving)
        size, expected = chance.choice([1, 2, 3, len(draining)]), {}
        for start in range(0, len(draining), size):
            turn = draining[start : start + size]
            # A pod on a node that stays leaves in the first turn.
            pods = [
                p for p in leaving if p.spec.node_name in turn or not (start or p.spec.node_name in draining)
            ]
            expected |= naive_turn(cluster, turn, pods)
        fits = plan_replacements(cluster, draining, leaving, size)
        assert [outcome(fit) for fit in fits] == [expected[p] for p in leaving], f"seed {seed}"
        placed += sum(fit.fits for fit in fits)
        causes.update(why for fit in fits if not fit.fits for why in outcome(fit))
    assert placed > 500
    assert len(causes) == 14  # every cause that the naive placement knows


@pytest.mark.parametrize(
    ("nodes", "at_a_time", "turns"),
    [("abc", 2, ["ab", "c"]), ("abc", None, ["abc"]), ("aab", 1, ["a", "b"]), ("", None, [""])],
)
def test_each_node_has_one_turn(nodes, at_a_time, turns):
    assert in_turns(list(nodes), at_a_time) == [list(turn) for turn in turns]
