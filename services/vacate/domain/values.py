"""The immutable values that messages, events and state share.

They are stored as JSON without their defaults, so a new field with a default leaves stored data as it is.
"""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from vacate.sharing import share, shared_labels

# Bounded, because these become keys in Postgres.
Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
Name = Annotated[str, Meta(max_length=317)]
Time = Annotated[datetime, Meta(tz=True)]

IntentKind = Literal["Eviction", "Withdrawn", "Deleted", "Released"]
State = Literal["Waiting", "Active", "Evicted", "Canceled", "Failed"]
NodeState = Literal["Waiting", "Draining", "Empty", "SafeToPowerOff", "Released", "Gone"]
TurnState = Literal["Inactive", "Active", "Completed", "Interrupted", "Canceled"]
ClusterState = Literal["Reachable", "Unreachable", "Away"]
Override = Literal["OptOut", "Unmanaged", "LocalStorage", "Unconfirmed", "NoReplacement"]
RemovedBy = Literal["vacate", "other", "unknown"]
Channel = Literal["kafka", "object"]
# What gets a pod past a cordon: to any node, or to the one that it was made for.
CordonPass = Literal["toleration", "nodeName"]


class Value(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    pass


class Blocker(Value, frozen=True):
    """Why something waits. `detail` holds no running counts, so that it changes only with the reason."""

    kind: Name
    object: str = ""
    detail: str = ""
    waiting_helps: bool = True
    until: Time | None = None

    def __post_init__(self) -> None:
        share(self, "kind", "detail")


class PodTarget(Value, frozen=True):
    namespace: Name
    name: Name
    uid: Name | None = None

    def __post_init__(self) -> None:
        share(self, "namespace", "uid")


class PodsTarget(Value, frozen=True):
    """Selectors here and elsewhere are in kubectl's `-l` syntax; an empty one matches everything."""

    namespace: str | None = None
    selector: str = ""
    owner: str | None = None
    runtime_class_name: str | None = None


class NodesTarget(Value, frozen=True):
    names: tuple[str, ...] = ()
    selector: str = ""
    pod_selector: str = ""
    max_nodes: int | None = None


class Target(Value, frozen=True):
    pod: PodTarget | None = None
    pods: PodsTarget | None = None
    nodes: NodesTarget | None = None


class Terms(Value, frozen=True):
    """What a requester may change about a request that stands."""

    reason: str = ""
    override: tuple[Override, ...] = ()
    grace_period_seconds: int | None = None
    expires_at: Time | None = None
    deadline: Time | None = None
    remove_finished: bool = False


class ObjectRef(Value, frozen=True):
    """The EvictionRequest object that a request was made as."""

    namespace: Name
    name: Name
    uid: Name
    generation: int


class Responder(Value, frozen=True):
    name: Name
    priority: Annotated[int, Meta(ge=0, le=100_000)]


class Pod(Value, frozen=True):
    """What the rules need to know of a pod. `holds` are its protections, before any override."""

    namespace: Name
    name: Name
    uid: Name
    node: Name = ""
    zone: Name = ""
    workload: str = ""
    labels: dict[str, str] = {}
    grace_period_seconds: Annotated[int, Meta(ge=0, le=2**31)] = 30
    responders: tuple[Responder, ...] = ()
    holds: tuple[Blocker, ...] = ()
    critical: bool = False
    finished: bool = False
    pinned: Literal["DaemonSet", "mirror"] | None = None
    # Only of a pod that something may replace.
    cordon_pass: CordonPass | None = None

    def __post_init__(self) -> None:
        share(self, "namespace", "node", "zone", "workload")
        force_setattr(self, "labels", shared_labels(self.labels))


class Pause(Value, frozen=True):
    scope: Literal["fleet", "cluster", "requester"]
    name: str
    by: str
    reason: str


def pause_key(scope: str, name: str = "") -> str:
    return f"{scope} {name}".strip()
