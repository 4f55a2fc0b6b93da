"""Matches evicted pods with their replacements, and trips the breaker when too many of those stay Pending."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from vacate.domain.agenda import LONG_AGO
from vacate.domain.inputs import Replaced
from vacate.domain.model import Entity, Eviction
from vacate.domain.values import Pause, pause_key
from vacate.kube.records import PodRecord
from vacate.reconciler.index import Index
from vacate.reconciler.seen import WorkloadKey
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

BREAKER = "vacate.dev/breaker"
# A look goes over all of a workload's pods, so a large one gets fewer looks.
_PODS_A_SECOND = 2000


class Replacements:
    def __init__(self, site: Site, pause: Callable[[Pause], Awaitable[None]]) -> None:
        self._site, self._pause = site, pause
        self.queue: WorkQueue[WorkloadKey] = WorkQueue("matching replacements", self._step, 1)
        self._unreplaced: Index[WorkloadKey, Eviction] = Index()
        self._replaced: Index[WorkloadKey, Eviction] = Index()
        # Finer than the API's whole seconds, for what happened while we watched.
        self._born: dict[str, datetime] = {}
        self._ready: dict[str, datetime] = {}
        site.wanted.listeners.append(self._on_entity)
        site.seen.pods.listeners.append(self._on_pod)

    def _on_entity(self, eviction: Entity) -> None:
        if not isinstance(eviction, Eviction) or not eviction.pod.workload or not eviction.called_at:
            return
        key = eviction.pod.namespace, eviction.pod.workload
        self._unreplaced.remove(key, eviction.id)
        self._replaced.remove(key, eviction.id)
        if (
            eviction.id in self._site.wanted.evictions
            and eviction.state != "Failed"
            and not eviction.pod.finished
        ):
            (self._replaced if eviction.replacement else self._unreplaced).put(key, eviction.id, eviction)
            self.queue.add(key)

    def _on_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if old and new is None:
            self._born.pop(old.uid, None)
            self._ready.pop(old.uid, None)
        if new is None or new.owner is None:
            return
        live = self._site.seen.pods.unbroken_since is not None
        if old is None and live:
            self._born[new.uid] = self._site.now()
        if (
            new.ready_since
            and not (old and old.ready_since)
            and (workload := self._site.seen.workload_of(new))
        ):
            if live:
                self._ready.setdefault(new.uid, self._site.now())
            if self._unreplaced[new.namespace, workload.name]:
                self.queue.add((new.namespace, workload.name))

    def _newcomers(
        self, key: WorkloadKey, pods: list[PodRecord], since: datetime
    ) -> list[tuple[datetime, PodRecord]]:
        """The workload's pods made since then that replace no other, oldest first."""
        taken = {e.replacement.pod: e.replacement.ready_at for e in self._replaced[key] if e.replacement}
        evicted = {eviction.pod.uid for eviction in self._unreplaced[key]}
        born = ((self._born.get(pod.uid, pod.created), pod) for pod in pods if pod.uid not in evicted)
        return sorted(
            ((at, pod) for at, pod in born if at >= since and taken.get(pod.name, LONG_AGO) < pod.created),
            key=lambda pair: pair[0],
        )

    async def _step(self, key: WorkloadKey) -> float | None:
        evictions = sorted(self._unreplaced[key], key=lambda eviction: eviction.called_at or LONG_AGO)
        if not evictions or not self._site.seen.listed:
            return None
        pods = self._site.seen.replicas_named(*key)
        self.queue.rest(key, (len(pods) + len(self._replaced[key])) / _PODS_A_SECOND)
        newcomers = iter(self._newcomers(key, pods, evictions[0].called_at or LONG_AGO))
        recheck = None
        for eviction in evictions:
            assert eviction.called_at is not None
            pod = next((pod for born, pod in newcomers if born >= eviction.called_at), None)
            if pod and pod.ready_since and eviction.finished_at:
                replaced = Replaced(
                    eviction.id, pod.name, pod.node, self._ready.get(pod.uid, pod.ready_since)
                )
                recheck = self._site.outbox.say(("replaced", eviction.id), replaced)
        return recheck

    async def guard(self) -> None:
        wanted, key = self._site.wanted, pause_key("cluster", self._site.wanted.cluster)
        while True:
            breaker = wanted.policy.breaker
            await asyncio.sleep(min(5.0, breaker.after_seconds / 2) if breaker else 5.0)
            if breaker is None or key in wanted.pauses or not self._site.may_act:
                continue
            # Whoever resumed the cluster knew of the replacements that were Pending then.
            since = wanted.controls[key].at if key in wanted.controls else LONG_AGO
            pending = self._stuck(since, self._site.now() - timedelta(seconds=breaker.after_seconds))
            if len(pending) >= breaker.max_pending:
                stuck = f"{len(pending)} replacements, such as {pending[0].key},"
                reason = f"{stuck} have been Pending for over {breaker.after_seconds:g} s"
                await self._pause(Pause("cluster", wanted.cluster, BREAKER, reason))

    def _stuck(self, since: datetime, until: datetime) -> list[PodRecord]:
        stuck = []
        for key in self._unreplaced.groups():
            calls = [
                e.called_at for e in self._unreplaced[key] if e.called_at and since < e.called_at <= until
            ]
            if calls:
                newcomers = self._newcomers(key, self._site.seen.replicas_named(*key), min(calls))
                stuck += [pod for born, pod in newcomers if pod.phase == "Pending" and born <= until][
                    : len(calls)
                ]
        return stuck
