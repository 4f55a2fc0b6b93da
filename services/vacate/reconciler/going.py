"""The pods that a call of ours may have started on, while the watch still shows them as they were."""

import asyncio

from vacate.domain.model import Entity, Eviction
from vacate.kube.records import PodRecord
from vacate.reconciler.attempts import Attempt
from vacate.reconciler.index import Index
from vacate.reconciler.seen import Workload
from vacate.reconciler.site import Site


class Going:
    def __init__(self, site: Site, attempts: dict[str, Attempt]) -> None:
        self._site, self._attempts = site, attempts
        # By controller. A pod is added by whatever may start it going, and dropped when found not to be.
        self._suspects: Index[str, PodRecord] = Index()
        site.wanted.listeners.append(self._on_entity)
        site.seen.pods.listeners.append(self._on_pod)

    def note(self, eviction: Eviction) -> None:
        if pod := self._site.seen.pod(eviction.pod):
            self._suspect(pod)

    def of(self, workload: Workload) -> list[PodRecord]:
        going = []
        for controller in self._site.seen.controllers_of(workload.top.uid):
            for pod in list(self._suspects[controller]):
                if self._may_be_going(pod):
                    going.append(pod)
                else:
                    self._suspects.remove(controller, pod.uid)
        return going

    def seconds_in_doubt(self, going: list[PodRecord]) -> float | None:
        """Until the first of these may turn out to stay, which no watch will tell."""
        now = asyncio.get_running_loop().time()
        ends = (self._attempts[self._site.wanted.open_by_pod[pod.uid].id].doubt_until for pod in going)
        return min((end - now for end in ends if end is not None and end > now), default=None)

    def _suspect(self, pod: PodRecord) -> None:
        if pod.owner and not pod.terminating:
            self._suspects.put(pod.owner.uid, pod.uid, pod)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, Eviction) and entity.called_at:
            self.note(entity)

    def _on_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if old and old.owner:
            self._suspects.remove(old.owner.uid, old.uid)
        if new and self._may_be_going(new):
            self._suspect(new)

    def _may_be_going(self, pod: PodRecord) -> bool:
        eviction = self._site.wanted.open_by_pod.get(pod.uid)
        if eviction is None:
            return False
        attempt = self._attempts[eviction.id]
        # The doubt may be over a call of the reconciler before us.
        unanswered = attempt.in_doubt(asyncio.get_running_loop().time())
        return bool(eviction.called_at or attempt.called or attempt.in_flight or attempt.moving or unanswered)
