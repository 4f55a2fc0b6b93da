from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.reconciler.watched import NOW, encoded, new_seen, owned_by
from vacate.domain.model import DrainedNode, Eviction
from vacate.domain.values import Blocker, NodesTarget, Pod, Target, Terms
from vacate.kube.records import read_job_size
from vacate.reconciler.comebacks import PATIENCE, Comebacks
from vacate.reconciler.site import Site
from vacate.reconciler.wanted import Wanted

TOLERANT = {"tolerations": [{"operator": "Exists"}]}
MADE_FOR_ITS_NODE = {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}
SECOND = timedelta(seconds=1)


class Scene:
    """One workload, and a drain of n1 and n2."""

    def __init__(self, kind, replicas=1, api_version="apps/v1"):
        self.api_version = api_version
        self.kind, self.now, self.seen = kind, NOW, new_seen()
        self.wanted = Wanted("c", NOW, str(uuid4()), 0, SimpleNamespace(now=lambda: self.now))
        self.wanted.requests["r"] = self.request = SimpleNamespace(
            wanted=True, failed={}, terms=Terms(), target=Target(nodes=NodesTarget())
        )
        self.rows = {
            name: DrainedNode("r", name, "c", 1, name, "", "Draining", True) for name in ("n1", "n2")
        }
        self.wanted.apply(self.rows.values())
        self.comebacks = Comebacks(Site(self.wanted, self.seen, None))
        self.seen.pods.listeners.append(
            lambda old, new: old and old.node in self.rows and self.comebacks.note(old, new)
        )
        self.scale(replicas)

    def scale(self, replicas):
        async def get_job(path):
            return encoded("w", spec={"parallelism": replicas})

        self.seen.api.get = get_job
        if self.kind in self.seen.workloads and self.api_version == "apps/v1":
            self.seen.workloads[self.kind].take(encoded("w", spec={"replicas": replicas}))

    def pod(self, name, node, spec=TOLERANT, phase="Running", **metadata):
        metadata |= owned_by(self.kind, "w", apiVersion=self.api_version)
        status = {"phase": phase}
        self.seen.pods.take(encoded(name, metadata=metadata, spec=spec | {"nodeName": node}, status=status))

    def remove(self, name):
        self.seen.pods.discard(self.seen.pods.items[f"shop/{name}"])

    def claim(self, name, blocker=None):
        self.wanted.open_by_pod[name] = Eviction("e", "c", Pod("shop", name, name), NOW, [], blocker=blocker)

    async def waiting(self):
        self.now += SECOND
        return [name for name, row in self.rows.items() if await self.comebacks.awaited(row)]


@pytest.mark.parametrize("kind", ["StatefulSet", "ReplicaSet", "Job", "Database"])
async def test_every_drained_node_waits_until_each_tolerant_replacement_has_a_node(kind):
    scene = Scene(kind, 3)
    for name, node in (("a", "n1"), ("b", "n1"), ("c", "spare")):
        scene.pod(name, node)
    scene.pod("a", "n1", deletionTimestamp=NOW)
    scene.pod("d", "spare")
    scene.remove("b")
    scene.remove("a")
    assert (await scene.comebacks.awaited(scene.rows["n1"])).object == f"{kind} shop/w"
    scene.pod("e", "")
    assert await scene.waiting() == ["n1", "n2"]
    scene.pod("e", "spare")
    assert await scene.waiting() == []


async def test_a_tolerant_pod_holds_other_nodes_while_it_is_about_to_leave_and_not_while_it_is_held_up():
    scene = Scene("ReplicaSet")
    scene.pod("a", "n1")
    assert "n2" in await scene.waiting()
    scene.claim("a")
    assert "n2" in await scene.waiting()
    scene.claim("a", Blocker("DisruptionBudget"))
    assert await scene.waiting() == []
    scene.wanted.open_by_pod["a"].leaving = True
    assert "n2" in await scene.waiting()
    scene.wanted.open_by_pod.clear()
    scene.request.failed["a"] = "it keeps coming back"
    assert await scene.waiting() == []


async def test_a_replacement_on_another_drained_node_is_awaited_until_the_store_knows_of_it():
    scene = Scene("ReplicaSet")
    scene.pod("a", "n1")
    scene.remove("a")
    scene.rows["n2"].blocker = Blocker("ReplacementDue")
    scene.pod("b", "n2")
    assert "n1" in await scene.waiting()
    scene.claim("b", Blocker("DisruptionBudget"))
    assert await scene.waiting() == []


