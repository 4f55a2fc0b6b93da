"""Everything that the log can hold. Stored logs must fold for good: add fields with defaults, change none."""

from datetime import datetime
from typing import ClassVar

from vacate.domain.policy import Policy
from vacate.domain.values import (
    Blocker,
    Channel,
    ClusterState,
    IntentKind,
    NodeState,
    ObjectRef,
    Override,
    Pause,
    Pod,
    RemovedBy,
    Responder,
    State,
    Target,
    Terms,
    TurnState,
    Value,
)


class Event(Value, frozen=True):
    type: ClassVar[str]


class RequestEvent(Event, frozen=True):
    request: str


class Answer(RequestEvent, frozen=True):
    """An event that requesters read. It names the request as they do."""

    cluster: str
    requester: str
    name: str
    attempt: int


class RequestAccepted(Answer, frozen=True):
    """An intent of any kind was accepted."""

    type = "dev.vacate.request.accepted.v1"
    intent: IntentKind
    origin: str
    source: str
    target: Target | None = None
    terms: Terms | None = None
    intent_time: datetime | None = None
    nodes: tuple[str, ...] = ()
    object: ObjectRef | None = None
    partition: str | None = None
    # When a standing drain is sent again: its nodes that are Empty or SafeToPowerOff, and their states.
    emptied: tuple[tuple[str, NodeState], ...] = ()


class RequestFinished(Answer, frozen=True):
    """The request's outcome."""

    type = "dev.vacate.request.finished.v1"
    state: State
    reason: str
    message: str
    pods: int
    evicted: int


class NodeChanged(Answer, frozen=True):
    """A node of a drain reached a new state."""

    type = "dev.vacate.node.v1"
    node: str
    state: NodeState
    out: bool
    uid: str = ""
    zone: str = ""


class Rejected(Event, frozen=True):
    """A message was refused, and had no effect."""

    type = "dev.vacate.rejected.v1"
    error: str
    topic: str = ""
    partition: int | None = None
    offset: int | None = None
    cluster: str | None = None
    requester: str | None = None
    name: str | None = None
    eviction: str | None = None
    responder: str | None = None


class RequestExpired(RequestEvent, frozen=True):
    type = "dev.vacate.request.expired.v1"


class RequestRevoked(RequestEvent, frozen=True):
    """The configuration no longer allows it, which withdraws it."""

    type = "dev.vacate.request.revoked.v1"
    cause: str


class RequestBlocked(RequestEvent, frozen=True):
    type = "dev.vacate.request.blocked.v1"
    blocker: Blocker


class RequestResolved(RequestEvent, frozen=True):
    type = "dev.vacate.request.resolved.v1"


class DeadlineMissed(RequestEvent, frozen=True):
    type = "dev.vacate.request.deadline-missed.v1"
    pods_left: int


class NodeEvent(RequestEvent, frozen=True):
    node: str


class NodeBlocked(NodeEvent, frozen=True):
    type = "dev.vacate.node.blocked.v1"
    blocker: Blocker | None


class NodeCordoned(NodeEvent, frozen=True):
    """The node is unschedulable, and the pods on it have been listed."""

    type = "dev.vacate.node.cordoned.v1"
    at: datetime


class PodArrived(NodeEvent, frozen=True):
    type = "dev.vacate.node.pod-arrived.v1"
    workload: str


class NodeReturned(NodeEvent, frozen=True):
    type = "dev.vacate.node.returned.v1"


class EvictionEvent(Event, frozen=True):
    eviction: str


class EvictionOpened(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.opened.v1"
    request: str
    cluster: str
    pod: Pod


class EvictionJoined(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.joined.v1"
    request: str


class ClaimWithdrawn(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.withdrawn.v1"
    request: str
    awaits_evictor: bool


class PodChanged(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.pod-changed.v1"
    pod: Pod


class EvictionBlocked(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.blocked.v1"
    blocker: Blocker | None


class EvictionAdmitted(EvictionEvent, frozen=True):
    """`responders` is given the first time only."""

    type = "dev.vacate.eviction.admitted.v1"
    requester: str
    metered: bool = False
    responders: tuple[Responder, ...] = ()
    overrides: tuple[Override, ...] = ()
    deadline: datetime | None = None


class TurnStarted(EvictionEvent, frozen=True):
    type = "dev.vacate.turn.started.v1"
    responder: str


class TurnAssigned(TurnStarted, frozen=True):
    """A turn of a responder other than the evictor, with all that the responder needs to take it."""

    type = "dev.vacate.turn.assigned.v1"
    cluster: str
    namespace: str
    pod: str
    pod_uid: str
    node: str
    workload: str
    heartbeat_deadline_seconds: float
    ends_at: datetime | None = None


class TurnProgressed(EvictionEvent, frozen=True):
    type = "dev.vacate.turn.progressed.v1"
    responder: str
    channel: Channel
    message: str | None = None
    expected_completion_time: datetime | None = None
    mark: str = ""


class TurnEnded(EvictionEvent, frozen=True):
    type = "dev.vacate.turn.ended.v1"
    responder: str
    state: TurnState
    message: str | None = None


class EvictionRefused(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.refused.v1"
    blocker: Blocker
    slots_returned: bool = False


class EvictionCleared(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.cleared.v1"


class EvictionCalled(EvictionEvent, frozen=True):
    """The API server accepted the call."""

    type = "dev.vacate.eviction.called.v1"
    at: datetime
    grace_period_seconds: int | None = None
    overrides: tuple[Override, ...] = ()
    deadline: datetime | None = None


class PodTerminating(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.terminating.v1"
    blocker: Blocker


class EvictionFinished(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.finished.v1"
    state: State
    reason: str
    message: str = ""
    removed_by: RemovedBy | None = None
    overrides: tuple[Override, ...] = ()


class PodReplaced(EvictionEvent, frozen=True):
    type = "dev.vacate.eviction.replaced.v1"
    pod: str
    node: str
    ready_at: datetime


class Configured(Event, frozen=True):
    type = "dev.vacate.configured.v1"
    policy: Policy


class Paused(Event, frozen=True):
    type = "dev.vacate.paused.v1"
    pause: Pause
    at: datetime


class Resumed(Event, frozen=True):
    type = "dev.vacate.resumed.v1"
    pause: Pause
    at: datetime


class ClusterChanged(Event, frozen=True):
    type = "dev.vacate.cluster.v1"
    cluster: str
    state: ClusterState
    epoch: datetime
    error: str = ""


EVENT_TYPES: dict[str, type[Event]] = {
    kind.type: kind
    for kind in list(globals().values())
    if isinstance(kind, type) and issubclass(kind, Event) and "type" in vars(kind)
}
