"""Records as lines for a terminal. Every line passes through `say`, which disarms users' text."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import typer

from vacate.domain.values import pause_key
from vacate.store.queries import wording
from vacate.store.queries.records import (
    BudgetRecord,
    ClusterRecord,
    EvictionRecord,
    Explanation,
    History,
    NodeRecord,
    Overview,
    PauseRecord,
    RejectionRecord,
    RequestRecord,
    Wait,
)
from vacate.text import aligned, counted, printable, relative, span, stamp

_WIDEST_CELL = 120


def say(line: str = "", **style: Any) -> None:
    typer.secho(printable(line), **style)


def _age(since: datetime | None, now: datetime) -> str:
    return span(since, now) if since else ""


def _status(record: RequestRecord | EvictionRecord | NodeRecord) -> str:
    if wait := record.wait:
        return ("" if wait.waiting_helps else "! ") + wording.blocker(wait)
    return "" if isinstance(record, NodeRecord) else wording.outcome(record)


def _request(request: RequestRecord, now: datetime) -> dict[str, str]:
    return {
        "cluster": request.cluster,
        "requester": request.requester,
        "name": request.name,
        "target": wording.target(request.target),
        "state": request.state,
        "progress": wording.progress(request),
        "age": _age(request.created_at, now),
        "reason": request.reason,
        "status": _status(request),
    }


def _eviction(eviction: EvictionRecord, now: datetime) -> dict[str, str]:
    return {
        "cluster": eviction.cluster,
        "pod": f"{eviction.namespace}/{eviction.pod}",
        "node": eviction.node,
        "state": eviction.state,
        "requesters": ",".join(dict.fromkeys(claim.requester for claim in eviction.claims)),
        "age": _age(eviction.created_at, now),
        "status": _status(eviction),
    }


def _node(node: NodeRecord, now: datetime) -> dict[str, str]:
    return {
        "cluster": node.cluster,
        "node": node.node,
        "state": node.state,
        "holder": node.requester,
        "request": node.request,
        "cordoned": _age(node.cordoned_at, node.released_at or now),
        "reason": node.reason,
        "status": _status(node),
    }


def _cluster(cluster: ClusterRecord, now: datetime) -> dict[str, str]:
    return {
        "cluster": cluster.name,
        "state": cluster.state + (",Paused" if cluster.paused else ""),
        "for": _age(cluster.since, now),
        "open evictions": f"{cluster.open_evictions:,}",
        "nodes out": f"{cluster.nodes_out:,}",
        "mode": cluster.mode or "",
        "reconciler": cluster.reconciler or "",
        "labels": ",".join(f"{key}={value}" for key, value in cluster.labels.items()),
        "error": cluster.error,
    }


def _pause(pause: PauseRecord, now: datetime) -> dict[str, str]:
    paused = pause_key(pause.scope, pause.name)
    return {"paused": paused, "by": pause.by, "for": _age(pause.since, now), "reason": pause.reason}


def _budget(budget: BudgetRecord, now: datetime) -> dict[str, str]:
    return {
        "budget": budget.budget,
        "limit": wording.limit(budget),
        "used": wording.use(budget, now),
        "open": "no" if budget.full else "yes",
        "scope": budget.scope,
    }


def _rejection(rejection: RejectionRecord, now: datetime) -> dict[str, str]:
    return {
        "time": stamp(rejection.time),
        "topic": rejection.topic or "",
        "partition": str(rejection.partition),
        "offset": str(rejection.offset),
        "error": rejection.error,
    }


def _wait(wait: Wait, now: datetime) -> dict[str, str]:
    return {
        "waiting": counted(wait.count, wait.unit) if wait.unit else "",
        "in": wait.cluster or "",
        "for": _age(wait.since, now),
        "waiting helps": "yes" if wait.waiting_helps else "no",
        "on": wording.blocker(wait),
    }


_COLUMNS: dict[type, Callable[[Any, datetime], dict[str, str]]] = {
    RequestRecord: _request,
    EvictionRecord: _eviction,
    NodeRecord: _node,
    ClusterRecord: _cluster,
    PauseRecord: _pause,
    BudgetRecord: _budget,
    RejectionRecord: _rejection,
    Wait: _wait,
}


def _cell(text: str, last: bool) -> str:
    text, widest = printable(text) or "-", _WIDEST_CELL * 2 if last else _WIDEST_CELL
    return text if len(text) <= widest else text[: widest - 3] + "..."


def table(records: Sequence[Any], now: datetime) -> None:
    rows = [_COLUMNS[type(record)](record, now) for record in records]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [[name.upper() for name in names]]
    lines += [[_cell(row[name], name == names[-1]) for name in names] for row in rows]
    for number, line in enumerate(aligned(lines)):
        say(line, bold=number == 0 or None)


def _section(title: str, records: Sequence[Any], now: datetime, more: str | None = None) -> None:
    if records:
        say()
        say(title, fg="cyan", bold=True)
        table(records, now)
        if more:
            say(f"More: {more}", dim=True)


def overview(fleet: Overview) -> None:
    projector, now = fleet.projector, fleet.now
    read = f"read up to {relative(projector.caught_up_at, now)}" if projector.caught_up_at else "nothing read"
    say(
        f"Projector {projector.state.lower()}, {read}. "
        f"{counted(sum(cluster.open_evictions for cluster in fleet.clusters), 'eviction')} open, "
        f"{sum(fleet.finished_per_minute):,} finished in the last hour.",
        fg=None if projector.state == "Running" else "red",
    )
    if fleet.recent_rejections:
        refused = counted(fleet.recent_rejections, "message")
        say(f"Refused in the last hour: {refused}. See `vacate get rejections`.", fg="yellow")
    _section("Clusters", fleet.clusters, now)
    _section("Pauses", fleet.pauses, now)
    _section("Waits", fleet.waits, now, "vacate why")
    for name, page in (("drains", fleet.drains), ("cordons", fleet.cordons), ("budgets", fleet.budgets)):
        _section(name.title(), page.items, now, page.next and f"vacate get {name}")


def _reason(wait: Wait, now: datetime) -> None:
    say()
    say(wording.blocker(wait), fg="yellow" if wait.waiting_helps else "red", bold=True)
    facts = {
        "Means": wait.meaning,
        "Holds": wording.affected(wait) + (f" in {wait.cluster}" if wait.unit and wait.cluster else ""),
        "Since": wait.since and f"{stamp(wait.since)} ({span(wait.since, now)})",
        "Until": wait.until and f"{stamp(wait.until)} ({relative(wait.until, now)})",
        "Turn": wait.turn and wording.turn(wait.turn, now),
        "Outlook": "Waiting can help." if wait.waiting_helps else "Waiting will not help.",
        "Fix": wait.fix,
    }
    for name, fact in facts.items():
        if fact:
            say(f"  {name:<8} {fact}")


def explanation(found: Explanation) -> None:
    say(f"What holds up {found.subject}:" if found.waits else f"Nothing holds up {found.subject}.")
    for wait in found.waits:
        _reason(wait, found.now)
    _section("Requests", found.requests, found.now)
    _section("Nodes", found.nodes, found.now)
    _section("Evictions", found.evictions, found.now)


def history(timeline: History) -> None:
    say(f"History of {timeline.subject}:")
    if timeline.earlier:
        say(f"There are earlier events: add --before {timeline.earlier}", dim=True)
    width = max((len(printable(moment.about)) for moment in timeline.items), default=0)
    for moment in timeline.items:
        say(f"{stamp(moment.time)}  {printable(moment.about):<{width}}  {moment.text}")
