"""The geometry of the page's bars, in percent. They are SVG, since the policy allows no inline style."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from vacate.domain.model import EVICTOR
from vacate.store.queries.records import EvictionRecord, TurnRecord

_NODES_DONE_FIRST = ("Gone", "Released", "SafeToPowerOff", "Empty", "Draining", "Waiting")
_THINNEST = 0.6


class Segment(NamedTuple):
    state: str
    x: float
    width: float
    number: int = 0


class Lane(NamedTuple):
    name: str
    state: str
    start: datetime | None
    end: datetime
    bar: Segment | None
    turn: TurnRecord | None = None


def node_segments(counts: Mapping[str, int]) -> Iterator[Segment]:
    x, total = 0.0, sum(counts.values())
    for state in _NODES_DONE_FIRST:
        if count := counts.get(state):
            yield Segment(state, round(x, 2), round(100 * count / total, 2), count)
            x += 100 * count / total


def lanes(eviction: EvictionRecord, now: datetime) -> list[Lane]:
    """From its opening to its end, or to now: the wait for admission, each turn, and the shutdown."""
    first, last = eviction.created_at, eviction.finished_at or now
    whole = max((last - first).total_seconds(), 0.001)
    ongoing = "Completed" if eviction.finished_at else "Active"

    def lane(
        name: str, state: str, start: datetime | None, end: datetime, turn: TurnRecord | None = None
    ) -> Lane:
        if start is None:
            return Lane(name, state, None, end, None, turn)
        width = max(_THINNEST, 100 * (end - start).total_seconds() / whole)
        x = max(0.0, min(100 * (start - first).total_seconds() / whole, 100 - width))
        return Lane(name, state, start, end, Segment(state, round(x, 2), round(width, 2)), turn)

    admitted = eviction.turns[0].started_at if eviction.turns else None
    drawn = [lane("Admission", "Completed" if admitted else eviction.state, first, admitted or last)]
    for turn in eviction.turns:
        if turn.responder != EVICTOR:
            drawn.append(lane(turn.responder, turn.state, turn.started_at, turn.finished_at or last, turn))
        elif eviction.called_at:
            drawn.append(lane("Evictor", "Completed", turn.started_at, eviction.called_at))
            drawn.append(lane("Shutdown", ongoing, eviction.called_at, last))
        else:
            drawn.append(lane("Evictor", turn.state, turn.started_at, last))
    return drawn
