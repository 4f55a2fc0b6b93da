"""States that a real cluster passes through too quickly to be tested there."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from vacate.kube.records import read_budget
from vacate.surge import marks
from vacate.surge.marks import Hold, Surge
from vacate.surge.objects import Autoscaler, Pod, Scene, Workload
from vacate.surge.plan import max_surge, plan

START = datetime(2027, 1, 1, tzinfo=UTC)
US = "aa"


def metadata(name, age=0, **more):
    created = (START + timedelta(seconds=age)).isoformat()
    return {"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": created} | more


def pod(name, ready=True, phase="Running", spare=False, waiting=None):
    """Those whose name starts with `new` were created after the surge began."""
    annotations = {marks.SPARE: ""} if spare else {}
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    status["containerStatuses"] = [{"name": "main", "state": {"waiting": waiting}}] if waiting else []
    age = 10 + int(name[3:] or 0) if name.startswith("new") else 0
    body = {"metadata": metadata(name, age, annotations=annotations), "spec": {"nodeName": "n"}}
    return msgspec.convert(body | {"status": status}, Pod)


def workload(replicas, status=None, spec=None, **more):
    spec = {"selector": {}, "replicas": replicas} | (spec or {})
    return msgspec.convert(
        {"metadata": metadata("cart", **more), "spec": spec, "status": status or {}}, Workload
    )


def scene(pods, base, replicas, holds=(), counted=None, sets=(), budgets=(), **more):
    held = {f"of-{uid}": Hold(place, US, uid) for place, uid in enumerate(holds)}
    labels = Surge(base, replicas, int(START.timestamp()), held).labels() if replicas > base else {}
    ready = sum(found.ready_since is not None for found in pods)
    replica_set = workload(replicas, counted or {"replicas": len(pods), "readyReplicas": ready})
    deployment = workload(replicas, labels=labels, **more)
    return Scene(START + timedelta(minutes=1), deployment, [], [replica_set, *sets], pods, list(budgets))


def ask(found, *uids):
    asking = {f"of-{uid}": uid for uid in uids}
    return plan(found, US, asking, asking)


def scaled_to(result):
    return [write.patch["spec"]["replicas"] for write in result.writes if "spec" in write.patch]


@pytest.mark.parametrize(
    ("limit", "base", "pods"), [("25%", 1, 1), ("25%", 5, 2), ("0%", 5, 0), (3, 1, 3), (3, 0, 0)]
)
def test_max_surge_rounds_up(limit, base, pods):
    assert max_surge(workload(base, spec={"strategy": {"rollingUpdate": {"maxSurge": limit}}}), base) == pods


def test_one_replacement_lets_one_pod_go():
    found = scene([pod("a"), pod("b"), pod("new1"), pod("new2", ready=False)], 2, 4, holds="ab")
    assert [verdict.done for verdict in ask(found, "a", "b").verdicts.values()] == [True, False]


def test_a_spare_that_is_about_to_go_is_no_replacement():
    assert not ask(scene([pod("a"), pod("new", spare=True)], 1, 2, holds="a"), "a").verdicts["of-a"].done


def test_an_old_pod_that_is_unwell_does_not_hold_up_the_turn():
    found = scene([pod("a"), pod("b", ready=False), pod("new")], 2, 3, holds="a")
    assert ask(found, "a").verdicts["of-a"].done


def test_a_replacement_that_cannot_start_is_named_with_the_cause():
    broken = pod("new", ready=False, waiting={"reason": "ImagePullBackOff", "message": "no such tag"})
    verdict = ask(scene([pod("a"), broken], 1, 2, holds="a"), "a").verdicts["of-a"]
    assert verdict == ("the replacement new cannot start: ImagePullBackOff: no such tag", False)


def test_the_spare_is_marked_before_the_count_falls():
    (write,) = ask(scene([pod("a"), pod("new")], 1, 2)).writes
    assert (write.name, write.patch["metadata"]["annotations"][marks.DELETION_COST]) == ("new", "-2147483648")
    assert scaled_to(ask(scene([pod("a"), pod("new", spare=True)], 1, 2))) == [1]


def test_the_count_stays_until_the_replica_set_has_seen_the_evicted_pod_go():
    assert scaled_to(ask(scene([pod("new")], 1, 2, counted={"replicas": 2, "readyReplicas": 2}))) == []
    assert scaled_to(ask(scene([pod("new")], 1, 2))) == [1]


def test_the_count_stays_while_lowering_it_would_delete_an_old_pod():
    result = ask(scene([pod("a", ready=False), pod("new")], 1, 2))
    assert (result.writes, result.lingering) == ([], "scaling down would delete a")


@pytest.mark.parametrize(("allowed", "counts"), [(0, []), (1, [1])])
def test_the_count_stays_while_a_budget_needs_the_spare(allowed, counts):
    body = {"metadata": metadata("shared"), "spec": {"selector": {}, "minAvailable": 2}}
    budget = read_budget(msgspec.json.encode(body | {"status": {"disruptionsAllowed": allowed}}))
    assert scaled_to(ask(scene([pod("a"), pod("new", spare=True)], 1, 2, budgets=[budget]))) == counts


def test_a_rollout_holds_the_count_both_ways():
    rolling = [workload(1)]
    result = ask(scene([pod("a")], 1, 1, sets=rolling), "a")
    assert (result.writes, result.verdicts["of-a"].done) == ([], False)
    assert ask(scene([pod("a"), pod("new", spare=True)], 1, 2, sets=rolling)).writes == []


def test_a_count_that_someone_else_set_to_the_same_number_is_theirs():
    theirs = [{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:replicas": {}}}}]
    (write,) = ask(scene([pod("a"), pod("new")], 1, 2, managedFields=theirs)).writes
    assert write.patch == {"metadata": {"resourceVersion": "1", "labels": {marks.SURGE: None}}}


@pytest.mark.parametrize(
    ("bounds", "restored"), [((3, 3), (1, 2)), ((3, 9), (1, 9)), ((2, 3), (2, 2)), ((4, 5), (4, 5))]
)
def test_an_autoscaler_gets_back_the_bounds_that_nobody_changed(bounds, restored):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "cart"}}
    spec |= {"minReplicas": bounds[0], "maxReplicas": bounds[1]}
    body = {"metadata": metadata("cart", labels={marks.SURGE: "1.2-to-3.3"}), "spec": spec}
    patch = marks.autoscaler_patch(msgspec.convert(body, Autoscaler), 0)
    assert (tuple(patch["spec"].values()), patch["metadata"]["labels"]) == (restored, {marks.SURGE: None})


@pytest.mark.parametrize("is_ready", [True, False])
def test_budgets_are_read_only_before_a_ready_pod_is_scaled_away(is_ready):
    spare = pod("new", spare=True) if is_ready else pod("new", spare=True, ready=False)
    found = ask(replace(scene([pod("a"), spare], 1, 2), budgets=None))
    assert (found.needs_budgets, scaled_to(found)) == ((True, []) if is_ready else (False, [1]))
