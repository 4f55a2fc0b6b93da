"""How requests, evictions and nodes are selected, and turned into records."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, get_args

from msgspec import json

from vacate.domain.events import ClaimWithdrawn
from vacate.domain.model import DrainedNode, Eviction, Request
from vacate.domain.values import Blocker, NodeState, State
from vacate.store.queries import waits
from vacate.store.queries.filters import Section
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import ClaimRecord, EvictionRecord, NodeRecord, RequestRecord, Wait


class Source(NamedTuple):
    table: str
    # The kind of an open row's own wait. Lists, filters and summaries all go by it.
    kind: str
    # When that wait began, as nearly as the row alone tells.
    since: str
    select: str
    # The open rows come first.
    sections: tuple[Section, Section]
    states: tuple[str, ...]
    filters: dict[str, str]

    @property
    def open(self) -> str:
        return self.sections[0].condition


_OPEN_THEN_LATEST = (
    Section("t.finished_at IS NULL", {"t.finished_at": "", "t.created_at": "timestamptz", "t.id": "uuid"}),
    Section(
        "t.finished_at IS NOT NULL",
        {"t.finished_at": "timestamptz", "t.created_at": "timestamptz", "t.id": "uuid"},
    ),
)
_LAST_CHANGE = "(SELECT time FROM vacate.events WHERE position = t.position)"

_EVICTION_KIND = """CASE
    WHEN t.state = 'Active' AND t.called_at IS NULL AND t.claims @> jsonb '[{"wanted": false}]'
        AND NOT t.claims @? '$[*] ? (!exists(@.wanted))' THEN 'Withdrawing'
    WHEN t.blocker IS NOT NULL THEN t.blocker ->> 'kind'
    WHEN t.admitted_at IS NULL THEN 'Queued' ELSE 'Calling' END"""
EVICTIONS = Source(
    "vacate.evictions",
    _EVICTION_KIND,
    "t.blocked_since",
    f"""row_to_json(t)::text AS entity, {_EVICTION_KIND} AS kind,
        CASE WHEN t.finished_at IS NOT NULL THEN NULL WHEN {_EVICTION_KIND} = 'Withdrawing'
        THEN (SELECT max(time) FROM vacate.events WHERE eviction_id = t.id AND type = '{ClaimWithdrawn.type}')
        ELSE coalesce(t.blocked_since, {_LAST_CHANGE}) END AS since""",
    _OPEN_THEN_LATEST,
    get_args(State),
    {
        "cluster": "t.cluster = {0}",
        "namespace": "t.pod ->> 'namespace' = {0}",
        "pod": "t.pod ->> 'name' = {0}",
        "node": "t.pod ->> 'node' = {0}",
        "requester": "t.claims @> jsonb_build_array(jsonb_build_object('requester', {0}::text))",
        "request": "t.id IN (SELECT eviction_id FROM vacate.request_evictions WHERE request_id = ANY ({0}))",
    },
)

_NODE_KIND = """CASE
    WHEN t.blocker IS NOT NULL THEN t.blocker ->> 'kind'
    WHEN t.state = 'Waiting' THEN 'Queued'
    WHEN t.state = 'Released' THEN 'Uncordoning'
    WHEN t.state = 'SafeToPowerOff' THEN 'Unreleased'
    WHEN t.listed THEN 'Emptying' ELSE 'Cordoning' END"""
NODES = Source(
    "vacate.nodes",
    _NODE_KIND,
    "t.blocked_since",
    f"""row_to_json(t)::text AS entity, {_NODE_KIND} AS kind,
        coalesce(t.blocked_since, {_LAST_CHANGE}) AS since,
        (SELECT ARRAY[requester, name, coalesce(terms ->> 'reason', '')]
         FROM vacate.requests WHERE id = t.request_id) AS holder""",
    (
        Section("(t.out OR t.state = 'Waiting')", {"t.node": "text", "t.request_id": "uuid"}, False),
        Section("NOT (t.out OR t.state = 'Waiting')", {"t.position": "bigint"}),
    ),
    get_args(NodeState),
    {
        "cluster": "t.cluster = {0}",
        "node": "t.node = {0}",
        "requester": "EXISTS (SELECT FROM vacate.requests r WHERE r.id = t.request_id AND requester = {0})",
        "request": "t.request_id = ANY ({0})",
    },
)

_REQUEST_KIND = "CASE WHEN NOT t.resolved THEN coalesce(t.blocker ->> 'kind', 'Resolving') END"
REQUESTS = Source(
    "vacate.requests",
    _REQUEST_KIND,
    "t.asked_at",
    f"""row_to_json(t)::text AS entity, {_REQUEST_KIND} AS kind, t.asked_at AS since,
        CASE WHEN t.target ? 'nodes' THEN (
            SELECT json_object_agg(state, nodes)::text FROM (
                SELECT state, count(*) AS nodes FROM vacate.nodes n
                WHERE n.request_id = t.id AND n.attempt = t.attempt GROUP BY state) states) END AS nodes""",
    _OPEN_THEN_LATEST,
    get_args(State),
    {"cluster": "t.cluster = {0}", "requester": "t.requester = {0}", "request": "t.id = ANY ({0})"},
)


def _own_wait(reading: Reading, entity: Request | Eviction | DrainedNode, row: Any) -> Wait:
    since: datetime = row.since
    if entity.blocker and entity.blocker.kind == row.kind:
        return waits.current(reading, entity.blocker, since, entity.cluster)
    return waits.worded(Blocker(row.kind, waiting_helps=row.kind != "Unreleased"), since, entity.cluster)


def read_eviction(row: Any) -> Eviction:
    return json.decode(row.entity, type=Eviction)


def eviction_record(reading: Reading, row: Any) -> EvictionRecord:
    eviction = read_eviction(row)
    pod, wait = eviction.pod, None
    turns = [waits.turn_record(reading, eviction, turn) for turn in eviction.turns]
    if eviction.finished_at is None:
        wait = _own_wait(reading, eviction, row)
        if wait.kind == "Responder":
            wait.turn = next((turn for turn in turns if turn.state == "Active"), None)
            wait.detail = wait.turn.message if wait.turn else ""
    claims = [ClaimRecord(c.request, c.requester, c.terms.reason, c.wanted) for c in eviction.claims]
    return EvictionRecord(
        *(eviction.id, eviction.cluster, pod.namespace, pod.name, pod.uid, pod.node, pod.workload),
        *(eviction.state, eviction.reason, eviction.message, claims, turns),
        *(eviction.created_at, eviction.called_at, eviction.finished_at, eviction.removed_by, wait),
    )


def node_record(reading: Reading, row: Any) -> NodeRecord:
    node = json.decode(row.entity, type=DrainedNode)
    is_open = node.out or node.state == "Waiting"
    requester, name, reason = row.holder
    return NodeRecord(
        *(node.cluster, node.node, node.zone, node.state, node.out, node.request_id, requester, name, reason),
        *(node.cordoned_at, node.released_at),
        wait=_own_wait(reading, node, row) if is_open else None,
    )


def request_record(reading: Reading, row: Any) -> RequestRecord:
    request = json.decode(row.entity, type=Request)
    terms, waiting = request.terms, request.finished_at is None and row.kind
    return RequestRecord(
        *(request.id, request.cluster, request.requester, request.name, request.origin, request.intent),
        *(request.target, terms.reason, terms.override, terms.deadline, terms.expires_at),
        *(request.state, request.outcome, request.message, request.pods, request.evicted),
        *(json.decode(row.nodes) if row.nodes else {}, request.created_at, request.finished_at),
        wait=_own_wait(reading, request, row) if waiting else None,
    )


def wanted_by(record: RequestRecord | EvictionRecord | NodeRecord) -> Sequence[str]:
    if isinstance(record, EvictionRecord):
        return [claim.requester for claim in record.claims if claim.wanted]
    return [record.requester]
