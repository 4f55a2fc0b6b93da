"""The audit views. Each column is given as its name, its expression and its comment."""

from alembic import op

revision = "0002"
down_revision = "0001"

Column = tuple[str, str, str]


def _blocker(row: str) -> list[Column]:
    detail = f"nullif(concat_ws(': ', {row}.blocker ->> 'object', {row}.blocker ->> 'detail'), '')"
    helps = f"CASE WHEN {row}.blocker IS NOT NULL THEN NOT {row}.blocker ? 'waitingHelps' END"
    return [
        ("blocker", f"{row}.blocker ->> 'kind'", "The kind of thing that it waits for now, if any."),
        ("blocker_detail", detail, "The object that it waits for, and why."),
        ("waiting_helps", helps, "False if the wait will not end until someone acts."),
    ]


REQUESTS: list[Column] = [
    ("id", "r.id", "Random. It stays the same when a withdrawn request is made again."),
    ("cluster", "r.cluster", "With requester and name, identifies the request until it is deleted."),
    ("requester", "r.requester", "Who asked."),
    ("name", "r.name", "The requester's name for it; NAMESPACE/NAME for an EvictionRequest object."),
    ("origin", "r.origin", "The topic that it came from, or EvictionRequest."),
    ("source", "r.source", "The CloudEvents source of the intent that began the latest attempt."),
    ("target", "r.target", "What to evict. Null if only a withdrawal was ever read."),
    (
        "override",
        "ARRAY(SELECT jsonb_array_elements_text(r.terms -> 'override'))",
        "The protections that it may lift. The log's admitted and called events name those used.",
    ),
    ("intent", "r.intent", "The latest of Eviction, Withdrawn and Deleted."),
    ("state", "r.state", "Waiting, Active, Evicted, Canceled or Failed."),
    ("reason", "r.terms ->> 'reason'", "The requester's reason, such as a ticket."),
    ("created_at", "r.created_at", "When its first intent was read."),
    ("finished_at", "r.finished_at", "When the latest attempt ended."),
    ("attempt", "r.attempt", "1, and one more each time that it was made again after a withdrawal."),
    ("outcome", "r.outcome", "The Kubernetes condition reason that it ended with."),
    ("message", "r.message", "More about the outcome."),
    ("pods", "r.pods", "How many pods the latest attempt has found."),
    ("evicted", "r.evicted", "How many of those are gone."),
    ("expires_at", "(r.terms ->> 'expiresAt')::timestamptz", "When it withdraws itself."),
    ("deadline", "(r.terms ->> 'deadline')::timestamptz", "When its nodes go anyway."),
    ("deadline_missed", "r.deadline_missed", "Whether it was still open at its deadline."),
    *_blocker("r"),
]

EVICTIONS: list[Column] = [
    ("id", "e.id", "Random. Responders name it in their progress."),
    ("cluster", "e.cluster", "The pod's cluster."),
    ("namespace", "e.pod ->> 'namespace'", "The pod's namespace."),
    ("pod", "e.pod ->> 'name'", "The pod's name."),
    ("pod_uid", "e.pod ->> 'uid'", "The pod's UID. It has one open eviction at most."),
    ("node", "e.pod ->> 'node'", "The pod's node, if it had one."),
    ("workload", "e.pod ->> 'workload'", "The pod's top controller as KIND/NAME, if it had one."),
    ("state", "e.state", "Waiting (not yet admitted), Active, Evicted, Canceled or Failed."),
    ("reason", "e.reason", "The Kubernetes condition reason."),
    *_blocker("e"),
    ("blocked_since", "e.blocked_since", "Since when it has had this blocker."),
    ("created_at", "e.created_at", "When it was opened."),
    ("admitted_at", "e.admitted_at", "When it last took its budget slots; null once it has returned them."),
    ("called_at", "e.called_at", "When the call that the API server accepted was sent."),
    ("finished_at", "e.finished_at", "When it ended."),
    ("removed_by", "e.removed_by", "Who removed the pod: vacate, other or unknown."),
    ("message", "e.message", "Why it failed."),
    ("zone", "e.pod ->> 'zone'", "The zone of the pod's node."),
    ("replacement_pod", "e.replacement ->> 'pod'", "The workload's next new pod to become Ready."),
    ("replacement_node", "e.replacement ->> 'node'", "The replacement's node."),
    ("replacement_ready_at", "(e.replacement ->> 'readyAt')::timestamptz", "When it was seen Ready."),
    (
        "time_to_ready",
        "(e.replacement ->> 'readyAt')::timestamptz - e.called_at",
        "From the call until the replacement was Ready.",
    ),
]

_CLAIM = """(SELECT {} FROM vacate.evictions e, jsonb_array_elements(e.claims) claim
    WHERE e.id = l.eviction_id AND claim ->> 'request' = l.request_id::text)"""
