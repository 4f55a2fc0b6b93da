"""Follows each open eviction's pod until it is gone, and hands the evictor those whose turn it is."""

import asyncio
from collections.abc import Iterable

from vacate.domain.inputs import Gone, PodSeen, Stopped, Terminating
from vacate.domain.model import Entity, Eviction
from vacate.domain.values import Blocker, RemovedBy
from vacate.kube.evicting import SERVER_TIMEOUT_SECONDS
from vacate.kube.records import BudgetRecord, NodeRecord, PodRecord, Trimmed, WorkloadRecord
from vacate.reconciler.attempts import Attempt
from vacate.reconciler.evictor import Evictor
from vacate.reconciler.facts import describe
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

# A watch that is further behind than this has timed out.
_WATCH_LAG_SECONDS = 40.0


class Tracker:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.queue: WorkQueue[str] = WorkQueue("following pods", self._step, 16)
        self._attempts: dict[str, Attempt] = {}
        self._deferred: dict[str, None] = {}
        self.evictor = Evictor(site, self._attempts, self.queue)
        seen = site.seen
        site.wanted.listeners.append(self._on_entity)
        site.wanted.on_settings.append(self.look_at_all)
        site.wanted.on_read.append(self._resume)
        seen.pods.listeners.append(self._on_pod)
        seen.nodes.listeners.append(self._on_node)
        seen.budgets.listeners.append(self._on_budget)
        seen.runtime_classes.listeners.append(self._on_runtime_class)
        seen.workloads["ReplicaSet"].listeners.append(self._on_replica_set)

    def look_at_all(self) -> None:
        for eviction in self._site.wanted.open_by_pod.values():
            self.queue.add(eviction.id)

    def _resume(self) -> None:
        if self._deferred and self._site.seen.synced:
            deferred, self._deferred = self._deferred, {}
            for eviction_id in deferred:
                self.queue.add(eviction_id)

    def _look_at_pods(self, pods: Iterable[PodRecord]) -> None:
        for pod in pods:
            if eviction := self._site.wanted.open_by_pod.get(pod.uid):
                self.queue.add(eviction.id)

    def _on_entity(self, eviction: Entity) -> None:
        if not isinstance(eviction, Eviction):
            return
        if eviction.finished_at is not None:
            self._attempts.pop(eviction.id, None)
            self.evictor.lanes.leave(eviction.id)
            self.queue.cancel_later(eviction.id)
            return
        if eviction.id not in self._attempts:
            attempt = self._attempts[eviction.id] = Attempt()
            inherited = eviction.position <= self._site.wanted.first_position
            if inherited and eviction.at_evictor and eviction.admitted_at:
                # The reconciler before us may have sent a call, and it may still be on its way.
                attempt.doubt_until = asyncio.get_running_loop().time() + SERVER_TIMEOUT_SECONDS
        self.queue.add(eviction.id)

    def _on_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        pod = new or old
        if pod and (eviction := self._site.wanted.open_by_pod.get(pod.uid)):
            self._attempts[eviction.id].deleted = new is None
            self.queue.add(eviction.id)

    def _on_node(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if (
            not old
            or not new
            or (old.zone, old.annotations, old.silent) != (new.zone, new.annotations, new.silent)
        ):
            self._look_at_pods(self._site.seen.pods_on[(new or old).name])  # type: ignore[union-attr]

    def _on_budget(self, old: BudgetRecord | None, new: BudgetRecord | None) -> None:
        if not old or not new or old.selector != new.selector:
            for eviction in self._site.wanted.open_by_namespace[(new or old).namespace]:  # type: ignore[union-attr]
                self.queue.add(eviction.id)

    def _on_runtime_class(self, old: Trimmed | None, new: Trimmed | None) -> None:
        if not old or not new:
            self.look_at_all()

    def _on_replica_set(self, old: WorkloadRecord | None, new: WorkloadRecord | None) -> None:
        if new and (not old or old.owner != new.owner):
            self._look_at_pods(self._site.seen.replicas_of(new.uid))

    async def _step(self, eviction_id: str) -> float | None:
        site, attempt = self._site, self._attempts.get(eviction_id)
        # The answer to a call is reported before anything that the call caused.
        if attempt is None or attempt.in_flight:
            return None
        eviction, recheck = site.wanted.evictions[eviction_id], None
        if attempt.called and not eviction.called_at:
            recheck = site.outbox.say(("called", eviction_id), attempt.called)
        pod = site.seen.pod(eviction.pod)
        ours = attempt.called is not None or eviction.called_at is not None
        going = ours or pod is None or pod.terminating
        if going or not eviction.wanted or not eviction.at_evictor:
            self.evictor.lanes.leave(eviction_id)
        if not site.seen.synced:
            if not eviction.wanted and not ours and attempt.doubt_until is None:
                return self._say_stopped(eviction)
            if eviction.wanted and eviction.at_evictor and not ours and not eviction.leaving:
                self.evictor.lanes.join(eviction, pod)
            self._deferred[eviction_id] = None
            return recheck
        removes_finished = any(claim.terms.remove_finished for claim in eviction.claims if claim.attached)
        if pod is None or (pod.finished and not removes_finished):
            return await self._see_end(eviction, attempt, pod)
        if pod.terminating:
            self._note_start_of_end(attempt)
        if not going and attempt.doubt_until is not None and (eviction.holds_slots or not eviction.wanted):
            if (left := attempt.doubt_until - asyncio.get_running_loop().time()) > 0:
                self.queue.add_later(eviction_id, left)
            elif not attempt.maybe_ours:
                return await self._settle_doubt(eviction, attempt)
            if not eviction.wanted:
                return None
        if not eviction.wanted and not ours and not attempt.maybe_ours:
            return self._say_stopped(eviction)
        if going:
            return self._follow_shutdown(eviction, pod, ours) or recheck
        facts = describe(site.seen, pod, site.now())
        if facts != eviction.pod:
            recheck = site.outbox.say(("facts", eviction_id), PodSeen(eviction_id, facts))
        else:
            site.wanted.adopt(eviction, facts)
        if eviction.at_evictor:
            self.evictor.lanes.join(eviction, pod)
        ends = [(hold.until - site.now()).total_seconds() for hold in facts.holds if hold.until]
        return min([*ends, recheck] if recheck else ends, default=None)

    def _note_start_of_end(self, attempt: Attempt) -> None:
        if attempt.maybe_ours is None:
            # What the watch shows now may have happened much earlier.
            now = asyncio.get_running_loop().time()
            watched_since = self._site.seen.pods.unbroken_since or now
            attempt.maybe_ours = (
                attempt.doubt_until is not None
                and now < max(attempt.doubt_until, watched_since) + _WATCH_LAG_SECONDS
            )

    async def _see_end(self, eviction: Eviction, attempt: Attempt, pod: PodRecord | None) -> float | None:
        self.evictor.lanes.leave(eviction.id)
        self._note_start_of_end(attempt)
        if pod is None and not attempt.deleted:
            live = await self._site.seen.read_pod(eviction.pod.namespace, eviction.pod.name)
            if live and live.uid == eviction.pod.uid:
                # The watch has yet to show it, and will say when it does.
                attempt.maybe_ours = None
                return 1.0
            attempt.deleted = True
        removed_by: RemovedBy = "vacate" if attempt.called else "unknown" if attempt.maybe_ours else "other"
        for earlier in self._site.wanted.finished_by_pod[eviction.pod.uid]:
            # A request can find a pod just before it goes, and be read just after.
            if removed_by == "other" and pod is None and earlier.reason == "PodDeleted":
                removed_by = earlier.removed_by or removed_by
        gone = Gone(eviction.id, "PodTerminal" if pod else "PodDeleted", removed_by)
        return self._site.outbox.say(("end", eviction.id), gone)

    async def _settle_doubt(self, eviction: Eviction, attempt: Attempt) -> float:
        """Only a live read shows that a call had no effect. Until then nothing is confirmed or given back."""
        doubt_until = attempt.doubt_until
        live = await self._site.seen.read_pod(eviction.pod.namespace, eviction.pod.name)
        if not live or live.uid != eviction.pod.uid or live.terminating:
            attempt.maybe_ours = True
        elif attempt.doubt_until == doubt_until:
            attempt.doubt_until = None
        return 0

    def _say_stopped(self, eviction: Eviction) -> float:
        return self._site.outbox.say(("end", eviction.id), Stopped(eviction.id, eviction.round))

    def _follow_shutdown(self, eviction: Eviction, pod: PodRecord, ours: bool) -> float | None:
        node, now = self._site.seen.nodes.items.get(pod.node), self._site.now()
        overdue_in = (pod.deleted_by - now).total_seconds() if pod.deleted_by else 0
        blocker = Blocker("Terminating")
        if node and node.silent:
            detail = "termination unconfirmed: the node is unreachable, so the pod may still be running"
            blocker = Blocker("TerminationUnconfirmed", f"Node {node.name}", detail, waiting_helps=False)
        elif pod.deleted_by and pod.finalizers and overdue_in <= 0:
            blocker = Blocker("Finalizers", f"Pod {pod.key}", f"held by {', '.join(pod.finalizers[:5])}")
        elif ours and not eviction.called_at:
            # The report of the call says as much.
            return None
        if blocker != eviction.blocker:
            return self._site.outbox.say(("shutdown", eviction.id), Terminating(eviction.id, blocker))
        return overdue_in if pod.finalizers and overdue_in > 0 else None
