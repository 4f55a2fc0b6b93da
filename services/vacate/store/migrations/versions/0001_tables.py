"""The log, the fold's tables, and the projector's bookkeeping."""

from alembic import op

revision = "0001"
down_revision = None

LOG = """
CREATE TABLE vacate.events (
    position bigint PRIMARY KEY,
    time timestamptz NOT NULL,
    type text NOT NULL,
    request_id uuid,
    eviction_id uuid,
    data jsonb NOT NULL,
    cause_source text NOT NULL,
    cause_id text NOT NULL
);
CREATE INDEX events_by_request ON vacate.events (request_id, eviction_id) WHERE request_id IS NOT NULL;
CREATE INDEX events_by_eviction ON vacate.events (eviction_id) WHERE eviction_id IS NOT NULL;
CREATE INDEX events_by_node ON vacate.events ((data ->> 'node')) WHERE starts_with(type, 'dev.vacate.node.');
CREATE INDEX events_by_time ON vacate.events USING brin (time);
CREATE INDEX events_of_the_fleet ON vacate.events (type, position)
    WHERE request_id IS NULL AND eviction_id IS NULL;

CREATE TABLE vacate.rejected_payloads (position bigint PRIMARY KEY, payload bytea);

CREATE FUNCTION vacate.refuse_change() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE EXCEPTION 'the log is append-only' USING ERRCODE = 'restrict_violation'; END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON vacate.events
    EXECUTE FUNCTION vacate.refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON vacate.rejected_payloads
    EXECUTE FUNCTION vacate.refuse_change();
"""

