"""How much of each budget is in use, counted by the rules that admission goes by."""

from collections import Counter as Tally
from collections.abc import Iterator
from datetime import datetime

from msgspec import json

from vacate.domain import gates
from vacate.domain.model import DrainedNode, Eviction, Request
from vacate.domain.policy import Budget
from vacate.domain.slots import Counter, Holding, Slots
from vacate.domain.values import Pod
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import BudgetRecord


async def _count_evictions(reading: Reading, slots: Slots) -> Tally[Counter]:
    """Postgres groups the evictions that no budget tells apart, and the domain judges one of each group."""
    budgets = [budget for budget in reading.policy.budgets if budget.max_in_flight is not None or budget.rate]
    used: Tally[Counter] = Tally()
    if not budgets:
        return used
    facts = {dimension for budget in budgets for dimension in budget.per} - {"cluster", "requester"}
    facts |= {"namespace"} if "workload" in facts else set()
    labels = ["labels"] if any(budget.pod_selector for budget in budgets) else []
    kept = ", ".join(f"'{fact}', pod -> '{fact}'" for fact in (*sorted(facts), *labels))
    spans = sorted({budget.rate.seconds for budget in budgets if budget.rate})
    started = "".join(
        f", count(*) FILTER (WHERE admitted_at > $1::timestamptz - make_interval(secs => {seconds!r}))"
        for seconds in spans
    )
    groups = await reading.session.rows(
        f"""
        SELECT cluster, admitted_for, jsonb_strip_nulls(jsonb_build_object({kept}))::text,
            count(*) FILTER (WHERE finished_at IS NULL) {started}
        FROM (SELECT * FROM vacate.evictions WHERE finished_at IS NULL
              UNION ALL SELECT * FROM vacate.evictions
              WHERE $2::float8 > 0 AND finished_at > $1::timestamptz - make_interval(secs => $2)) counted
        WHERE admitted_at IS NOT NULL AND admitted_for IS NOT NULL
        GROUP BY 1, 2, 3
        """,
        *(reading.now, max(spans, default=0)),
    )
    for group, (cluster, requester, pod_facts, in_flight, *starts) in enumerate(groups):
        pod = Pod(**{"namespace": "", "name": "", "uid": ""} | json.decode(pod_facts))
        counters = gates.eviction_counters(
            reading.policy, Eviction("", cluster, pod, reading.now, []), requester
        )
        for counter in counters:
            used[counter] += starts[spans.index(counter.seconds)] if counter.kind == "rate" else in_flight
        held = tuple(counter for counter in counters if counter.kind != "rate")
        for number in range(in_flight if held else 0):
            slots.hold((group, number), Holding(cluster, f"{group}/{number}", held))
    return used


async def _count_nodes(reading: Reading, slots: Slots) -> Tally[Counter]:
    members: set[tuple[Counter, str]] = set()
    if any(budget.max_nodes is not None for budget in reading.policy.budgets):
        for request_id, name, cluster, zone, requester in await reading.session.rows(
            """SELECT n.request_id::text, n.node, n.cluster, n.zone,
                   (SELECT requester FROM vacate.requests r WHERE r.id = n.request_id)
               FROM vacate.nodes n WHERE n.out"""
        ):
            node = DrainedNode(request_id, name, cluster, 0, "", zone)
            request = Request(
                request_id, cluster, requester, "", "", "", "Eviction", reading.now, 0, reading.now
            )
            counters, member = gates.node_counters(reading.policy, request, node), gates.node_member(node)
            slots.hold((request_id, name), Holding(cluster, member, counters))
            members.update((counter, member) for counter in counters)
    return Tally(counter for counter, _ in members)


def _limits(budget: Budget) -> Iterator[Counter]:
    owner, scope = f"budget {budget.name}", f"each {' and '.join(budget.per)}" if budget.per else ""
    if budget.max_in_flight is not None:
        yield Counter("evictions", owner, scope, budget.max_in_flight)
    if budget.max_nodes is not None:
        yield Counter("nodes", owner, scope, budget.max_nodes)
    if budget.rate:
        yield Counter("rate", owner, scope, budget.rate.evictions, budget.rate.seconds)


def _window(budget: Budget, now: datetime) -> BudgetRecord:
    closed = budget.closed_window(now)
    opens_at = closed.until if closed else None
    return BudgetRecord(budget.name, "window", "", None, None, closed is not None, opens_at=opens_at)


async def budget_use(reading: Reading) -> list[BudgetRecord]:
    """A line for each counter in use, and one for each limit that nothing uses."""
    slots = Slots(lambda _: None)
    slots.away = {name for name, cluster in reading.clusters.items() if cluster.state == "Away"}
    used = dict(await _count_evictions(reading, slots) + await _count_nodes(reading, slots))
    busy = {(counter.owner, counter.kind) for counter in used}
    for budget in reading.policy.budgets:
        used |= {counter: 0 for counter in _limits(budget) if (counter.owner, counter.kind) not in busy}
    records = [
        BudgetRecord(
            budget=counter.owner.removeprefix("budget "),
            kind=counter.kind,  # type: ignore[arg-type]
            scope=counter.scope,
            used=count,
            limit=counter.limit,
            full=count >= counter.limit if counter.kind == "rate" else slots.is_full(counter),
            seconds=counter.seconds or None,
        )
        for counter, count in used.items()
    ]
    records += [_window(budget, reading.now) for budget in reading.policy.budgets if budget.windows]
    return sorted(
        records, key=lambda r: (not r.full, -(r.used or 0) / (r.limit or 1), r.budget, r.kind, r.scope)
    )
