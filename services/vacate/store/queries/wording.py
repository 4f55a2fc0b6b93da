"""Events and records in words, the same in a terminal and on a page. Users' text is in them as it came."""

from datetime import datetime

from vacate.domain import events as ev
from vacate.domain.model import EVICTOR
from vacate.domain.values import Blocker, Override, Target
from vacate.store.queries.records import BudgetRecord, EvictionRecord, RequestRecord, TurnRecord, Wait
from vacate.text import counted, listed, relative, stamp

_NODE_STATES = {
    "Waiting": "found, and waiting for its turn",
    "Draining": "draining",
    "Empty": "empty",
    "SafeToPowerOff": "safe to power off",
    "Released": "released",
    "Gone": "gone from the cluster",
}
_REMOVED_BY = {"vacate": "by vacate", "other": "by someone else", "unknown": "perhaps by vacate"}


def _joined(separator: str, *parts: object) -> str:
    return separator.join(str(part) for part in parts if part)


def target(asked: Target | None) -> str:
    if asked and asked.pod:
        return f"pod {asked.pod.namespace}/{asked.pod.name}"
    if asked and (pods := asked.pods):
        runtime = pods.runtime_class_name and f"of RuntimeClass {pods.runtime_class_name}"
        owner, namespace = pods.owner and f"of {pods.owner}", pods.namespace and f"in {pods.namespace}"
        return _joined(" ", "pods", pods.selector, owner, runtime, namespace)
    if asked and (nodes := asked.nodes):
        names = listed(nodes.names, 3)
        chosen = f"node{'' if len(nodes.names) == 1 else 's'} {names or nodes.selector or '(all)'}"
        limit = nodes.max_nodes and f"{nodes.max_nodes} at a time"
        return _joined(", ", chosen, nodes.pod_selector and f"pods {nodes.pod_selector}", limit)
    return "nothing"


def cause(wait: Wait | Blocker) -> str:
    return _joined(": ", wait.object, wait.detail)


def blocker(wait: Wait | Blocker) -> str:
    # As in "DisruptionBudget: PodDisruptionBudget shop/cart: it allows no disruption now".
    return _joined(": ", wait.kind, cause(wait))


def affected(wait: Wait) -> str:
    if wait.unit is None:
        return ""
    one = wait.count == 1
    return (
        f"{wait.unit} {wait.example}" if one else f"{counted(wait.count, wait.unit)}, such as {wait.example}"
    )


def turn(active: TurnRecord, now: datetime) -> str:
    heard = f"last heard {relative(active.heartbeat_at, now)}" if active.heartbeat_at else "not heard yet"
    estimate, deadline = active.expected_completion_time, active.deadline
    return _joined(
        "; ",
        heard,
        estimate and f"expects to finish {relative(estimate, now)}",
        deadline and f"its deadline is {relative(deadline, now)}",
    )


def progress(request: RequestRecord) -> str:
    done = sum(request.nodes.get(state, 0) for state in ("SafeToPowerOff", "Released", "Gone"))
    nodes = request.nodes and f"{done:,}/{sum(request.nodes.values()):,} nodes"
    return _joined(", ", nodes, f"{request.evicted:,}/{request.pods:,} pods")


def outcome(ended: RequestRecord | EvictionRecord) -> str:
    if ended.finished_at is None:
        return ""
    if isinstance(ended, RequestRecord):
        return ended.message or ended.outcome or ""
    return ended.message or _joined(", ", ended.reason, _REMOVED_BY.get(ended.removed_by or ""))


def limit(budget: BudgetRecord) -> str:
    if budget.kind == "rate":
        return f"starts in {budget.seconds:g} s"
    return {"evictions": "evictions in flight", "nodes": "nodes out", "window": "window"}[budget.kind]


def use(budget: BudgetRecord, now: datetime) -> str:
    if budget.kind == "window":
        return f"opens {relative(budget.opens_at, now)}" if budget.opens_at else "open"
    return f"{budget.used:,}/{budget.limit:,}"


def _terms(overrides: tuple[Override, ...], deadline: datetime | None) -> str:
    return _joined(
        ", ", overrides and f"override {', '.join(overrides)}", deadline and f"deadline {stamp(deadline)}"
    )


