"""Keeps a node from being called safe just before a replacement lands on it in spite of the cordon."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf
from typing import Literal

from vacate.domain.agenda import LONG_AGO
from vacate.domain.model import DrainedNode, Eviction
from vacate.domain.values import Blocker, CordonPass
from vacate.kube import resources
from vacate.kube.records import PodRecord, read_job_size
from vacate.reconciler.facts import is_drained
from vacate.reconciler.seen import WorkloadKey
from vacate.reconciler.site import Site

# A replacement may never come, or never fit. This is three times the scheduler's longest back-off.
PATIENCE = timedelta(seconds=30)
RECHECK, _SLOWEST_LOOK = timedelta(seconds=0.2), timedelta(seconds=1)


@dataclass
class _Debt:
    """The pods that a workload has lost from drained nodes."""

    since: datetime
    # How many it had before.
    replicas: float
    nodes: set[str]
    cordon_pass: CordonPass
    is_custom: bool = False
    # When it was first seen to have enough pods again, placed or not.
    made_at: datetime | None = None
    # Missing pods are `owed` if their controller is known to want them.
    state: Literal["unchecked", "missing", "owed", "unplaced", "paid"] = "unchecked"
    next_look: datetime = LONG_AGO


def _is_live(pod: PodRecord | None) -> bool:
    return pod is not None and not (pod.finished or pod.terminating)


def _blocker(namespace: str, workload: str) -> Blocker:
    kind, _, name = workload.partition("/")
    detail = "it is about to replace a pod, and the cordon may not keep the new one off this node"
    return Blocker("ReplacementDue", f"{kind} {namespace}/{name}", detail)


class Comebacks:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._debts: dict[WorkloadKey, _Debt] = {}
        # What holds every node, and until when it is taken to, so that many nodes share one look.
        self._everywhere: tuple[Blocker | None, datetime] = None, LONG_AGO

    def note(self, old: PodRecord, new: PodRecord | None) -> None:
        """Take a change to a pod on a node that is being drained."""
        completed = new is not None and new.phase == "Succeeded" and not new.terminating
        if completed or _is_live(new) or not (passed := old.replacement_pass):
            return
        if workload := self._site.seen.workload_of(old):
            key = old.namespace, workload.name
            # It may have been terminating before the drain began.
            replicas = len(self._live(key)) + (_is_live(old) or key not in self._debts)
            self._add(key, _Debt(self._site.now(), replicas, {old.node}, passed, workload.top.is_custom))

    def inherit(self, eviction: Eviction) -> None:
        """Take an eviction whose pod may have left before the watches began."""
        pod = eviction.pod
        if pod.cordon_pass and not self._site.seen.pod(pod):
            since = eviction.finished_at or self._site.now()
            self._add((pod.namespace, pod.workload), _Debt(since, inf, {pod.node}, pod.cordon_pass))

    def _add(self, key: WorkloadKey, debt: _Debt) -> None:
        if earlier := self._debts.get(key):
            debt.since, debt.replicas = max(debt.since, earlier.since), max(debt.replicas, earlier.replicas)
            debt.nodes |= earlier.nodes
        self._debts[key] = debt

    def forget(self, node: str) -> None:
        long_ago = self._site.now() - 2 * PATIENCE
        for key, debt in list(self._debts.items()):
            debt.nodes.discard(node)
            holds_others = debt.cordon_pass == "toleration" and debt.state != "paid" and debt.since > long_ago
            if not (debt.nodes or holds_others):
                del self._debts[key]

    async def awaited(self, row: DrainedNode) -> Blocker | None:
        now, (blocker, until) = self._site.now(), self._everywhere
        if now < until:
            return blocker
        if blocker := self._about_to_leave():
            return self._hold_every_node(blocker)
        for key, debt in list(self._debts.items()):
            is_named = debt.cordon_pass == "nodeName"
            if is_named and row.node not in debt.nodes:
                continue
            await self._look(key, debt)
            is_recent = debt.state != "paid" and debt.since > now - PATIENCE
            if is_recent or debt.state in ("unchecked", "unplaced"):
                return _blocker(*key) if is_named else self._hold_every_node(_blocker(*key))
            # A Job waits longer after each eviction, and soon outlasts any patience.
            if debt.state == "owed" and (is_named or "/".join(key) in row.arrivals):
                return _blocker(*key)
        return None

    def _hold_every_node(self, blocker: Blocker) -> Blocker:
        self._everywhere = blocker, self._site.now() + RECHECK / 2
        return blocker

    def _live(self, key: WorkloadKey) -> list[PodRecord]:
        return list(filter(_is_live, self._site.seen.replicas_named(*key)))

    async def _look(self, key: WorkloadKey, debt: _Debt) -> None:
        now = self._site.now()
        if debt.state == "paid" or now < debt.next_look:
            return
        debt.next_look = now + min(_SLOWEST_LOOK, (now - debt.since) / 10)
        size = None if debt.is_custom else await self._size(*key)
        due, live = min(debt.replicas, inf if size is None else size), self._live(key)
        if len(live) < due:
            debt.state = "missing" if size is None else "owed"
            return
        debt.made_at = debt.made_at or now
        is_short = len(live) - sum(map(self._may_yet_land, live)) < due
        debt.state = "unplaced" if is_short and debt.made_at > now - PATIENCE else "paid"

    def _may_yet_land(self, pod: PodRecord) -> bool:
        """Also one that a drained node has yet to report, since the drain could finish without it."""
        wanted = self._site.wanted
        if not pod.cordon_pass or pod.uid in wanted.open_by_pod or wanted.finished_by_pod[pod.uid]:
            return False
        rows = wanted.drains_of_node[pod.node]
        return not pod.node or any(
            row.held and is_drained(pod, wanted.requests[row.request_id]) for row in rows
        )

    async def _size(self, namespace: str, workload: str) -> int | None:
        kind, _, name = workload.partition("/")
        if kind != "Job":
            return self._site.seen.size_named(namespace, workload)
        raw = await self._site.seen.api.get(resources.JOBS.path(namespace, name))
        return read_job_size(raw) if raw else 0

    def _about_to_leave(self) -> Blocker | None:
        """The scheduler prefers an empty node. A pod that is held up does not count: it may wait for ours."""
        seen, wanted = self._site.seen, self._site.wanted
        for node in seen.tolerant_on.groups():
            for row in wanted.drains_of_node[node]:
                request = wanted.requests[row.request_id]
                for pod in seen.tolerant_on[node] if row.held and request.wanted else ():
                    eviction, workload = wanted.open_by_pod.get(pod.uid), seen.workload_of(pod)
                    waits = eviction.blocker and not eviction.leaving if eviction else row.blocker
                    is_held_up = waits or pod.uid in request.failed
                    if workload and _is_live(pod) and is_drained(pod, request) and not is_held_up:
                        return _blocker(pod.namespace, workload.name)
        return None