LINKS: list[Column] = [
    ("request_id", "l.request_id", "A request that asked for the eviction, whether or not it withdrew."),
    ("eviction_id", "l.eviction_id", "The eviction."),
    (
        "request_reason",
        _CLAIM.format("claim -> 'terms' ->> 'reason'"),
        "The request's reason while it wanted this eviction. A later attempt does not change it.",
    ),
    (
        "request_override",
        _CLAIM.format("ARRAY(SELECT jsonb_array_elements_text(claim -> 'terms' -> 'override'))"),
        "The request's overrides while it wanted this eviction.",
    ),
    ("withdrawn", _CLAIM.format("claim ? 'wanted'"), "Whether the request stopped wanting this eviction."),
    (
        "answerable",
        _CLAIM.format("NOT claim ? 'attached'"),
        "False if the request left the eviction in time, so that its outcome is not this request's doing.",
    ),
]

NODES: list[Column] = [
    ("request_id", "n.request_id", "The drain."),
    ("cluster", "n.cluster", "The node's cluster."),
    ("node", "n.node", "The node's name."),
    ("state", "n.state", "Waiting, Draining, Empty, SafeToPowerOff, Released or Gone."),
    ("cordoned_at", "n.cordoned_at", "When the drain made it, or found it, unschedulable."),
    ("released_at", "n.released_at", "When the drain let go of it."),
    ("out_of_service", "n.out", "Whether it counts against maxNodes."),
    ("zone", "nullif(n.zone, '')", "The node's zone."),
    *_blocker("n"),
    ("blocked_since", "n.blocked_since", "Since when it has had this blocker."),
]

TURNS: list[Column] = [
    ("eviction_id", "e.id", "The eviction."),
    ("responder", "t ->> 'responder'", "The responder. The evictor is always last."),
    ("priority", "(t ->> 'priority')::integer", "The highest goes first."),
    ("state", "coalesce(t ->> 'state', 'Inactive')", "Inactive, Active, Completed, Interrupted or Canceled."),
    ("started_at", "(t ->> 'startedAt')::timestamptz", "When its turn began."),
    ("finished_at", "(t ->> 'finishedAt')::timestamptz", "When its turn ended."),
    ("message", "t ->> 'message'", "Its latest message, or why it was interrupted."),
    ("heartbeat_at", "(t ->> 'heartbeatAt')::timestamptz", "When it was last heard."),
    ("expected_completion_time", "(t ->> 'expectedCompletionTime')::timestamptz", "Its latest estimate."),
    ("turn", "number::integer", "Its place in the order, from 1."),
]

EVENTS: list[Column] = [
    ("position", "v.position", "The place in the log, from 1 and without gaps."),
    ("time", "v.time", "When it was decided, by the database's clock."),
    ("type", "v.type", "The CloudEvents type."),
    ("request_id", "v.request_id", "The request that it is about, if any."),
    ("eviction_id", "v.eviction_id", "The eviction that it is about, if any."),
    ("data", "v.data", "The CloudEvents data."),
    ("cause_source", "v.cause_source", "The source of the message that caused it."),
    ("cause_id", "v.cause_id", "The id of the message that caused it."),
]

REJECTIONS: list[Column] = [
    ("time", "v.time", "When the message was read."),
    ("topic", "v.data ->> 'topic'", "Its topic."),
    ("kafka_partition", "(v.data ->> 'partition')::integer", "Its partition."),
    ("kafka_offset", "(v.data ->> 'offset')::bigint", "Its offset."),
    ("error", "v.data ->> 'error'", "The field and the cause."),
    ("payload", "p.payload", "Its value, up to 1 MiB."),
    ("position", "v.position", "The rejection's place in the log."),
    ("cause_source", "v.cause_source", "Its source, where that could be read."),
    ("cause_id", "v.cause_id", "Its id, where that could be read."),
]

VIEWS: list[tuple[str, str, list[Column], str]] = [
    ("requests", "What was asked for.", REQUESTS, "vacate.requests r"),
    ("evictions", "What was done about each pod.", EVICTIONS, "vacate.evictions e"),
    ("request_evictions", "Which requests share which evictions.", LINKS, "vacate.request_evictions l"),
    ("nodes", "The nodes of each drain.", NODES, "vacate.nodes n"),
    (
        "responder_turns",
        "The responders of each admitted eviction.",
        TURNS,
        "vacate.evictions e, jsonb_array_elements(e.turns) WITH ORDINALITY AS turns (t, number)",
    ),
    ("events", "The log.", EVENTS, "vacate.events v"),
    (
        "rejections",
        "Messages that were refused.",
        REJECTIONS,
        "vacate.rejected_payloads p JOIN vacate.events v USING (position)",
    ),
]


def upgrade() -> None:
    run = op.get_bind().exec_driver_sql
    run("CREATE SCHEMA audit")
    for view, about, columns, source in VIEWS:
        selected = ", ".join(f'{expression} AS "{name}"' for name, expression, _ in columns)
        run(f"CREATE VIEW audit.{view} AS SELECT {selected} FROM {source}")
        run(f"COMMENT ON VIEW audit.{view} IS $${about}$$")
        for name, _, comment in columns:
            run(f'COMMENT ON COLUMN audit.{view}."{name}" IS $${comment}$$')