def _accepted(event: ev.RequestAccepted) -> str:
    if event.intent == "Released":
        return f"{event.requester} released {', '.join(event.nodes)}"
    if event.intent != "Eviction":
        return f"{event.requester} {'withdrew' if event.intent == 'Withdrawn' else 'deleted'} the request"
    asked = f"{event.requester} asked for {target(event.target)}"
    if terms := event.terms:
        expiry = terms.expires_at and f"expires {stamp(terms.expires_at)}"
        return _joined(
            ": ", _joined(", ", asked, _terms(terms.override, terms.deadline), expiry), terms.reason
        )
    return asked


def _request_event(event: ev.Event) -> str | None:
    match event:
        case ev.RequestAccepted():
            return _accepted(event)
        case ev.RequestFinished():
            gone = f"{event.evicted:,} of {counted(event.pods, 'pod')} gone"
            return _joined(": ", f"finished as {event.state}, {gone}", event.message)
        case ev.RequestExpired():
            return "expired, which withdraws it"
        case ev.RequestRevoked():
            return event.cause
        case ev.RequestResolved():
            return "its whole target is known"
        case ev.DeadlineMissed():
            return f"missed its deadline with {counted(event.pods_left, 'pod')} left"
        case ev.NodeChanged():
            return _NODE_STATES[event.state]
        case ev.NodeCordoned():
            return "cordoned, and its pods listed"
        case ev.PodArrived():
            return f"a pod of {event.workload} arrived after the cordon"
        case ev.NodeReturned():
            return "back in service"
        case ev.RequestBlocked() | ev.NodeBlocked() | ev.EvictionBlocked():
            return f"waits: {blocker(event.blocker)}" if event.blocker else "no longer waits"
        case ev.Rejected():
            return f"a message was refused: {event.error}"
    return None


def event_text(event: ev.Event, request: str) -> str:
    """`request` names the request that the event is about, if any."""
    match event:
        case ev.EvictionOpened():
            return _joined(
                ", ", f"eviction opened for {request}", event.pod.node and f"on node {event.pod.node}"
            )
        case ev.EvictionJoined():
            return f"also wanted by {request}"
        case ev.ClaimWithdrawn():
            return _joined(
                "; ", f"no longer wanted by {request}", event.awaits_evictor and "a call may be out"
            )
        case ev.PodChanged():
            holds = ", ".join(hold.kind for hold in event.pod.holds) or "none"
            return f"the pod changed; its protections: {holds}"
        case ev.EvictionAdmitted():
            return _joined(", ", f"admitted for {event.requester}", _terms(event.overrides, event.deadline))
        case ev.TurnStarted():
            return f"the turn of {'the evictor' if event.responder == EVICTOR else event.responder} began"
        case ev.TurnProgressed():
            estimate = event.expected_completion_time
            reported = _joined(", ", f"{event.responder} reported", estimate and f"due {stamp(estimate)}")
            return _joined(": ", reported, event.message)
        case ev.TurnEnded():
            return _joined(": ", f"the turn of {event.responder} ended as {event.state}", event.message)
        case ev.EvictionRefused():
            return (
                f"waits{' and returns its slots' if event.slots_returned else ''}: {blocker(event.blocker)}"
            )
        case ev.EvictionCleared():
            return "no longer refused"
        case ev.EvictionCalled():
            grace = event.grace_period_seconds and f"grace period {event.grace_period_seconds} s"
            return _joined(
                ", ", "the API server accepted the call", grace, _terms(event.overrides, event.deadline)
            )
        case ev.PodTerminating():
            return _joined(": ", "terminating", cause(event.blocker))
        case ev.EvictionFinished():
            how = _joined(
                ", ", event.reason, _REMOVED_BY.get(event.removed_by or ""), _terms(event.overrides, None)
            )
            return _joined(": ", f"finished as {event.state} ({how})", event.message)
        case ev.PodReplaced():
            return f"its replacement {event.pod} is Ready on node {event.node}"
    return _request_event(event) or event.type
