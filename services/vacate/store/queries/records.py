"""What the queries return. `-o json` and the web API give these as they are."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from vacate.domain.values import NodeState, Override, RemovedBy, State, Target, TurnState

T = TypeVar("T")


class Record(Struct, rename="camel", kw_only=True):
    pass


class Page(Record, Generic[T]):
    """Pass `next` as `after` for the following page."""

    now: datetime
    items: list[T]
    next: str | None = None


class TurnRecord(Record):
    """An active turn is interrupted at `deadline`. Heartbeats move that, up to a request's deadline."""

    responder: str
    priority: int
    state: TurnState
    message: str
    started_at: datetime | None
    heartbeat_at: datetime | None
    finished_at: datetime | None
    expected_completion_time: datetime | None
    deadline: datetime | None


class Wait(Record):
    """Why something waits. In a summary it stands for `count` of `unit`, and `example` names one of them."""

    kind: str
    object: str
    detail: str
    since: datetime | None
    until: datetime | None
    waiting_helps: bool
    meaning: str
    fix: str
    cluster: str | None = None
    turn: TurnRecord | None = None
    count: int = 0
    unit: Literal["pod", "node", "request"] | None = None
    example: str | None = None


class RequestRecord(Record):
    """`nodes` counts a drain's nodes by state. `wait` is the most pressing among a sample of its parts."""

    id: str
    cluster: str
    requester: str
    name: str
    origin: str
    intent: str
    target: Target | None
    reason: str
    override: tuple[Override, ...]
    deadline: datetime | None
    expires_at: datetime | None
    state: State
    outcome: str | None
    message: str | None
    pods: int
    evicted: int
    nodes: dict[str, int]
    created_at: datetime
    finished_at: datetime | None
    wait: Wait | None


class ClaimRecord(Record):
    request_id: str
    requester: str
    reason: str
    wanted: bool


class EvictionRecord(Record):
    id: str
    cluster: str
    namespace: str
    pod: str
    pod_uid: str
    node: str
    workload: str
    state: State
    reason: str
    message: str | None
    claims: list[ClaimRecord]
    turns: list[TurnRecord]
    created_at: datetime
    called_at: datetime | None
    finished_at: datetime | None
    removed_by: RemovedBy | None
    wait: Wait | None


class NodeRecord(Record):
    """A node's part in one drain."""

    cluster: str
    node: str
    zone: str
    state: NodeState
    out_of_service: bool
    request_id: str
    requester: str
    request: str
    reason: str
    cordoned_at: datetime | None
    released_at: datetime | None
    wait: Wait | None


class RejectionRecord(Record):
    """`payload` is the start of the message; audit.rejections has its first MiB."""

    position: int
    time: datetime
    topic: str | None
    partition: int | None
    offset: int | None
    error: str
    payload: str


class ClusterRecord(Record):
    """`reconciler` is the host and process that holds it."""

    name: str
    state: Literal["Reachable", "Unreachable", "Away", "NoReconciler", "Unknown"]
    since: datetime | None
    error: str
    mode: str | None
    labels: dict[str, str]
    reconciler: str | None
    paused: bool
    open_evictions: int
    nodes_out: int


class PauseRecord(Record):
    scope: str
    name: str
    by: str
    reason: str
    since: datetime


class BudgetRecord(Record):
    """One limit of a budget, for one `scope` of what it is counted per. A window has no `used` or `limit`."""

    budget: str
    kind: Literal["evictions", "nodes", "rate", "window"]
    scope: str
    used: int | None
    limit: int | None
    full: bool
    seconds: float | None = None
    opens_at: datetime | None = None


class ProjectorRecord(Record):
    state: Literal["Running", "Behind", "Stopped"]
    holder: str | None
    caught_up_at: datetime | None
    position: int


class Overview(Record):
    """`finished_per_minute` counts the evictions that ended in each of the last 60 minutes, oldest first."""

    now: datetime
    projector: ProjectorRecord
    clusters: list[ClusterRecord]
    pauses: list[PauseRecord]
    waits: list[Wait]
    drains: Page[RequestRecord]
    budgets: Page[BudgetRecord]
    cordons: Page[NodeRecord]
    finished_per_minute: list[int]
    recent_rejections: int


class Explanation(Record):
    """`waits` covers the whole subject; the other lists hold its latest few parts."""

    now: datetime
    subject: str
    waits: list[Wait]
    requests: list[RequestRecord]
    nodes: list[NodeRecord]
    evictions: list[EvictionRecord]


class Moment(Record):
    """An event of the log, in words."""

    position: int
    time: datetime
    type: str
    about: str
    text: str
    request_id: str | None
    eviction_id: str | None
    cause_source: str
    cause_id: str
    data: dict[str, Any]


class History(Record):
    """The latest events, oldest first. Pass `earlier` as `before` for those before them."""

    subject: str
    items: list[Moment]
    earlier: int | None
