from datetime import timedelta

import pytest

from tests.reconciler.watched import NOW, encoded, new_seen, owned_by
from vacate.domain.model import Eviction
from vacate.domain.values import Pod
from vacate.reconciler.comebacks import PATIENCE, Comebacks

TOLERANT = {"tolerations": [{"operator": "Exists"}]}


class Scene:
    def __init__(self, kind):
        self.kind, self.now, self.seen = kind, NOW, new_seen()
        self.comebacks = Comebacks(self.seen, lambda: self.now)
        self.seen.pods.listeners.append(lambda old, new: old and self.comebacks.note(old, new))

    def scale(self, replicas):
        if self.kind in self.seen.workloads:
            self.seen.workloads[self.kind].take(encoded("w", spec={"replicas": replicas}))

    def pod(self, name, node, spec=TOLERANT, phase="Running", **metadata):
        metadata |= owned_by(self.kind, "w")
        status = {"phase": phase}
        self.seen.pods.take(encoded(name, metadata=metadata, spec=spec | {"nodeName": node}, status=status))

    def remove(self, name):
        self.seen.pods.discard(self.seen.pods.items[f"shop/{name}"])

    @property
    def waits(self):
        return self.comebacks.awaited("n1") is not None


@pytest.mark.parametrize("kind", ["StatefulSet", "ReplicaSet", "Job"])
def test_the_wait_lasts_until_every_replacement_has_a_node(kind):
    scene = Scene(kind)
    scene.scale(3)
    for name, node in (("a", "n1"), ("b", "n1"), ("c", "n2")):
        scene.pod(name, node)
    scene.pod("a", "n1", deletionTimestamp=NOW)
    scene.pod("d", "n2")
    scene.remove("b")
    scene.remove("a")
    assert scene.comebacks.awaited("n1").object == f"{kind} shop/w"
    assert scene.comebacks.awaited("n2") is None
    scene.pod("e", "")
    assert scene.waits
    scene.pod("e", "n2")
    assert not scene.waits


def test_patience_counts_from_the_end_of_the_shutdown():
    scene = Scene("Job")
    scene.pod("a", "n1")
    scene.pod("a", "n1", deletionTimestamp=NOW)
    scene.now += 2 * PATIENCE
    scene.remove("a")
    scene.now += PATIENCE - timedelta(seconds=1)
    assert scene.waits
    scene.now += timedelta(seconds=1)
    assert not scene.waits


def test_a_workload_that_is_scaled_down_or_deleted_owes_nothing():
    scene = Scene("StatefulSet")
    scene.scale(1)
    scene.pod("a", "n1")
    scene.remove("a")
    scene.scale(0)
    assert not scene.waits
    scene.scale(1)
    assert scene.waits
    sets = scene.seen.workloads["StatefulSet"]
    sets.discard(sets.items["shop/w"])
    assert not scene.waits


@pytest.mark.parametrize(
    ("kind", "spec", "phase"),
    [("Job", {}, "Failed"), ("Job", TOLERANT, "Succeeded"), ("DaemonSet", TOLERANT, "Failed")],
)
def test_no_wait_follows_a_pod_that_heeds_cordons_has_completed_or_stays_anyway(kind, spec, phase):
    scene = Scene(kind)
    scene.pod("a", "n1", spec)
    scene.pod("a", "n1", spec, phase)
    scene.remove("a")
    assert not scene.waits


def test_after_a_takeover_a_pending_replacement_is_awaited_only_if_it_ignores_cordons():
    scene = Scene("StatefulSet")
    scene.scale(1)
    pod = Pod("shop", "a", "a", "n1", workload="StatefulSet/w")
    scene.comebacks.inherit(Eviction("e", "c", pod, NOW, [], finished_at=NOW))
    assert scene.waits
    scene.pod("b", "")
    assert scene.waits
    scene.pod("b", "", {})
    assert not scene.waits
