"""What the commands that send intents read: the requests that they are about, and how those are doing."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, json

from vacate.domain.agenda import FRESH_FOR
from vacate.domain.events import NodeChanged
from vacate.domain.model import Cluster, DrainedNode, Request, RequestKey
from vacate.domain.values import Blocker, Pause
from vacate.store import controls, feed, leases, tables
from vacate.store.database import Session

MAX_WAITS = 1000

# A finished drain may still keep nodes out. As an array, the subquery leaves both halves to their indexes.
_STANDING = "(finished_at IS NULL OR id = ANY (ARRAY(SELECT request_id FROM vacate.nodes WHERE out)))"


class Wait(Struct, rename="camel"):
    """The open evictions of a request, on one node, that wait for the same thing."""

    request: str
    node: str
    blocker: Blocker
    pods: int
    first_pod: str
    since: datetime
    # The latest from the responder that has its turn for `first_pod`.
    message: str | None


class Health(NamedTuple):
    now: datetime
    projector_runs: bool
    caught_up_at: datetime | None
    # By cluster: why nothing happens in it.
    outages: dict[str, str]
    pauses: dict[str, Pause]
    # The clusters whose present reconciler has reported, each with the time at which it renewed its lease.
    reporting: dict[str, datetime]

    def vouches_for(self, node: DrainedNode, asked_at: datetime) -> bool:
        """Whether the node's row is up to date. Unwatched, it may have been put back into service."""
        if node.cluster in self.outages or node.cluster not in self.reporting or not self.projector_runs:
            return False
        if self.caught_up_at is None or self.now - self.caught_up_at >= FRESH_FOR:
            return False
        # A lease outlives a killed holder.
        renewed_at = self.reporting[node.cluster]
        return max(renewed_at, node.cordoned_at or renewed_at) >= asked_at


class Outlook(NamedTuple):
    requests: dict[str, Request]
    nodes: dict[str, list[DrainedNode]]
    waits: dict[str, list[Wait]]


async def read_pauses(session: Session) -> dict[str, Pause]:
    return controls.pauses_in_force(await controls.latest_controls(session))


async def read_health(session: Session, clusters: Collection[str]) -> Health:
    head = await feed.read_head(session)
    rows = await session.rows(f"SELECT {tables.tagged('clusters')} FROM vacate.clusters t")
    known: list[Cluster] = tables.entities(rows)
    outages = {c.name: c.error for c in known if c.name in clusters and c.state != "Reachable"}
    outages |= {
        name: "no reconciler is running" for name in clusters if not head.is_held(leases.of_cluster(name))
    }
    reporting = {}
    for cluster in known:
        if (lease := head.leases.get(leases.of_cluster(cluster.name))) and lease[0] == cluster.epoch:
            reporting[cluster.name] = lease[1] - timedelta(seconds=leases.LEASE_SECONDS)
    pauses = await read_pauses(session)
    return Health(head.now, head.is_held(leases.PROJECTOR), head.caught_up_at, outages, pauses, reporting)


def _outlook(found: list[object], waits: list[Wait]) -> Outlook:
    requests = {request.id: request for request in found if isinstance(request, Request)}
    outlook = Outlook(requests, {key: [] for key in requests}, {key: [] for key in requests})
    for node in sorted((node for node in found if isinstance(node, DrainedNode)), key=lambda n: n.node):
        if node.attempt == requests[node.request_id].attempt:
            outlook.nodes[node.request_id].append(node)
    for wait in waits:
        outlook.waits[wait.request].append(wait)
    return outlook


async def read_named(session: Session, keys: Collection[RequestKey]) -> Outlook:
    """The latest request of each name, without its waits."""
    return _outlook([*await tables.recall(session, "vacate", set(keys), (), ())], [])


async def read_outlook(session: Session, ids: Collection[str]) -> Outlook:
    found = await tables.recall(session, "vacate", (), ids, ())
    rows = await session.rows(
        f"""
        SELECT json_build_object(
            'request', l.request_id, 'node', coalesce(e.pod ->> 'node', ''), 'blocker', e.blocker,
            'pods', count(*), 'firstPod', min(name), 'since', min(e.blocked_since),
            'message', (min(ARRAY[name, jsonb_path_query_first(
                e.turns, '$[*] ? (@.state == "Active").message') #>> '{{}}'])
                FILTER (WHERE e.blocker ->> 'kind' = 'Responder'))[2])::text
        FROM vacate.request_evictions l JOIN vacate.evictions e ON e.id = l.eviction_id,
            LATERAL (SELECT concat(e.pod ->> 'namespace', '/', e.pod ->> 'name') AS name) named
        WHERE l.request_id = ANY ($1::text[]::uuid[]) AND e.finished_at IS NULL AND e.blocker IS NOT NULL
        GROUP BY l.request_id, e.pod ->> 'node', e.blocker
        ORDER BY e.blocker ? 'waitingHelps' DESC, min(e.blocked_since), 1 LIMIT {MAX_WAITS}
        """,
        [request.id for request in found if isinstance(request, Request) and not request.finished_at],
    )
    return _outlook([*found], [json.decode(row, type=Wait) for (row,) in rows])


async def left_when_safe(session: Session, request: Request) -> set[str]:
    """The nodes of a drain that were safe to power off at the moment they were released or went."""
    rows = await session.rows(
        """
        SELECT DISTINCT ON (data ->> 'node') data ->> 'node', data ->> 'state' FROM vacate.events
        WHERE request_id = $1::text::uuid AND type = $2 AND (data ->> 'attempt')::integer = $3
            AND data ->> 'state' NOT IN ('Released', 'Gone')
        ORDER BY data ->> 'node', position DESC
        """,
        *(request.id, NodeChanged.type, request.attempt),
    )
    return {node for node, state in rows if state == "SafeToPowerOff"}


async def holders(session: Session, cluster: str, nodes: Collection[str]) -> dict[str, list[RequestKey]]:
    """For each of the nodes, the drains that keep it cordoned."""
    rows = await session.rows(
        """
        SELECT n.node, r.requester, r.name FROM vacate.nodes n JOIN vacate.requests r ON r.id = n.request_id
        WHERE n.cluster = $1 AND n.node = ANY ($2::text[])
            AND n.state IN ('Draining', 'Empty', 'SafeToPowerOff')
        ORDER BY r.created_position
        """,
        *(cluster, list(nodes)),
    )
    found: dict[str, list[RequestKey]] = {node: [] for node in nodes}
    for node, requester, name in rows:
        found[node].append((cluster, requester, name))
    return found


async def standing_names(session: Session, name: str) -> list[RequestKey]:
    """The requests that someone who gave this name may have meant, those with this very name first."""
    rows = await session.rows(
        f"""
        SELECT cluster, requester, name FROM vacate.requests WHERE intent = 'Eviction' AND {_STANDING}
        ORDER BY name = $1 DESC, created_position DESC LIMIT 2000
        """,
        name,
    )
    return [tuple(row) for row in rows]


async def lock_commands(session: Session, keys: Collection[RequestKey]) -> bool:
    """Become the only process to run commands for these drains' nodes, until the connection ends."""
    locked: bool = await session.value(
        "SELECT bool_and(pg_try_advisory_lock(hashtextextended('exec ' || k, 0))) FROM unnest($1::text[]) k",
        ["/".join(key) for key in keys],
    )
    return locked


async def has_standing_requests(session: Session, requester: str) -> bool:
    query = f"SELECT FROM vacate.requests WHERE {_STANDING} AND requester = $1"
    return bool(await session.value(f"SELECT EXISTS ({query})", requester))
