"""Waiters in line, so that a freed slot costs the same however many wait.

Waiters with the same requester and the same gates share a queue. A queue is parked at the gate that last
stopped its head, and is looked at again only when that gate is stirred, and only while the gate stays open.
Queues parked at a narrow budget (a zone) behind a wider one (the fleet) are passed over together while either
is full; otherwise they would all be moved from one to the other each time that the two fill in turn.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from vacate.domain.model import DrainedNode, Eviction

Waiter = Eviction | DrainedNode
Gate = Hashable
# Where queues are parked: the gate that stopped them, after the others that must be open too.
Spot = tuple[Gate, ...]
# Where queues wait that no gate has stopped yet. Those with a deadline go first.
_URGENT, _UNTRIED = ("urgent",), ("untried",)


class Line(NamedTuple):
    requester: str
    urgent: bool
    gates: tuple[Gate, ...]


class Queue:
    __slots__ = ("line", "parked_at", "ticket", "told", "untold", "waiters")

    def __init__(self, line: Line) -> None:
        self.line = line
        self.waiters: OrderedDict[int, Waiter] = OrderedDict()
        # Waiters that have not been given a reason yet, and the kind of reason that the others have.
        self.untold: dict[int, Waiter] = {}
        self.told: Hashable = None
        self.parked_at: Spot | None = None
        self.ticket = 0

    @property
    def head(self) -> Waiter:
        return next(iter(self.waiters.values()))


class Queues:
    def __init__(self) -> None:
        self._queues: dict[Line, Queue] = {}
        self._lines: dict[int, tuple[Line, ...]] = {}
        self._parked: dict[Spot, dict[str, OrderedDict[Line, Queue]]] = {}
        self._shut_in: dict[Gate, set[Spot]] = {}
        self._stirred: dict[str, OrderedDict[Spot, None]] = {}
        self._served: dict[str, int] = {}
        self._clock = count(1)

    def place(self, waiter: Waiter, lines: tuple[Line, ...]) -> None:
        """Make these the waiter's lines; it keeps its place in those that it is in already."""
        key = id(waiter)
        before = self._lines.pop(key, ())
        for line in before:
            if line not in lines:
                queue = self._queues[line]
                del queue.waiters[key]
                queue.untold.pop(key, None)
                if not queue.waiters:
                    self._unpark(self._queues.pop(line))
        for line in lines:
            # Its reason may have been cleared, or have come from a line that it has left.
            if lines != before or waiter.blocker is None:
                queue = self._queues.get(line) or self._queues.setdefault(line, Queue(line))
                queue.waiters[key] = queue.untold[key] = waiter
                self.retry(queue)
        if lines:
            # The queue's own, so that its waiters hold one copy between them.
            self._lines[key] = tuple(self._queues[line].line for line in lines)

    def retry(self, queue: Queue) -> None:
        spot = _URGENT if queue.line.urgent else _UNTRIED
        self.park(queue, spot)
        self._stirred.setdefault(queue.line.requester, OrderedDict())[spot] = None

    def retry_parked(self, spot: Spot) -> None:
        for queue in [queue for queues in self._parked.get(spot, {}).values() for queue in queues.values()]:
            self.retry(queue)

    def park(self, queue: Queue, spot: Spot) -> None:
        self._unpark(queue)
        queue.parked_at, queue.ticket = spot, next(self._clock)
        self._shut_in.setdefault(spot[-1], set()).add(spot)
        self._parked.setdefault(spot, {}).setdefault(queue.line.requester, OrderedDict())[queue.line] = queue

    def _unpark(self, queue: Queue) -> None:
        if queue.parked_at is not None:
            by_requester = self._parked[queue.parked_at]
            del by_requester[queue.line.requester][queue.line]
            if not by_requester[queue.line.requester]:
                del by_requester[queue.line.requester]
            if not by_requester:
                del self._parked[queue.parked_at]
            queue.parked_at = None

    def stir(self, gate: Gate) -> None:
        """The gate may have opened."""
        waiting = [
            (_first(queues.values()).ticket, requester, spot)
            for spot in self._shut_in.pop(gate, ())
            for requester, queues in self._parked.get(spot, {}).items()
        ]
        # Those that have been parked longest come first, and all of them before newcomers.
        for _, requester, spot in sorted(waiting, reverse=True):
            spots = self._stirred.setdefault(requester, OrderedDict())
            spots[spot] = None
            spots.move_to_end(spot, last=False)

    def retry_all(self, chosen: Callable[[Line], bool] = lambda line: True) -> None:
        for line, queue in self._queues.items():
            if chosen(line):
                self.retry(queue)

    def served(self, queue: Queue) -> None:
        self._served[queue.line.requester] = next(self._clock)

    def candidates(self, is_open: Callable[[Gate], bool]) -> Iterator[Queue]:
        """Queues whose head may be able to go, from requesters in turn. Park or retry each one taken."""
        while self._stirred:
            while urgent := self._parked.get(_URGENT):
                yield _first(next(iter(urgent.values())).values())
            for requester in sorted(self._stirred, key=lambda requester: self._served.get(requester, 0)):
                served = self._served.get(requester)
                while self._served.get(requester) == served and (queue := self._next(requester, is_open)):
                    yield queue
        if not self._queues:
            self._served.clear()

    def _next(self, requester: str, is_open: Callable[[Gate], bool]) -> Queue | None:
        spots = self._stirred[requester]
        while spots:
            spot = next(iter(spots))
            if queues := self._parked.get(spot, {}).get(requester):
                # A queue on its own moves up to the wider gate, so that spots do not pile up there.
                gates = () if spot in (_URGENT, _UNTRIED) else spot[-1:] if len(queues) == 1 else spot[::-1]
                shut = next((gate for gate in gates if not is_open(gate)), None)
                if shut is None:
                    return _first(queues.values())
                self._shut_in.setdefault(shut, set()).add(spot)
            del spots[spot]
        del self._stirred[requester]
        return None


def _first(queues: Iterable[Queue]) -> Queue:
    return next(iter(queues))
