"""Who holds which counter. It is derived from the entities, so a new policy simply counts them again."""

from collections import Counter as Tally
from collections import OrderedDict
from collections.abc import Callable, Hashable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple


class Counter(NamedTuple):
    """One limit of one budget, for one combination of the values that it is counted per."""

    kind: Literal["evictions", "nodes", "rate", "ordinary"]
    owner: str
    scope: str
    limit: int
    seconds: float = 0


class Holding(NamedTuple):
    cluster: str
    # What is counted: two drains of one node take one slot between them.
    member: str
    counters: tuple[Counter, ...]


class Slots:
    def __init__(self, freed: Callable[[Hashable], None]) -> None:
        self._freed = freed
        self._holdings: dict[Hashable, Holding] = {}
        self._members: dict[Counter, Tally[str]] = {}
        self._by_cluster: dict[Counter, Tally[str]] = {}
        self._starts: OrderedDict[Counter, OrderedDict[str, datetime]] = OrderedDict()
        self._started: dict[str, tuple[datetime, tuple[Counter, ...]]] = {}
        self.away: set[str] = set()

    def hold(self, holder: Hashable, holding: Holding | None) -> None:
        before = self._holdings.pop(holder, None)
        if holding and holding.counters:
            self._holdings[holder] = holding
        if before == holding:
            return
        if holding:
            self._count(holding, +1)
        if before:
            self._count(before, -1)

    def _count(self, holding: Holding, step: int) -> None:
        for counter in holding.counters:
            members = self._members.setdefault(counter, Tally())
            members[holding.member] += step
            if members[holding.member] == (step > 0):
                self._by_cluster.setdefault(counter, Tally())[holding.cluster] += step
            if not members[holding.member]:
                del members[holding.member]
                self._freed(counter)
            if not members:
                del self._members[counter], self._by_cluster[counter]

    def counts(self, counter: Counter, member: str) -> bool:
        return member in self._members.get(counter, ())

    def is_full(self, counter: Counter) -> bool:
        used = len(self._members.get(counter, ()))
        if self.away and used >= counter.limit and counter.kind != "ordinary":
            # Clusters that are away keep half of a counter at most, so that the others can go on.
            stranded = sum(self._by_cluster[counter][cluster] for cluster in self.away) if used else 0
            used -= max(0, stranded - counter.limit // 2)
        return used >= counter.limit

    def start(self, eviction: str, at: datetime | None, rates: tuple[Counter, ...]) -> None:
        """Record an admission against its rates, in place of an earlier one. None only takes that back."""
        if eviction in self._started and self._started[eviction][0] != at:
            for rate in self._started.pop(eviction)[1]:
                if self._starts.get(rate, OrderedDict()).pop(eviction, None):
                    self._freed(rate)
        if at and rates and eviction not in self._started:
            self._started[eviction] = at, rates
            for rate in rates:
                self._starts.setdefault(rate, OrderedDict())[eviction] = at
                self._starts.move_to_end(rate)

    def forget_idle_rates(self, now: datetime) -> None:
        """Nobody may ever ask again about the rate of a node or a workload."""
        while self._starts:
            rate = next(iter(self._starts))
            self.next_start(rate, now)
            if rate in self._starts:
                return

    def close(self, eviction: str) -> None:
        """The eviction has finished, so its start can no longer be taken back."""
        self._started.pop(eviction, None)

    def next_start(self, rate: Counter, now: datetime) -> datetime | None:
        """When the rate allows another start, or None if it does now."""
        starts, span = self._starts.get(rate), timedelta(seconds=rate.seconds)
        while starts and next(iter(starts.values())) + span <= now:
            starts.popitem(last=False)
        if not starts:
            self._starts.pop(rate, None)
            return None
        return next(iter(starts.values())) + span if len(starts) >= rate.limit else None
