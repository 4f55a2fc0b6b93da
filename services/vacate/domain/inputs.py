"""The messages that the fleet decides on."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from vacate.domain.policy import Policy
from vacate.domain.values import (
    Blocker,
    Channel,
    Id,
    IntentKind,
    Name,
    NodeState,
    ObjectRef,
    Override,
    Pause,
    Pod,
    PodTarget,
    RemovedBy,
    Target,
    Terms,
    Time,
    Value,
)


class Intent(Value, frozen=True):
    cluster: str
    requester: str
    name: str
    intent: IntentKind
    origin: str
    source: str
    time: datetime
    target: Target | None = None
    terms: Terms = Terms()
    nodes: tuple[str, ...] = ()
    partition: int = 0
    object: ObjectRef | None = None
    # vacate.intents may withdraw a request of any origin.
    may_withdraw_any: bool = False


class Progress(Value, frozen=True):
    eviction: Id
    responder: Name
    completed: bool
    message: str | None = None
    expected_completion_time: Time | None = None
    channel: Channel = "kafka"
    mark: str = ""


class Observation(Value, frozen=True, tag=True):
    """Something that a reconciler saw. It may come twice or late, so each says which state it is about."""


class AboutRequest(Observation, frozen=True):
    request: Id
    attempt: int


class PodsFound(AboutRequest, frozen=True):
    """One chunk of a target's pods; for a drain, of the pods on `node`."""

    pods: tuple[Pod, ...]
    last: bool
    node: Name | None = None
    cordoned_at: Time | None = None


class FoundNode(Value, frozen=True):
    name: Name
    uid: Name
    zone: Name = ""


class NodesFound(AboutRequest, frozen=True):
    nodes: tuple[FoundNode, ...]
    last: bool


class TargetAwaited(AboutRequest, frozen=True):
    blocker: Blocker


class TargetInvalid(AboutRequest, frozen=True):
    message: str


class NodeSeen(AboutRequest, frozen=True):
    node: Name
    state: NodeState
    blocker: Blocker | None = None


class NodeBack(AboutRequest, frozen=True):
    """A released node is Ready, and no longer cordoned for this request."""

    node: Name


class ObjectSeen(Observation, frozen=True):
    object: ObjectRef
    requester: Name
    intent: Literal["Eviction", "Withdrawn", "Deleted"]
    pod: PodTarget | None = None


class AboutEviction(Observation, frozen=True):
    eviction: Id


class PodSeen(AboutEviction, frozen=True):
    pod: Pod


class ResponderSeen(AboutEviction, frozen=True):
    progress: Progress


class Refused(AboutEviction, frozen=True):
    """The evictor cannot go on. Unless it keeps the slots, it makes no call until a later round."""

    round: int
    blocker: Blocker
    keeps_slots: bool = False


class Cleared(AboutEviction, frozen=True):
    round: int


class Called(AboutEviction, frozen=True):
    at: Time
    grace_period_seconds: int | None = None
    overrides: tuple[Override, ...] = ()
    deadline: Time | None = None


class Stopped(AboutEviction, frozen=True):
    """No call of this round took effect, and none will."""

    round: int


class Terminating(AboutEviction, frozen=True):
    blocker: Blocker


class Gone(AboutEviction, frozen=True):
    reason: Literal["PodDeleted", "PodTerminal"]
    removed_by: RemovedBy


class Replaced(AboutEviction, frozen=True):
    pod: Name
    node: Name
    ready_at: Time


AnyObservation = (
    PodsFound
    | NodesFound
    | TargetAwaited
    | TargetInvalid
    | NodeSeen
    | NodeBack
    | ObjectSeen
    | PodSeen
    | ResponderSeen
    | Refused
    | Cleared
    | Called
    | Stopped
    | Terminating
    | Gone
    | Replaced
)


class Report(Value, frozen=True):
    """A reconciler's observations, in order. An empty one is its heartbeat."""

    cluster: Annotated[str, Meta(max_length=63)]
    epoch: Time
    at: Time
    observations: tuple[AnyObservation, ...] = ()
    # Why the cluster cannot be reached, if it cannot.
    error: str = ""
    # The evictions whose objects do not show their turn, so a responder in the cluster cannot know of it.
    unshown: tuple[Id, ...] = ()
    # There are too many of those to list.
    mute: bool = False


class Tick(Value, frozen=True):
    """Time passing. `reaching` is false while assignments are not getting out."""

    caught_up_at: datetime
    reaching: bool = True


class Configure(Value, frozen=True):
    policy: Policy


class Control(Value, frozen=True):
    pause: Pause
    paused: bool
    at: datetime


Message = Intent | Progress | Report | Tick | Configure | Control
