"""Groups the evictions at the evictor by what they compete for, and wakes a group when that changes."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from vacate.domain import rules
from vacate.domain.model import Eviction
from vacate.kube.records import BudgetRecord, PodRecord, WorkloadRecord
from vacate.reconciler import allowances
from vacate.reconciler.allowances import UNLIMITED, Allowance
from vacate.reconciler.attempts import Attempt
from vacate.reconciler.going import Going
from vacate.reconciler.index import Index
from vacate.reconciler.lull import Lull
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

_FIRST_PROBE_SECONDS, _LAST_PROBE_SECONDS = 30.0, 600.0
_STEADY_SECONDS = 2.0

# ("budgets", key, ...), ("workload", UID) or ("pod", eviction id).
LaneKey = tuple[str, ...]


@dataclass(slots=True)
class Lane:
    key: LaneKey
    members: OrderedDict[str, None] = field(default_factory=OrderedDict)
    # Members that something has happened to. The rest matter only when the allowance changes.
    stirred: dict[str, None] = field(default_factory=dict)
    told: Allowance = UNLIMITED
    retell_at: float | None = None
    # Shares used since the budget last changed, which its watch has yet to show.
    budget_version: str = ""
    spent: int = 0
    calls_in_flight: int = 0
    lull: Lull = field(default_factory=Lull)
    probe_at: float | None = None
    probe_seconds: float = _FIRST_PROBE_SECONDS

    @property
    def budgets(self) -> tuple[str, ...]:
        return self.key[1:] if self.key[0] == "budgets" else ()

    def steady(self, allowance: Allowance, now: float) -> Allowance:
        """Stirs every member when the reason changes; new words for the same one must first last a while."""
        old, new = self.told.blocker, allowance.blocker
        if old and new and old != new and (old.kind, old.object) == (new.kind, new.object):
            self.retell_at = self.retell_at or now + _STEADY_SECONDS
        else:
            self.retell_at = None
        if self.retell_at and now < self.retell_at:
            allowance = allowance._replace(blocker=old)
        else:
            self.retell_at = None
        if (allowance.blocker, allowance.unready_go_free) != (old, self.told.unready_go_free):
            self.stirred = dict.fromkeys(self.members)
        self.told = allowance
        return allowance

    def is_due_a_probe(self, allowance: Allowance, now: float) -> bool:
        """In case the watch has missed the budget opening, a shut lane asks, ever more rarely."""
        if allowance.shares or not self.budgets:
            self.probe_at, self.probe_seconds = None, _FIRST_PROBE_SECONDS
            return False
        due = self.probe_at is not None and self.probe_at <= now
        if due:
            self.probe_seconds = min(2 * self.probe_seconds, _LAST_PROBE_SECONDS)
        if due or self.probe_at is None:
            self.probe_at = now + self.probe_seconds
        return due


class Lanes:
    def __init__(self, site: Site, attempts: dict[str, Attempt], queue: WorkQueue[LaneKey]) -> None:
        self._site, self._attempts, self._queue = site, attempts, queue
        self._lanes: dict[LaneKey, Lane] = {}
        self._lane_of: dict[str, Lane] = {}
        self._under_budget: Index[str, LaneKey] = Index()
        # By lane under a budget: how many calls could go, and wait for their turn.
        self.lined_up: dict[LaneKey, int] = {}
        self.going = Going(site, attempts)
        site.seen.budgets.listeners.append(self._on_budget)
        site.seen.pods.listeners.append(self._on_pod)
        for mirror in site.seen.workloads.values():
            mirror.listeners.append(self._on_workload)

    def get(self, key: LaneKey) -> Lane | None:
        return self._lanes.get(key)

    def key_for(self, eviction: Eviction, pod: PodRecord | None) -> LaneKey:
        if pod and (budgets := self._site.seen.budgets_over(pod)):
            return "budgets", *sorted(budget.key for budget in budgets)
        # The default pacing is a budget of ours, which a deadline skips.
        if pod and not _is_urgent(eviction) and (workload := self._site.seen.workload_of(pod)):
            return "workload", workload.top.uid
        return "pod", eviction.id

    def join(self, eviction: Eviction, pod: PodRecord | None) -> None:
        key, lane = self.key_for(eviction, pod), self._lane_of.get(eviction.id)
        if lane is None or lane.key != key:
            self.leave(eviction.id)
            lane = self._lane_of[eviction.id] = self._lanes.get(key) or self._lanes.setdefault(key, Lane(key))
            for budget in lane.budgets:
                self._under_budget.put(budget, str(key), key)
            attempt = self._attempts[eviction.id]
            if attempt.denial and "DisruptionBudget" in attempt.denial.blocker.kind:
                attempt.denial = None
        lane.members[eviction.id] = lane.stirred[eviction.id] = None
        if urgent := _is_urgent(eviction):
            lane.members.move_to_end(eviction.id, last=False)
        self._queue.add(key, first=urgent)

    def leave(self, eviction_id: str) -> None:
        if lane := self._lane_of.pop(eviction_id, None):
            del lane.members[eviction_id]
            lane.stirred.pop(eviction_id, None)
            if lane.members:
                # A share that was meant for it is free for the next.
                self._queue.add(lane.key)
                return
            del self._lanes[lane.key]
            self.lined_up.pop(lane.key, None)
            self._queue.cancel_later(lane.key)
            for budget in lane.budgets:
                self._under_budget.remove(budget, str(lane.key))

    def line_up(self, lane: Lane, allowance: Allowance) -> None:
        self.lined_up[lane.key] = max(0, min(allowance.shares, len(lane.members)) - 1)

    def _on_budget(self, old: BudgetRecord | None, new: BudgetRecord | None) -> None:
        for key in self._under_budget[new.key] if new else ():
            self._lanes[key].lull.changed_at = asyncio.get_running_loop().time()
            self._queue.add(key)

    def _wake_workload(self, uid: str) -> None:
        if ("workload", uid) in self._lanes:
            self._queue.add(("workload", uid))

    def _on_workload(self, old: WorkloadRecord | None, new: WorkloadRecord | None) -> None:
        if record := new or old:
            self._wake_workload(record.uid)

    def _on_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if (pod := new or old) and self._lanes and (workload := self._site.seen.workload_of(pod)):
            self._wake_workload(workload.top.uid)

    def allowance(self, lane: Lane) -> Allowance:
        seen, wanted = self._site.seen, self._site.wanted
        if lane.key[0] == "pod":
            return UNLIMITED
        pod = next(filter(None, (seen.pod(wanted.evictions[member].pod) for member in lane.members)), None)
        workload = seen.workload_of(pod) if pod else None
        if budgets := [budget for key in lane.budgets if (budget := seen.budgets.items.get(key))]:
            if lane.budget_version != budgets[0].version:
                lane.budget_version, lane.spent = budgets[0].version, 0
            allowance = allowances.of_budgets(
                budgets, workload.record.replicas if workload and workload.record else 0
            )
            return allowance._replace(shares=max(0, allowance.shares - lane.spent))
        if pod is None or workload is None:
            return UNLIMITED
        going, percent = self.going.of(workload), wanted.policy.max_unavailable_percent
        if (seconds := self.going.seconds_in_doubt(going)) is not None:
            self._queue.add_later(lane.key, seconds)
        return allowances.of_workload(seen, pod.namespace, workload, going, percent, self._site.now())


def _is_urgent(eviction: Eviction) -> bool:
    return rules.deadline(claim for claim in eviction.claims if claim.wanted) is not None