async def test_patience_counts_from_the_end_of_a_shutdown_that_began_before_the_drain():
    scene = Scene("Database")
    scene.pod("a", "n1", deletionTimestamp=NOW)
    scene.now += 2 * PATIENCE
    scene.remove("a")
    scene.now += PATIENCE - 2 * SECOND
    assert await scene.waiting()
    assert not await scene.waiting()


@pytest.mark.parametrize("kind", ["Job", "StatefulSet"])
@pytest.mark.parametrize("named", [True, False])
async def test_a_pod_that_is_owed_and_bound_for_the_node_is_awaited_until_it_is_no_longer_wanted(kind, named):
    scene = Scene(kind)
    scene.pod("a", "n1", **MADE_FOR_ITS_NODE if named else {})
    scene.rows["n1"].arrivals = {} if named else {f"shop/{kind}/w": 1}
    scene.remove("a")
    assert await scene.waiting() == (["n1"] if named else ["n1", "n2"])
    scene.now += 100 * PATIENCE
    assert await scene.waiting() == ["n1"]
    scene.scale(0)
    assert await scene.waiting() == []


async def test_a_late_replacement_that_fits_nowhere_gets_patience_of_its_own():
    scene = Scene("Job")
    scene.pod("a", "n1")
    scene.remove("a")
    scene.now += 2 * PATIENCE
    scene.pod("b", "")
    assert await scene.waiting()
    scene.now += PATIENCE
    scene.remove("b")
    scene.pod("c", "")
    assert not await scene.waiting()


async def test_a_node_that_goes_leaves_the_others_waiting_for_its_tolerant_pod():
    scene = Scene("ReplicaSet")
    scene.pod("a", "n1")
    scene.remove("a")
    scene.comebacks.forget("n1")
    assert "n2" in await scene.waiting()


@pytest.mark.parametrize("kind", ["StatefulSet", "Job"])
async def test_a_custom_controller_with_a_built_in_name_is_not_taken_for_a_deleted_one(kind):
    scene = Scene(kind, 0, "apps.acme.io/v1")
    scene.pod("a", "n1")
    scene.remove("a")
    assert await scene.waiting()
    scene.pod("b", "spare")
    assert not await scene.waiting()


async def test_a_deleted_workload_owes_nothing():
    scene = Scene("StatefulSet")
    scene.pod("a", "n1")
    scene.remove("a")
    assert await scene.waiting()
    sets = scene.seen.workloads["StatefulSet"]
    sets.discard(sets.items["shop/w"])
    assert not await scene.waiting()


@pytest.mark.parametrize(
    ("kind", "spec", "phase"),
    [
        ("Job", {}, "Failed"),
        ("Job", {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, "Failed"),
        ("Job", TOLERANT, "Succeeded"),
        ("DaemonSet", TOLERANT, "Failed"),
    ],
)
async def test_no_wait_follows_a_pod_that_heeds_cordons_has_completed_or_stays_anyway(kind, spec, phase):
    scene = Scene(kind)
    scene.pod("a", "n1", spec)
    scene.pod("a", "n1", spec, phase)
    scene.remove("a")
    assert not await scene.waiting()


@pytest.mark.parametrize(
    ("passed", "nodes"), [(None, []), ("nodeName", ["n1"]), ("toleration", ["n1", "n2"])]
)
async def test_after_a_takeover_the_store_says_which_pods_may_come_back(passed, nodes):
    scene = Scene("Database")
    pod = Pod("shop", "a", "a", "n1", workload="Database/w", cordon_pass=passed)
    scene.comebacks.inherit(Eviction("e", "c", pod, NOW, [], finished_at=NOW))
    assert await scene.waiting() == nodes


@pytest.mark.parametrize(
    ("spec", "status", "size"),
    [
        ({"parallelism": 3}, {}, 3),
        ({"parallelism": 3}, {"succeeded": 1}, 0),
        ({"parallelism": 3, "completions": 5}, {"succeeded": 1}, 3),
        ({"parallelism": 3, "completions": 5}, {"succeeded": 4}, 1),
        ({"suspend": True}, {}, 0),
        ({}, {"conditions": [{"type": "FailureTarget", "status": "True"}]}, 0),
    ],
)
def test_a_job_wants_as_many_pods_as_it_has_work_for(spec, status, size):
    assert read_job_size(encoded("w", spec=spec, status=status)) == size
