"""What the next tick must look at. Nothing here is stored: a reloaded fleet derives it again."""

import heapq
from collections.abc import Hashable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice

from vacate.domain.model import Entity
from vacate.domain.policy import Budget, Policy
from vacate.domain.queues import Queues
from vacate.domain.slots import Slots
from vacate.domain.values import Pause

# How old `caught_up_at` may be before nothing more is started, and so how soon a withdrawal binds.
FRESH_FOR = timedelta(seconds=10)
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
# A flood can make any number due at once, and a commit takes memory in every process that reads it.
_WOKEN_A_TICK = 5000


class Timers:
    """Each key comes due once, at the earliest time asked for."""

    def __init__(self) -> None:
        self._heap: list[tuple[datetime, int, Hashable]] = []
        self._due: dict[Hashable, datetime] = {}
        self._order = count()

    def set(self, key: Hashable, at: datetime) -> None:
        if key not in self._due or at < self._due[key]:
            self._due[key] = at
            heapq.heappush(self._heap, (at, next(self._order), key))
        if len(self._heap) > 2 * len(self._due) + 1000:
            self._heap = [(at, next(self._order), key) for key, at in self._due.items()]
            heapq.heapify(self._heap)

    def cancel(self, key: Hashable) -> None:
        self._due.pop(key, None)

    def take_due(self, now: datetime) -> Iterator[Hashable]:
        while self._heap and self._heap[0][0] <= now:
            at, _, key = heapq.heappop(self._heap)
            if self._due.get(key) == at:
                del self._due[key]
                yield key


class Agenda:
    def __init__(self) -> None:
        self.touched: dict[int, Entity] = {}
        self.caught_up_at = LONG_AGO
        self.wants_a_tick = False
        self.heard_at: dict[str, datetime] = {}
        # By open eviction: when its object was last said not to show its turn.
        self.unshown_at: dict[str, datetime] = {}
        self.queues = Queues()
        self.slots = Slots(self.queues.stir)
        self.gate_timers = Timers()
        # What the queues were last sorted under.
        self.policy: Policy | None = None
        self.pauses: dict[str, Pause] = {}
        self._timers = Timers()
        self._sleepers: dict[Hashable, Entity] = {}
        self._deaf_until = LONG_AGO
        self._mute_until: dict[str, datetime] = {}

    def touch(self, entity: Entity) -> None:
        self.touched[id(entity)] = entity

    def wake(self, entity: Entity, at: datetime) -> None:
        """Look at the entity again once everything sent before `at` has been read."""
        if at > self.caught_up_at:
            self._sleepers[id(entity)] = entity
            self._timers.set(id(entity), at)

    def let_sleep(self, entity: Entity) -> None:
        if self._sleepers.pop(id(entity), None):
            self._timers.cancel(id(entity))

    def advance(self, caught_up_at: datetime, now: datetime, reaching: bool) -> None:
        if not reaching or now - self.caught_up_at > FRESH_FOR:
            self._deaf_until = now
        self.caught_up_at = max(self.caught_up_at, caught_up_at)
        self.slots.forget_idle_rates(now)
        due = list(islice(self._timers.take_due(self.caught_up_at), _WOKEN_A_TICK))
        self.wants_a_tick = len(due) == _WOKEN_A_TICK
        for key in due:
            self.touch(self._sleepers.pop(key))
        for gate in self.gate_timers.take_due(now):
            if isinstance(gate, Budget):
                # If the whole window was missed, its waiters need to be told of the next.
                self.queues.retry_parked((gate,))
            else:
                self.queues.stir(gate)

    def hear(self, cluster: str, at: datetime, mute: bool) -> None:
        if mute or at - self.heard_at.get(cluster, at) > FRESH_FOR:
            self._mute_until[cluster] = at
        self.heard_at[cluster] = max(at, self.heard_at.get(cluster, at))

    def hearing_since(self, cluster: str | None = None) -> datetime:
        """Since when we have been in touch with responders without a break."""
        return max(self._deaf_until, self._mute_until.get(cluster or "", LONG_AGO))
