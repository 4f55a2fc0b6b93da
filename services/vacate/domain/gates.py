"""The gates that stand before an eviction or a node, and why each is shut."""

from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import NamedTuple

from vacate.domain import rules
from vacate.domain.fleet import Fleet
from vacate.domain.model import DrainedNode, Eviction, Request
from vacate.domain.policy import Budget, Policy
from vacate.domain.slots import Counter
from vacate.domain.values import Blocker

_WIDEST_FIRST = ("requester", "cluster", "zone", "namespace", "node", "workload")


class Access(NamedTuple):
    """Shut while the cluster is out of reach or a pause applies. Not even a deadline passes it."""

    cluster: str
    requester: str


class OnlyNode(NamedTuple):
    """Gives a node a queue of its own, since it alone passes the counters that already count it."""

    member: str


def node_member(node: DrainedNode) -> str:
    return f"{node.cluster}/{node.node}"


def _scope(budget: Budget, values: dict[str, str]) -> str | None:
    if "workload" in budget.per and not values.get("workload"):
        return None
    return ", ".join(f"{dimension} {values[dimension] or '(none)'}" for dimension in budget.per)


def _narrowness(budget: Budget) -> int:
    return max(map(_WIDEST_FIRST.index, budget.per), default=-1)


def eviction_counters(policy: Policy, eviction: Eviction, requester: str) -> tuple[Counter, ...]:
    """The widest come first, so that many queues can be parked behind the same few."""
    if not policy.budgets:
        return ()
    pod = eviction.pod
    values = {
        "cluster": eviction.cluster,
        "zone": pod.zone,
        "node": f"{eviction.cluster}/{pod.node}",
        "namespace": pod.namespace,
        "workload": pod.workload and f"{pod.namespace}/{pod.workload}",
        "requester": requester,
    }
    counters = []
    for budget in sorted(policy.budgets_for(eviction.cluster, pod), key=_narrowness):
        if (scope := _scope(budget, values)) is not None:
            owner = f"budget {budget.name}"
            if budget.max_in_flight is not None:
                counters.append(Counter("evictions", owner, scope, budget.max_in_flight))
            if budget.rate:
                counters.append(Counter("rate", owner, scope, budget.rate.evictions, budget.rate.seconds))
    return tuple(counters)


def node_counters(policy: Policy, request: Request, node: DrainedNode) -> tuple[Counter, ...]:
    values = {
        "cluster": node.cluster,
        "zone": node.zone,
        "node": node_member(node),
        "requester": request.requester,
    }
    return tuple(
        Counter("nodes", f"budget {budget.name}", _scope(budget, values) or "", budget.max_nodes)
        for budget in policy.budgets_for(node.cluster, None)
        if budget.max_nodes is not None
    )


def own_node_limit(request: Request) -> tuple[Counter, ...]:
    limit = request.target.nodes.max_nodes if request.target and request.target.nodes else None
    return () if limit is None else (Counter("nodes", f"request {'/'.join(request.key)}", "", limit),)


def ordinary_pods(cluster: str, node: str) -> Counter:
    """Counts the pods that a drain moves before the critical ones of their node."""
    return Counter("ordinary", f"Node {node}", cluster, 1)


def windows(policy: Policy, cluster: str, eviction: Eviction | None) -> Iterator[Budget]:
    return (
        budget for budget in policy.budgets_for(cluster, eviction.pod if eviction else None) if budget.windows
    )


def shut(fleet: Fleet, gate: Hashable, now: datetime) -> Blocker | None:
    """Why nothing passes the gate now. A gate that time will open is put on the agenda."""
    blocker, opens = None, None
    match gate:
        case Access(cluster, requester):
            blocker = rules.paused(fleet.pauses, cluster, requester) or _unreachable(fleet, cluster)
        case Budget():
            blocker = gate.closed_window(now)
            opens = blocker and blocker.until
        case Counter(kind="rate"):
            if opens := fleet.agenda.slots.next_start(gate, now):
                blocker = at_limit(gate)
        case Counter() if fleet.agenda.slots.is_full(gate):
            blocker = at_limit(gate)
    if opens:
        fleet.agenda.gate_timers.set(gate, opens)
    return blocker


def at_limit(counter: Counter) -> Blocker:
    """What those are told whom this counter stops."""
    if counter.kind == "ordinary":
        return Blocker("CriticalLast", counter.owner, "a critical pod goes after the node's other pods")
    scope = f" for {counter.scope}" if counter.scope else ""
    limit, helps = f"at its limit of {counter.limit}", counter.limit > 0
    if counter.kind == "rate":
        return Blocker("Rate", counter.owner, f"{limit} evictions in {counter.seconds:g} s{scope}", helps)
    if counter.kind == "nodes":
        return Blocker("NodeLimit", counter.owner, f"{limit} nodes out of service{scope}", helps)
    return Blocker("Budget", counter.owner, f"{limit} evictions in flight{scope}", helps)


def _unreachable(fleet: Fleet, name: str) -> Blocker | None:
    cluster = fleet.clusters.get(name)
    if name not in fleet.policy.clusters:
        return Blocker(
            "ClusterUnreachable", f"cluster {name}", "not in the configuration", waiting_helps=False
        )
    if cluster is None or cluster.state != "Reachable":
        return Blocker(
            "ClusterUnreachable", f"cluster {name}", "its reconciler cannot be heard or cannot reach it"
        )
    return None