FOLD = """
CREATE TABLE vacate.requests (
    id uuid PRIMARY KEY,
    cluster text COLLATE "C" NOT NULL,
    requester text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    origin text NOT NULL,
    source text NOT NULL,
    intent text NOT NULL,
    created_at timestamptz NOT NULL,
    created_position bigint NOT NULL,
    asked_at timestamptz NOT NULL,
    attempt integer NOT NULL,
    target jsonb,
    terms jsonb NOT NULL,
    intent_time timestamptz,
    object jsonb,
    withdrawn_on text,
    bound_uid text,
    resolved boolean NOT NULL,
    state text NOT NULL,
    outcome text,
    message text,
    blocker jsonb,
    pods integer NOT NULL,
    evicted integer NOT NULL,
    failed jsonb NOT NULL,
    deadline_missed boolean NOT NULL,
    finished_at timestamptz,
    position bigint NOT NULL,
    CHECK ((finished_at IS NULL) = (state IN ('Waiting', 'Active')))
);
-- Serves look-ups by name, and allows one request of a name besides those deleted.
CREATE UNIQUE INDEX requests_by_name ON vacate.requests
    (name, requester, cluster, (CASE WHEN intent = 'Deleted' THEN created_position ELSE 0 END));
CREATE INDEX requests_by_position ON vacate.requests (position);
CREATE INDEX requests_by_end ON vacate.requests (finished_at, created_at, id);
CREATE INDEX requests_in_vain ON vacate.requests (state, finished_at) WHERE state IN ('Canceled', 'Failed');
CREATE INDEX requests_unresolved ON vacate.requests ((target -> 'pod' ->> 'name')) WHERE NOT resolved;

CREATE TABLE vacate.evictions (
    id uuid PRIMARY KEY,
    cluster text COLLATE "C" NOT NULL,
    pod jsonb NOT NULL,
    created_at timestamptz NOT NULL,
    claims jsonb NOT NULL,
    state text NOT NULL,
    reason text NOT NULL,
    message text,
    blocker jsonb,
    blocked_since timestamptz,
    refused boolean NOT NULL,
    leaving boolean NOT NULL,
    admitted_at timestamptz,
    admitted_for text,
    metered boolean NOT NULL,
    round integer NOT NULL,
    turns jsonb NOT NULL,
    called_at timestamptz,
    finished_at timestamptz,
    removed_by text,
    replacement jsonb,
    position bigint NOT NULL,
    CHECK ((finished_at IS NULL) = (state IN ('Waiting', 'Active')))
);
CREATE UNIQUE INDEX one_open_eviction_for_a_pod ON vacate.evictions (cluster, (pod ->> 'uid'))
    WHERE finished_at IS NULL;
CREATE INDEX evictions_by_pod ON vacate.evictions ((pod ->> 'name'), (pod ->> 'namespace'));
CREATE INDEX evictions_by_node ON vacate.evictions ((pod ->> 'node'));
CREATE INDEX evictions_by_position ON vacate.evictions (position);
CREATE INDEX evictions_by_end ON vacate.evictions (finished_at, created_at, id);
CREATE INDEX evictions_in_vain ON vacate.evictions (state, finished_at) WHERE state IN ('Canceled', 'Failed');

CREATE TABLE vacate.request_evictions (
    request_id uuid,
    eviction_id uuid,
    PRIMARY KEY (request_id, eviction_id)
);
CREATE INDEX requests_of_an_eviction ON vacate.request_evictions (eviction_id);

CREATE TABLE vacate.nodes (
    request_id uuid,
    node text,
    cluster text COLLATE "C" NOT NULL,
    attempt integer NOT NULL,
    uid text NOT NULL,
    zone text NOT NULL,
    state text NOT NULL,
    out boolean NOT NULL,
    listed boolean NOT NULL,
    emptied boolean NOT NULL,
    arrivals jsonb NOT NULL,
    blocker jsonb,
    blocked_since timestamptz,
    cordoned_at timestamptz,
    released_at timestamptz,
    position bigint NOT NULL,
    PRIMARY KEY (request_id, node)
);
CREATE INDEX nodes_by_name ON vacate.nodes (node);
CREATE INDEX nodes_by_position ON vacate.nodes (position);
CREATE INDEX nodes_out ON vacate.nodes (request_id) WHERE out OR state = 'Waiting';

CREATE TABLE vacate.clusters (
    name text PRIMARY KEY,
    state text NOT NULL,
    since timestamptz NOT NULL,
    epoch timestamptz NOT NULL,
    error text NOT NULL,
    position bigint NOT NULL
);

CREATE TABLE vacate.settings (
    singleton boolean PRIMARY KEY CHECK (singleton),
    policy jsonb NOT NULL,
    pauses jsonb NOT NULL
);
"""

BOOKKEEPING = """
CREATE TABLE vacate.progress (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    fleet_id uuid NOT NULL DEFAULT gen_random_uuid(),
    position bigint NOT NULL DEFAULT 0,
    published bigint NOT NULL DEFAULT 0,
    settings_position bigint NOT NULL DEFAULT 0,
    caught_up_at timestamptz,
    rebuilds integer NOT NULL DEFAULT 0,
    offsets jsonb NOT NULL DEFAULT '[]'
);
INSERT INTO vacate.progress DEFAULT VALUES;

CREATE TABLE vacate.seen_messages (digest uuid PRIMARY KEY);

CREATE TABLE vacate.leases (
    name text PRIMARY KEY,
    holder text NOT NULL,
    epoch timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE vacate.cluster_identities (cluster text PRIMARY KEY, uid text NOT NULL);

CREATE TABLE vacate.controls (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    scope text NOT NULL CHECK (scope IN ('fleet', 'cluster', 'requester')),
    name text NOT NULL CHECK ((name = '') = (scope = 'fleet')),
    paused boolean NOT NULL,
    by text NOT NULL,
    reason text NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    logged boolean NOT NULL DEFAULT false
);
CREATE INDEX controls_to_log ON vacate.controls (id) WHERE NOT logged;
"""


def upgrade() -> None:
    # The driver takes one statement at a time.
    for statement in (LOG + FOLD + BOOKKEEPING).split(";\n")[:-1]:
        op.get_bind().exec_driver_sql(statement)
