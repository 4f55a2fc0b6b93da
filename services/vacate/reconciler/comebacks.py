"""Keeps a node from being called safe in the gap between a pod and a replacement that may land there."""

from collections.abc import Callable
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

from vacate.domain.model import Eviction
from vacate.domain.values import Blocker
from vacate.kube.records import PodRecord
from vacate.reconciler.facts import pinned
from vacate.reconciler.seen import Seen, WorkloadKey

# A replacement may never come. This outlasts the scheduler's longest back-off and a Job's first two.
PATIENCE = timedelta(seconds=30)


class _Departure(NamedTuple):
    at: datetime
    # How many pods the workload had before. Only for a controller whose size is not watched.
    replicas: float


def _is_live(pod: PodRecord | None) -> bool:
    return pod is not None and not (pod.finished or pod.terminating)


class Comebacks:
    def __init__(self, seen: Seen, now: Callable[[], datetime]) -> None:
        self._seen, self._now = seen, now
        self._left: dict[str, dict[WorkloadKey, _Departure]] = {}

    def note(self, old: PodRecord, new: PodRecord | None) -> None:
        """Take a change to a pod on a node that is being drained."""
        completed = new is not None and new.phase == "Succeeded" and not new.terminating
        if old.finished or completed or _is_live(new) or not old.ignores_cordon or pinned(old):
            return
        if workload := self._seen.workload_of(old):
            key, left = (old.namespace, workload.name), self._left.setdefault(old.node, {})
            replicas = 0 if workload.record else self._count(key, _is_live) + _is_live(old)
            left[key] = _Departure(self._now(), max(replicas, left[key].replicas if key in left else 0))

    def inherit(self, eviction: Eviction) -> None:
        """Take an eviction from before the watches began. Its pod may have been of any sort."""
        pod, at = eviction.pod, eviction.finished_at or self._now()
        if pod.workload and not pod.finished and not self._seen.pod(pod):
            key, left = (pod.namespace, pod.workload), self._left.setdefault(pod.node, {})
            left[key] = _Departure(max(at, left[key].at) if key in left else at, inf)

    def forget(self, node: str) -> None:
        self._left.pop(node, None)

    def awaited(self, node: str) -> Blocker | None:
        since = self._now() - PATIENCE
        for key, departure in self._left.get(node, {}).items():
            if departure.at > since and not self._is_whole(key, departure):
                kind, _, name = key[1].partition("/")
                detail = "its replacement pod has no node yet, and the cordon may not keep it off this one"
                return Blocker("ReplacementDue", f"{kind} {key[0]}/{name}", detail)
        return None

    def _is_whole(self, key: WorkloadKey, departure: _Departure) -> bool:
        size = self._seen.size_named(*key)
        settled = self._count(key, lambda pod: _is_live(pod) and bool(pod.node or not pod.ignores_cordon))
        return settled >= (departure.replicas if size is None else size)

    def _count(self, key: WorkloadKey, counts: Callable[[PodRecord], bool]) -> int:
        return sum(map(counts, self._seen.replicas_named(*key)))
