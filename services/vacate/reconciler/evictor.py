"""Makes the calls. Evictions under one budget share a lane, and a lane makes one call at a time."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from vacate.domain import gates, rules
from vacate.domain.inputs import Called, Cleared, Refused
from vacate.domain.model import Claim, Eviction
from vacate.domain.values import Blocker, Pod
from vacate.kube.credentials import Transport
from vacate.kube.evicting import SERVER_TIMEOUT_SECONDS, Answer, Call, Verdict, evict
from vacate.kube.records import BudgetRecord, LifecycleRecord, PodRecord, WorkloadRecord
from vacate.reconciler import allowances
from vacate.reconciler.allowances import UNLIMITED, Allowance
from vacate.reconciler.attempts import Attempt
from vacate.reconciler.denials import denial_after
from vacate.reconciler.facts import describe
from vacate.reconciler.index import Index
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

CALLS_AT_ONCE = 32
_FIRST_PROBE_SECONDS, _LAST_PROBE_SECONDS = 30.0, 600.0

# ("budgets", key, ...), ("workload", UID) or ("pod", eviction id).
LaneKey = tuple[str, ...]


@dataclass(slots=True)
class Lane:
    members: OrderedDict[str, None] = field(default_factory=OrderedDict)
    # Members that something has happened to. The rest matter only when the allowance changes.
    stirred: dict[str, None] = field(default_factory=dict)
    told: tuple[object, ...] = ()
    # Shares used since the budget last changed, which its watch has yet to show.
    budget_version: str = ""
    spent: int = 0
    # In case a watch has missed the budget opening, a shut lane asks now and then.
    probe_at: float | None = None
    probe_seconds: float = _FIRST_PROBE_SECONDS


class Evictor:
    def __init__(self, site: Site, attempts: dict[str, Attempt], tracker: WorkQueue[str]) -> None:
        self._site, self._attempts, self._tracker = site, attempts, tracker
        self.queue: WorkQueue[LaneKey] = WorkQueue("evicting", self._step, CALLS_AT_ONCE)
        self._lanes: dict[LaneKey, Lane] = {}
        self._lane_of: dict[str, LaneKey] = {}
        self._lanes_under: Index[str, LaneKey] = Index()
        self._awaiting_trust: dict[LaneKey, None] = {}
        self._slow_until = 0.0
        self.stopping = False
        seen = site.seen
        site.wanted.on_read.append(self._on_read)
        seen.budgets.listeners.append(self._on_budget)
        seen.pods.listeners.append(self._on_pod)
        seen.request_objects.listeners.append(self._on_request_object)
        for mirror in seen.workloads.values():
            mirror.listeners.append(self._on_workload)

    @property
    def calls_in_flight(self) -> bool:
        return any(attempt.in_flight for attempt in self._attempts.values())

    def join(self, eviction: Eviction, pod: PodRecord | None) -> None:
        key = self._key(eviction, pod)
        if self._lane_of.get(eviction.id) != key:
            self.leave(eviction.id)
            self._lane_of[eviction.id] = key
            denial = self._attempts[eviction.id].denial
            if denial and "DisruptionBudget" in denial.blocker.kind:
                self._attempts[eviction.id].denial = None
        if key not in self._lanes:
            self._lanes[key] = Lane()
            for budget in key[1:] if key[0] == "budgets" else ():
                self._lanes_under.put(budget, str(key), key)
        lane, urgent = self._lanes[key], rules.deadline(eviction.claims) is not None
        lane.members[eviction.id] = lane.stirred[eviction.id] = None
        if urgent:
            lane.members.move_to_end(eviction.id, last=False)
        self.queue.add(key, first=urgent)

    def leave(self, eviction_id: str) -> None:
        if key := self._lane_of.pop(eviction_id, None):
            lane = self._lanes[key]
            del lane.members[eviction_id]
            lane.stirred.pop(eviction_id, None)
            if lane.members:
                # A share that was meant for it is free for the next.
                self.queue.add(key)
                return
            del self._lanes[key]
            self.queue.cancel_later(key)
            for budget in key[1:] if key[0] == "budgets" else ():
                self._lanes_under.remove(budget, str(key))

    def _key(self, eviction: Eviction, pod: PodRecord | None) -> LaneKey:
        if pod and (budgets := self._site.seen.budgets_over(pod)):
            return "budgets", *sorted(budget.key for budget in budgets)
        # The default pacing is a budget of ours, which a deadline skips.
        urgent = rules.deadline(claim for claim in eviction.claims if claim.wanted)
        if pod and not urgent and (workload := self._site.seen.workload_of(pod)):
            return "workload", workload.top.uid
        return "pod", eviction.id

    def _on_read(self) -> None:
        if self._awaiting_trust and self._site.may_act:
            waiting, self._awaiting_trust = self._awaiting_trust, {}
            for key in waiting:
                self.queue.add(key)

    def _on_budget(self, old: BudgetRecord | None, new: BudgetRecord | None) -> None:
        for key in self._lanes_under[new.key] if new else ():
            self.queue.add(key)

    def _on_workload(self, old: WorkloadRecord | None, new: WorkloadRecord | None) -> None:
        if (record := new or old) and ("workload", record.uid) in self._lanes:
            self.queue.add(("workload", record.uid))

    def _on_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if (pod := new or old) and self._lanes and (workload := self._site.seen.workload_of(pod)):
            if ("workload", workload.top.uid) in self._lanes:
                self.queue.add(("workload", workload.top.uid))

    def _on_request_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        if new and (eviction := self._site.wanted.open_by_pod.get(new.pod_uid)):
            self._tracker.add(eviction.id)

    def _allowance(self, key: LaneKey, lane: Lane) -> Allowance:
        seen, wanted = self._site.seen, self._site.wanted
        if key[0] == "pod" or not lane.members:
            return UNLIMITED
        pods = (seen.pod(wanted.evictions[member].pod) for member in lane.members)
        pod = next(filter(None, pods), None)
        workload = seen.workload_of(pod) if pod else None
        if key[0] == "workload":
            if pod is None or workload is None:
                return UNLIMITED
            replicas = seen.replicas_of(key[1])
            going = {replica.uid for replica in replicas if self._may_be_going(replica)}
            name, percent = (
                f"{workload.top.kind} {pod.namespace}/{workload.top.name}",
                wanted.policy.max_unavailable_percent,
            )
            return allowances.of_workload(name, workload.record, replicas, going, percent, self._site.now())
        budgets = [budget for name in key[1:] if (budget := seen.budgets.items.get(name))]
        if not budgets:
            return UNLIMITED
        if lane.budget_version != budgets[0].version:
            lane.budget_version, lane.spent = budgets[0].version, 0
        allowance = allowances.of_budgets(
            budgets, workload.record.replicas if workload and workload.record else 0
        )
        return allowance._replace(shares=max(0, allowance.shares - lane.spent))

    def _may_be_going(self, pod: PodRecord) -> bool:
        eviction = self._site.wanted.open_by_pod.get(pod.uid)
        if eviction is None:
            return False
        attempt = self._attempts[eviction.id]
        unanswered = attempt.denial is not None and attempt.in_doubt(asyncio.get_running_loop().time())
        return bool(eviction.called_at or attempt.called or attempt.in_flight or unanswered)

    async def _step(self, key: LaneKey) -> float | None:
        site, lane, now = self._site, self._lanes.get(key), asyncio.get_running_loop().time()
        if lane is None or self.stopping:
            return None
        if site.outage:
            blocker = Blocker("ClusterUnreachable", f"cluster {site.wanted.cluster}", site.outage)
            for member in lane.members:
                self._refuse(site.wanted.evictions[member], blocker)
            return None
        if now < self._slow_until:
            return self._slow_until - now
        # From here to the call nothing waits, so every check still holds when it goes out.
        transport = await site.seen.api.ready()
        if not site.may_act:
            self._awaiting_trust[key] = None
            return None
        allowance = self._allowance(key, lane)
        if sending := self._choose(key, lane, allowance):
            await self._call(transport, lane, allowance, *sending)
            self.queue.add(key)
            return None
        waits = [(allowance.changes_at - site.now()).total_seconds()] if allowance.changes_at else []
        return min([*waits, lane.probe_at - now] if lane.probe_at else waits, default=None)

    def _choose(
        self, key: LaneKey, lane: Lane, allowance: Allowance
    ) -> tuple[Eviction, PodRecord, list[Claim]] | None:
        """The next member to call for. Those before it that cannot go are told why."""
        site, now = self._site, asyncio.get_running_loop().time()
        if lane.told != (told := (allowance.blocker, allowance.unready_go_free)):
            lane.told, lane.stirred = told, dict.fromkeys(lane.members)
        shares = allowance.shares
        if shares or key[0] != "budgets":
            lane.probe_at, lane.probe_seconds = None, _FIRST_PROBE_SECONDS
        elif lane.probe_at is None:
            lane.probe_at = now + lane.probe_seconds
        probing = lane.probe_at is not None and lane.probe_at <= now
        if probing:
            lane.probe_seconds = min(2 * lane.probe_seconds, _LAST_PROBE_SECONDS)
            lane.probe_at = now + lane.probe_seconds

        def in_order() -> Iterator[str]:
            for member in lane.members:
                if not shares and not probing:
                    break
                yield member

        for member in chain(in_order(), _drained(lane.stirred)):
            eviction, attempt = site.wanted.evictions[member], self._attempts[member]
            pod = site.seen.pod(eviction.pod)
            lane.stirred.pop(member, None)
            if pod is None or pod.terminating or attempt.in_flight or attempt.called or not eviction.wanted:
                continue
            if self._key(eviction, pod) != key:
                self._tracker.add(member)
                continue
            binds = allowance.binds(pod)
            if not self._has_its_turn(eviction, attempt):
                # It is on its way through admission, unless a budget of ours has stopped it there.
                shares -= binds and shares > 0 and eviction.blocker is None
                continue
            claims = self._live_claims(eviction)
            if not claims:
                self._tracker.add_later(
                    member, 0.05 if any(c.asked_at > site.wanted.caught_up_at for c in eviction.claims) else 1
                )
                continue
            claims, blocker = self._hindrance(eviction, describe(site.seen, pod, site.now()), claims)
            if blocker is None and allowance.holds_unready and binds and pod.ready_since is None:
                blocker = allowance.blocker
            if blocker is None and binds and not (shares or probing or attempt.vouched_for):
                blocker = allowance.blocker
            if blocker:
                self._refuse(eviction, blocker)
            elif (denial := attempt.denial) and now < denial.retry_at:
                self._tracker.add_later(member, denial.retry_at - now)
                if not denial.quiet:
                    self._refuse(eviction, denial.blocker, denial.keeps_slots)
            elif eviction.admitted_at or attempt.denial or (binds and not shares and not attempt.vouched_for):
                return eviction, pod, claims
            else:
                shares -= binds and shares > 0
                self._say(eviction, Cleared(member, eviction.round))
        return None

    def _has_its_turn(self, eviction: Eviction, attempt: Attempt) -> bool:
        """False while the domain has it: before it shows our return of the slots, and until it admits it."""
        if eviction.admitted_at is None:
            return eviction.refused
        if attempt.yielded and attempt.yielded.round == eviction.round:
            self._say(eviction, attempt.yielded)
            return False
        return True

    def _live_claims(self, eviction: Eviction) -> list[Claim]:
        def stands(claim: Claim) -> bool:
            found = claim.object and self._site.seen.request_object(claim.object.uid)
            return claim.object is None or bool(found and found.intent == "Eviction")

        return list(filter(stands, eviction.live_claims(self._site.wanted.caught_up_at, self._site.now())))

    def _hindrance(
        self, eviction: Eviction, pod: Pod, claims: list[Claim]
    ) -> tuple[list[Claim], Blocker | None]:
        """The claims that count, and what of ours stands in the way."""
        wanted = self._site.wanted
        pauses = [rules.paused(wanted.pauses, wanted.cluster, claim.requester) for claim in claims]
        claims = [claim for claim, pause in zip(claims, pauses, strict=True) if pause is None]
        if not claims:
            return claims, pauses[0]
        if rules.deadline(claims) is None:
            for budget in gates.windows(wanted.policy, wanted.cluster, eviction):
                if closed := budget.closed_window(self._site.now()):
                    return claims, closed
        return claims, rules.protection(pod, claims)

    def _say(self, eviction: Eviction, observation: Refused | Cleared) -> None:
        self._tracker.add_later(eviction.id, self._site.outbox.say(("evictor", eviction.id), observation))

    def _refuse(self, eviction: Eviction, blocker: Blocker, keeps_slots: bool = False) -> None:
        attempt, now = self._attempts[eviction.id], asyncio.get_running_loop().time()
        if attempt.in_flight or (eviction.admitted_at is None and not eviction.refused):
            return
        holds_slots = eviction.metered and eviction.admitted_at is not None
        if holds_slots and attempt.doubt_until and (attempt.in_doubt(now) or not self._site.seen.synced):
            keeps_slots = True
            self._tracker.add_later(eviction.id, max(1.0, attempt.doubt_until - now))
        if blocker.until:
            self._tracker.add_later(eviction.id, (blocker.until - self._site.now()).total_seconds())
        refusal = Refused(eviction.id, eviction.round, blocker, keeps_slots)
        if holds_slots and not keeps_slots:
            attempt.yielded = refusal
        elif eviction.refused and eviction.blocker == blocker:
            return
        self._say(eviction, refusal)

    async def _call(
        self,
        transport: Transport,
        lane: Lane,
        allowance: Allowance,
        eviction: Eviction,
        pod: PodRecord,
        claims: list[Claim],
    ) -> None:
        """Without slots the call is a dry run, to learn whether it is worth asking for them again."""
        site, attempt, loop = self._site, self._attempts[eviction.id], asyncio.get_running_loop()
        sent_at, version = site.now(), lane.budget_version
        facts = describe(site.seen, pod, sent_at)
        grace, dry_run = rules.grace_period(facts, claims, sent_at), eviction.admitted_at is None
        call = Call(pod.namespace, pod.name, pod.uid, grace, dry_run, site.wanted.fresh_until - loop.time())
        attempt.in_flight, attempt.vouched_for = True, False
        try:
            answer = await evict(site.seen.api, transport, call)
        finally:
            attempt.in_flight = False
            self._tracker.add(eviction.id)
        self._pace(answer)
        earlier, attempt.denial = attempt.denial, None
        if answer.verdict is Verdict.ACCEPTED and dry_run:
            attempt.vouched_for = True
        elif answer.verdict is Verdict.ACCEPTED:
            used = rules.overrides_used(facts, claims)
            attempt.called = Called(eviction.id, sent_at, grace, used, rules.deadline(claims))
            lane.spent += allowance.binds(pod) and version == lane.budget_version
        elif answer.verdict is Verdict.BUDGET and version and allowance.binds(pod):
            # The lane waits for that budget to change, unless it has already.
            lane.spent += allowance.shares * (version == lane.budget_version)
            lane.stirred = dict.fromkeys(lane.members)
        elif answer.verdict is not Verdict.MANY_BUDGETS or not allowance.binds(pod) or allowance.shares:
            moved = site.wanted.policy.being_moved_messages
            denial = denial_after(answer, earlier, site.wanted.cluster, facts, moved, loop.time())
            # Its owner would start to move it, and for that it needs its slots.
            attempt.vouched_for = dry_run and denial.blocker.kind == "BeingMoved"
            attempt.denial = None if attempt.vouched_for else denial
            if answer.verdict is Verdict.UNKNOWN and not dry_run:
                attempt.doubt_until = loop.time() + SERVER_TIMEOUT_SECONDS
            if attempt.denial and not denial.quiet and eviction.id in self._attempts:
                self._refuse(site.wanted.evictions[eviction.id], denial.blocker, denial.keeps_slots)

    def _pace(self, answer: Answer) -> None:
        """An overloaded server gets a rest, then half as many calls at once, and one more each success."""
        now = asyncio.get_running_loop().time()
        if answer.verdict is Verdict.OVERLOADED:
            if now >= self._slow_until:
                self.queue.width = max(1, self.queue.width // 2)
            self._slow_until = max(self._slow_until, now + min(30.0, max(1.0, answer.retry_after)))
        elif self.queue.width < self.queue.max_width:
            self.queue.width += 1
            self.queue.staff()


def _drained(members: dict[str, None]) -> Iterator[str]:
    while members:
        yield members.popitem()[0]
