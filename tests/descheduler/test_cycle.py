import json
import random

import pytest

from benchmarks.descheduler import POLICY, generate
from tests.descheduler.policies import EVERY_POD, cycle, document, names, policy, profile
from tests.placement.builders import ago, apart, node, pod, pods, spread, taint
from vacate.descheduler.ledger import OpenEviction
from vacate.descheduler.loading import parse_policy
from vacate.errors import VacateError

TWO = [node("n1", "a"), node("n2", "b")]
MIXED = [*TWO, *pods("web", ["n1", "n1", "n2"]), *pods("job", ["n1", "n2"], namespace="batch")]


def opened(name, on="n1"):
    return OpenEviction("shop", name, f"uid-{name}", on)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"maxNoOfPodsToEvictPerNode": 1}, ["job-0", "job-1"]),
        ({"maxNoOfPodsToEvictPerNamespace": 1}, ["job-0", "web-0"]),
        ({"maxNoOfPodsToEvictTotal": 3}, ["job-0", "web-0", "web-1"]),
        ({"maxNoOfPodsToEvictTotal": 0}, []),
    ],
)
def test_limits_hold(settings, expected):
    assert names(cycle(policy(EVERY_POD, **settings), MIXED)) == expected


@pytest.mark.parametrize("limit", ["Total", "PerNode", "PerNamespace"])
def test_open_evictions_count_against_the_limits_and_are_not_chosen_again(limit):
    loaded = policy(EVERY_POD, **{f"maxNoOfPodsToEvict{limit}": 3})
    still_open = [opened("web-3"), opened("gone-0")]
    result = cycle(loaded, [*TWO, *pods("web", ["n1"] * 4)], open_evictions=still_open)
    assert (names(result), result.still_matching, result.no_longer_matching) == (
        ["web-0"],
        still_open[:1],
        [],
    )


def test_an_open_eviction_is_given_up_when_its_pod_stops_matching():
    loaded = policy({"RemovePodsViolatingNodeTaints": {}}, maxNoOfPodsToEvictTotal=1)
    web, waiting = pod("web-0", "n1"), [opened("web-0")]
    before = cycle(loaded, [*TWO, node("n1", taints=[taint("old")]), web], open_evictions=waiting)
    after = cycle(loaded, [*TWO, web], open_evictions=waiting)
    assert (before.still_matching, before.no_longer_matching) == (waiting, [])
    assert (after.still_matching, after.no_longer_matching) == ([], waiting)


def test_a_pod_made_again_under_its_name_is_not_the_open_one():
    result = cycle(
        policy(EVERY_POD), [*TWO, pod("web-0", "n1", meta={"uid": "new"})], open_evictions=[opened("web-0")]
    )
    assert ([choice.uid for choice in result.chosen], result.still_matching) == (["new"], [])


@pytest.mark.parametrize("terminating", [False, True])
@pytest.mark.parametrize(
    "strategy",
    [
        {"RemoveDuplicates": {}},
        {"RemovePodsViolatingInterPodAntiAffinity": {}},
        {"RemovePodsViolatingTopologySpreadConstraint": {}},
        {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}},
    ],
)
def test_no_second_pod_is_chosen_for_what_an_open_eviction_will_mend(strategy, terminating):
    web = pods("web", ["n1", "n1"], cpu="4", affinity=apart("web"), **spread("web"))
    assert names(cycle(policy(strategy), [*TWO, *web])) == ["web-0"]
    if terminating:
        web[1]["metadata"]["deletionTimestamp"] = ago(1)
    result = cycle(policy(strategy), [*TWO, *web], open_evictions=[opened("web-1")])
    assert (result.chosen, result.still_matching) == ([], [opened("web-1")])


def test_a_workload_in_cool_down_is_left_alone_across_its_replica_sets():
    web = pod("web-5d9c-x", "n1", meta={"labels": {"pod-template-hash": "5d9c"}})
    items = [*TWO, web, pod("db-0", "n1", owner="StatefulSet")]
    workloads = [choice.workload for choice in cycle(policy(EVERY_POD), items).chosen]
    assert workloads == ["shop/StatefulSet/db", "shop/Deployment/web"]
    result = cycle(policy(EVERY_POD), items, cooling_down={"shop/Deployment/web"}, why="shop/web-5d9c-x")
    assert names(result) == ["db-0"]
    assert result.why[0].reason.endswith("but its workload shop/Deployment/web is cooling down")


