"""Finds the workloads whose pods are evicted over and over to no effect."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import zip_longest

from vacate.descheduler.intents import plugin_of
from vacate.domain.agenda import LONG_AGO
from vacate.store.descheduling import Move

# These judge the pod and not its place, so taking its neighbour next is no sign of a loop.
_ABOUT_THE_POD = {"PodLifeTime", "RemovePodsHavingTooManyRestarts"}
# PodLifeTime means to take each replacement in its turn, so only a quick run of it is a loop.
_LONGEST_RUN_BY_AGE = timedelta(hours=1)

# A workload with the name of a pod, of a node, or of neither.
_Trace = tuple[str, str | None, str | None]


def find_cool_downs(
    moves: Iterable[Move], tries: int, period: timedelta, now: datetime
) -> dict[str, datetime]:
    """Until when each workload is left alone: for `period`, after a run of `tries` moves within `period`.

    A move continues a run if it was asked for after the run's last pod had gone, and it takes that pod's
    replacement, or a pod from the node where the replacement landed, or no replacement has become Ready.
    """
    ordered = sorted(moves, key=lambda move: move.asked_at)
    by_end = sorted(ordered, key=lambda move: move.gone_at, reverse=True)
    # Item n of each list is the latest start of a run of n + 1 moves.
    starts: dict[Move, list[datetime]] = {}
    left: dict[_Trace, list[datetime]] = {}
    until: dict[str, datetime] = {}
    for move in ordered:
        while by_end and by_end[-1].gone_at < move.asked_at and by_end[-1] in starts:
            earlier = by_end.pop()
            for trace in _traces_left(earlier):
                left[trace] = _latest(left.get(trace, []), starts[earlier])
        before = _latest(*(left.get(trace, []) for trace in _traces_followed(move)))
        starts[move] = run = [move.asked_at, *before][:tries]
        within = min(period, _LONGEST_RUN_BY_AGE) if plugin_of(move.reason) == "PodLifeTime" else period
        if len(run) == tries and move.asked_at - run[-1] < within and now < move.gone_at + period:
            until[move.workload] = max(move.gone_at + period, until.get(move.workload, now))
    return until


def _traces_left(move: Move) -> list[_Trace]:
    return [(move.workload, move.replacement, None), (move.workload, None, move.replacement_node)]


def _traces_followed(move: Move) -> list[_Trace]:
    node = None if plugin_of(move.reason) in _ABOUT_THE_POD else move.node
    return [(move.workload, move.pod, None), (move.workload, None, node), (move.workload, None, None)]


def _latest(*lists: list[datetime]) -> list[datetime]:
    return [max(times) for times in zip_longest(*lists, fillvalue=LONG_AGO)]
