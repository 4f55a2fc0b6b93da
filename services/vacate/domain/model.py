"""The fleet's entities. Each is one row of its table, field for column, and only `evolve` changes them."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from vacate.domain.values import (
    Blocker,
    Channel,
    ClusterState,
    IntentKind,
    NodeState,
    ObjectRef,
    Pod,
    RemovedBy,
    State,
    Target,
    Terms,
    TurnState,
)
from vacate.sharing import share

EVICTOR = "imperative-eviction.k8s.io/evictor"
OBJECT_ORIGIN = "EvictionRequest"

RequestKey = tuple[str, str, str]


class Request(Struct, gc=False):
    id: str
    cluster: str
    requester: str
    name: str
    origin: str
    source: str
    intent: IntentKind
    created_at: datetime
    created_position: int
    # When the terms were last read. They count once everything sent before then has been read too.
    asked_at: datetime
    # Goes up each time a withdrawn request is made again; 0 for a withdrawal of an unknown request.
    attempt: int = 0
    target: Target | None = None
    terms: Terms = Terms()
    # Only what was created before this can match the target.
    intent_time: datetime | None = None
    object: ObjectRef | None = None
    withdrawn_on: str | None = None
    bound_uid: str | None = None
    resolved: bool = False
    state: State = "Waiting"
    outcome: str | None = None
    message: str | None = None
    blocker: Blocker | None = None
    pods: int = 0
    evicted: int = 0
    # The pods that no eviction of this attempt will take, by UID, each with the reason.
    failed: dict[str, str] = {}
    deadline_missed: bool = False
    finished_at: datetime | None = None
    position: int = 0

    def __post_init__(self) -> None:
        share(
            self, "cluster", "requester", "origin", "source", "created_at", "asked_at", "terms", "bound_uid"
        )

    @property
    def key(self) -> RequestKey:
        return self.cluster, self.requester, self.name

    @property
    def wanted(self) -> bool:
        return self.intent == "Eviction" and self.finished_at is None

    def stands(self, nodes: Iterable["DrainedNode"]) -> bool:
        """Whether a withdrawal would change anything. A finished drain still holds its cordons."""
        return self.wanted or (self.intent == "Eviction" and any(node.held for node in nodes))


class Claim(Struct, omit_defaults=True, rename="camel", gc=False):
    """A request's part in an eviction.

    A withdrawn claim stays `attached` while a call may have been sent for it: its request then ends as the
    eviction does.
    """

    request: str
    requester: str
    attempt: int
    asked_at: datetime
    terms: Terms
    kind: str = "pod"
    object: ObjectRef | None = None
    wanted: bool = True
    attached: bool = True

    def __post_init__(self) -> None:
        share(self, "request", "requester", "asked_at", "terms", "kind")


class Turn(Struct, omit_defaults=True, rename="camel", gc=False):
    responder: str
    priority: int
    state: TurnState = "Inactive"
    started_at: datetime | None = None
    heartbeat_at: datetime | None = None
    finished_at: datetime | None = None
    expected_completion_time: datetime | None = None
    heartbeat_deadline_seconds: float = 0
    message: str = ""
    channel: Channel | None = None
    # The responder's entry in the Eviction object as last reported, so that it is reported once.
    mark: str = ""

    def __post_init__(self) -> None:
        share(self, "responder")


class Replacement(Struct, omit_defaults=True, rename="camel", gc=False):
    pod: str
    node: str
    ready_at: datetime


class Eviction(Struct, gc=False):
    id: str
    cluster: str
    pod: Pod
    created_at: datetime
    claims: list[Claim]
    state: State = "Waiting"
    reason: str = "AwaitingEviction"
    message: str | None = None
    blocker: Blocker | None = None
    blocked_since: datetime | None = None
    # The blocker is the evictor's, and only the evictor can clear it.
    refused: bool = False
    # The pod is terminating.
    leaving: bool = False
    # Set while it holds its slots, which are charged to `admitted_for`.
    admitted_at: datetime | None = None
    admitted_for: str | None = None
    # Whether any budget counts it. If none does, a refusal has no slots to return.
    metered: bool = False
    # Goes up with each admission and each return from a withdrawal; it dates the evictor's reports.
    round: int = 0
    turns: list[Turn] = []
    called_at: datetime | None = None
    finished_at: datetime | None = None
    removed_by: RemovedBy | None = None
    replacement: Replacement | None = None
    position: int = 0

    def __post_init__(self) -> None:
        share(
            self, "cluster", "created_at", "reason", "blocker", "blocked_since", "admitted_at", "admitted_for"
        )

    @property
    def wanted(self) -> bool:
        return any(claim.wanted for claim in self.claims)

    @property
    def active_turn(self) -> Turn | None:
        return next((turn for turn in self.turns if turn.state == "Active"), None)

    @property
    def at_evictor(self) -> bool:
        return bool(self.turns) and self.turns[-1].state == "Active"

    @property
    def holds_slots(self) -> bool:
        return self.metered and self.admitted_at is not None

    def claim_of(self, request: str) -> Claim | None:
        return next((claim for claim in self.claims if claim.request == request), None)

    def turn_of(self, responder: str) -> Turn | None:
        return next((turn for turn in self.turns if turn.responder == responder), None)

    def live_claims(self, caught_up_at: datetime, now: datetime) -> list[Claim]:
        """The claims that may be acted on: no withdrawal can be unread behind them."""
        return [
            claim
            for claim in self.claims
            if claim.wanted
            and claim.asked_at <= caught_up_at
            and (claim.terms.expires_at is None or now < claim.terms.expires_at)
        ]


class DrainedNode(Struct, gc=False):
    request_id: str
    node: str
    cluster: str
    attempt: int
    uid: str
    zone: str
    state: NodeState = "Waiting"
    # Counts against `maxNodes`: from its turn until it is released and Ready.
    out: bool = False
    # The pods that were on it at the cordon have all been reported.
    listed: bool = False
    emptied: bool = False
    # Pods that came after the cordon, counted by workload.
    arrivals: dict[str, int] = {}
    blocker: Blocker | None = None
    blocked_since: datetime | None = None
    cordoned_at: datetime | None = None
    released_at: datetime | None = None
    position: int = 0

    @property
    def held(self) -> bool:
        return self.state in ("Draining", "Empty", "SafeToPowerOff")

    @property
    def busy(self) -> bool:
        """Whether its request still has work to do on it."""
        stuck = self.blocker is not None and self.blocker.kind == "PodRemains"
        return self.state == "Waiting" or (self.state == "Draining" and not stuck)


class Cluster(Struct, gc=False):
    name: str
    state: ClusterState
    since: datetime
    # When its reconciler took the lease. Reports from an earlier one are ignored.
    epoch: datetime
    error: str = ""
    position: int = 0


Entity = Request | Eviction | DrainedNode | Cluster