def test_all_deschedule_plugins_come_before_any_balance_plugin_and_a_pod_is_chosen_once():
    jobs = {"PodLifeTime": {"maxPodLifeTimeSeconds": 1, "namespaces": {"include": ["batch"]}}}
    profiles = (
        profile({"RemoveDuplicates": {}}, name="one"),
        profile(jobs, name="two"),
        profile(jobs, name="three"),
    )
    items = [*TWO, *pods("web", ["n1", "n1"]), pod("job-0", "n1", "batch")]
    result = cycle(parse_policy(json.dumps(document(*profiles, maxNoOfPodsToEvictTotal=2))), items)
    assert [(c.name, c.profile, c.plugin) for c in result.chosen] == [
        ("job-0", "two", "PodLifeTime"),
        ("web-0", "one", "RemoveDuplicates"),
    ]


def test_the_order_of_a_snapshot_changes_nothing():
    items = list(generate(nodes=20, pods=400, seed=1))
    expected = cycle(parse_policy(POLICY), items).chosen
    assert len({choice.plugin for choice in expected}) >= 4
    random.Random(1).shuffle(items)
    assert cycle(parse_policy(POLICY), items).chosen == expected


@pytest.mark.parametrize(
    ("on", "settings", "cause"),
    [
        ("", {}, "not on a node yet"),
        ("down", {}, "not Ready"),
        ("n1", {"nodeSelector": "topology.kubernetes.io/zone=b"}, "does not match the policy's nodeSelector"),
        ("n1", {"nodeSelector": "topology.kubernetes.io/zone=a"}, "fewer than two Ready nodes"),
        (
            "n1",
            {"maxNoOfPodsToEvictTotal": 0},
            "it is older than 1 s, but maxNoOfPodsToEvictTotal (0) is used up",
        ),
    ],
)
def test_a_pod_that_is_not_chosen_is_explained(on, settings, cause):
    items = [*TWO, node("down", ready=False), pod("web-0", on)]
    result = cycle(policy(EVERY_POD, **settings), items, why="shop/web-0")
    assert not result.chosen
    assert cause in result.why[0].reason


ACME = """
from vacate.descheduler.framework import Deschedule, Evictor, Scoped

class ByImage(Scoped, Deschedule):
    bad_image: str

    def run(self, turn):
        for pod in turn.pods(self):
            if pod.spec.containers[0].image == self.bad_image:
                turn.evict(pod, "bad image")

class Keep(Evictor):
    early: str
    late: str

    def filter(self, pod, cluster):
        return "kept" if pod.name == self.early else None

    def pre_eviction_filter(self, pod, cluster):
        return "kept" if pod.name == self.late else None
"""


def test_another_package_adds_plugins_through_entry_points(tmp_path, monkeypatch):
    (tmp_path / "acme_plugins.py").write_text(ACME)
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = "[vacate.descheduler.plugins]\nByImage = acme_plugins:ByImage\nKeep = acme_plugins:Keep\n"
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(entries + "Broken = acme_plugins:Nope\n")
    monkeypatch.syspath_prepend(tmp_path)
    main = profile({"ByImage": {"badImage": "pause"}})
    main["pluginConfig"].append({"name": "Keep", "args": {"early": "web-0", "late": "web-1"}})
    main["plugins"] |= {"filter": {"enabled": ["Keep"]}, "preEvictionFilter": {"enabled": ["Keep"]}}
    items = [*TWO, *pods("web", ["n1"] * 3), pod("bare-0", "n1", owner=None)]
    assert names(cycle(parse_policy(json.dumps(document(main))), items)) == ["web-2"]
    with pytest.raises(VacateError, match=r"Broken \(acme_plugins:Nope\) cannot be loaded"):
        parse_policy(json.dumps(document({"pluginConfig": [{"name": "Broken"}]})))
