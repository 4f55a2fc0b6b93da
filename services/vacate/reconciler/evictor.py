"""Makes the calls: one at a time for each PodDisruptionBudget, and only when every check holds."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from vacate.domain import rules
from vacate.domain.inputs import Called, Cleared, Refused
from vacate.domain.model import Claim, Eviction
from vacate.domain.values import Blocker, Pod
from vacate.kube.credentials import Transport
from vacate.kube.evicting import SERVER_TIMEOUT_SECONDS, Answer, Call, Verdict, evict
from vacate.kube.records import LifecycleRecord
from vacate.reconciler import checks
from vacate.reconciler.allowances import Allowance
from vacate.reconciler.attempts import Attempt
from vacate.reconciler.denials import denial_after
from vacate.reconciler.facts import describe
from vacate.reconciler.lanes import Lane, LaneKey, Lanes
from vacate.reconciler.shares import Shares
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

CALLS_AT_ONCE, _CALLS_FOR_A_WORKLOAD = 32, 8


class Choice(NamedTuple):
    eviction: Eviction
    pod: Pod
    claims: list[Claim]
    needs_share: bool


class Evictor:
    def __init__(self, site: Site, attempts: dict[str, Attempt], tracker: WorkQueue[str]) -> None:
        self._site, self._attempts, self._tracker = site, attempts, tracker
        self.queue: WorkQueue[LaneKey] = WorkQueue("evicting", self._step, CALLS_AT_ONCE)
        self.lanes = Lanes(site, attempts, self.queue)
        self.stopping = False
        self._awaiting_trust: dict[LaneKey, None] = {}
        self._slow_until = 0.0
        site.wanted.on_read.append(self._on_read)
        site.seen.request_objects.listeners.append(self._on_request_object)

    def backlog(self) -> int:
        """About how many calls are on their way, or could be."""
        return len(self.queue) + sum(islice(self.lanes.lined_up.values(), CALLS_AT_ONCE))

    def _on_read(self) -> None:
        if self._awaiting_trust and self._site.may_act:
            waiting, self._awaiting_trust = self._awaiting_trust, {}
            for key in waiting:
                self.queue.add(key)

    def _on_request_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        if new and (eviction := self._site.wanted.open_by_pod.get(new.pod_uid)):
            self._tracker.add(eviction.id)

    async def _step(self, key: LaneKey) -> float | None:
        site = self._site
        # From here to the call nothing waits, so every check still holds when it goes out.
        transport = await site.seen.api.ready() if site.seen.synced else None
        lane, now = self.lanes.get(key), asyncio.get_running_loop().time()
        self.lanes.lined_up.pop(key, None)
        if lane is None or self.stopping:
            return None
        if site.outage:
            blocker = Blocker("ClusterUnreachable", f"cluster {site.wanted.cluster}", site.outage)
            for member in lane.members:
                self._refuse(site.wanted.evictions[member], blocker)
            return None
        if now < self._slow_until:
            return self._slow_until - now
        if transport is None or not site.may_act:
            self._awaiting_trust[key] = None
            return None
        allowance = self.lanes.allowance(lane)
        if lane.calls_in_flight and (not allowance.shares or lane.calls_in_flight >= _CALLS_FOR_A_WORKLOAD):
            # The next answer brings another look.
            return None
        if lane.budgets and allowance.shares and (wait := lane.lull.seconds_to_wait(now)):
            self.lanes.line_up(lane, allowance)
            return wait
        allowance = lane.steady(allowance, now)
        if choice := self._choose(lane, allowance, now):
            if lane.budgets:
                self.lanes.line_up(lane, allowance)
            elif allowance.shares > 1:
                self.queue.make_way(key)
            await self._call(transport, lane, allowance, choice)
            self.queue.add(key)
            return None
        waits = [(allowance.changes_at - site.now()).total_seconds()] if allowance.changes_at else []
        return min([*waits, *(at - now for at in (lane.probe_at, lane.retell_at) if at)], default=None)

    def _choose(self, lane: Lane, allowance: Allowance, now: float) -> Choice | None:
        """The next member to call for. Those before it that cannot go are told why."""
        site = self._site
        shares, probing = Shares(allowance.shares, site.wanted.policy), lane.is_due_a_probe(allowance, now)

        def members() -> Iterator[str]:
            for member in lane.members:
                if not shares.left and not probing:
                    break
                lane.stirred.pop(member, None)
                yield member
            while lane.stirred:
                yield lane.stirred.popitem()[0]

        for member in members():
            eviction, attempt = site.wanted.evictions[member], self._attempts[member]
            pod = site.seen.pod(eviction.pod)
            if pod is None or pod.terminating or attempt.in_flight or attempt.called or not eviction.wanted:
                continue
            if self.lanes.key_for(eviction, pod) != lane.key:
                self._tracker.add(member)
                continue
            needs_share = allowance.binds(pod)
            if self._is_with_admission(eviction, attempt):
                if needs_share:
                    shares.reserve(eviction)
                continue
            if not (claims := checks.standing_claims(site, eviction)):
                unread = any(claim.asked_at > site.wanted.caught_up_at for claim in eviction.claims)
                self._tracker.add_later(member, 0.05 if unread else 1)
                continue
            facts = describe(site.seen, pod, site.now())
            claims, blocker = checks.hindrance(site, eviction, facts, claims)
            # One whose call may have been taken, or that is being moved, has had its share.
            had_share = attempt.moving or (attempt.denial is not None and attempt.in_doubt(now))
            lacks_share = needs_share and not (
                attempt.vouched_for or had_share or shares.has_one_for(eviction)
            )
            if (lacks_share and not probing) or (
                needs_share and allowance.holds_unready and not pod.ready_since
            ):
                blocker = blocker or allowance.blocker
            if blocker:
                self._refuse(eviction, blocker)
            elif (denial := attempt.denial) and now < denial.retry_at:
                self._tracker.add_later(member, denial.retry_at - now)
                if not denial.quiet:
                    self._refuse(eviction, denial.blocker, denial.keeps_slots)
            elif eviction.admitted_at or attempt.denial or lacks_share:
                return Choice(eviction, facts, claims, needs_share)
            else:
                if needs_share:
                    shares.reserve(eviction)
                self._say(eviction, Cleared(member, eviction.round))
        return None

    def _is_with_admission(self, eviction: Eviction, attempt: Attempt) -> bool:
        """While our return of its slots is on its way, and from our clearing it until it is admitted."""
        if eviction.admitted_at is None:
            return not eviction.refused
        if attempt.yielded and attempt.yielded.round == eviction.round:
            self._say(eviction, attempt.yielded)
            return True
        return False

    def _say(self, eviction: Eviction, observation: Refused | Cleared) -> None:
        self._tracker.add_later(eviction.id, self._site.outbox.say(("evictor", eviction.id), observation))

    def _refuse(self, eviction: Eviction, blocker: Blocker, keeps_slots: bool = False) -> None:
        attempt = self._attempts[eviction.id]
        if attempt.in_flight or (eviction.admitted_at is None and not eviction.refused):
            return
        keeps_slots |= eviction.holds_slots and attempt.doubt_until is not None
        if blocker.until:
            self._tracker.add_later(eviction.id, (blocker.until - self._site.now()).total_seconds())
        refusal = Refused(eviction.id, eviction.round, blocker, keeps_slots or attempt.moving)
        if eviction.holds_slots and not refusal.keeps_slots:
            attempt.yielded = refusal
        elif eviction.refused and eviction.blocker == blocker:
            return
        self._say(eviction, refusal)

    async def _call(self, transport: Transport, lane: Lane, allowance: Allowance, choice: Choice) -> None:
        """Without slots the call is a dry run, to learn whether it is worth asking for them again."""
        eviction, pod, claims, needs_share = choice
        site, attempt, loop = self._site, self._attempts[eviction.id], asyncio.get_running_loop()
        sent_at, dry_run = site.now(), eviction.admitted_at is None
        grace = rules.grace_period(pod, claims, sent_at)
        call = Call(pod.namespace, pod.name, pod.uid, grace, dry_run, site.wanted.fresh_until - loop.time())
        attempt.in_flight, attempt.vouched_for = True, False
        self.lanes.going.note(eviction)
        lane.calls_in_flight += 1
        started = loop.time()
        try:
            answer = await evict(site.seen.api, transport, call)
        finally:
            attempt.in_flight = False
            lane.calls_in_flight -= 1
            lane.lull.answered(started, loop.time())
            self._tracker.add(eviction.id)
        self._pace(answer)
        earlier, attempt.denial = attempt.denial, None
        if answer.verdict is Verdict.ACCEPTED and dry_run:
            attempt.vouched_for = True
        elif answer.verdict is Verdict.ACCEPTED:
            used = rules.overrides_used(pod, claims)
            attempt.called = Called(eviction.id, sent_at, grace, used, rules.deadline(claims))
            lane.spent += needs_share
        elif answer.verdict in (Verdict.BUDGET, Verdict.MANY_BUDGETS) and lane.budgets and needs_share:
            # The lane waits for its budget to change.
            lane.spent += allowance.shares
            lane.stirred = dict.fromkeys(lane.members)
        else:
            moved = site.wanted.policy.being_moved_messages
            attempt.denial = denial = denial_after(
                answer, earlier, site.wanted.cluster, pod, moved, loop.time()
            )
            if dry_run and attempt.moving:
                # Its owner would start to move it, and for that it needs its slots.
                attempt.vouched_for, attempt.denial = True, None
            elif answer.verdict is Verdict.UNKNOWN and not dry_run:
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
