"""Finds out what a name on the command line or in a URL stands for."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from vacate.store.queries import rows
from vacate.store.queries.filters import Where, checked
from vacate.store.queries.listings import as_id, request_ids
from vacate.store.queries.reading import NotFoundError, Reading

SubjectKind = Literal["fleet", "pod", "node", "request", "eviction"]


class Subject(NamedTuple):
    """The rows of each table that are about it. Its `requests` are those that name it themselves."""

    kind: SubjectKind
    name: str
    evictions: Where
    nodes: Where | None = None
    requests: Where | None = None

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}" if self.name else "the fleet"

    def parts(self) -> Iterator[tuple[rows.Source, Where]]:
        tables = (rows.REQUESTS, self.requests), (rows.NODES, self.nodes), (rows.EVICTIONS, self.evictions)
        return ((source, where) for source, where in tables if where)


def fleet(reading: Reading, cluster: str | None = None) -> Subject:
    within = _within(reading, cluster)
    return Subject("fleet", "", within, within, within)


def _within(reading: Reading, cluster: str | None) -> Where:
    return Where().also("t.cluster = {0}", *reading.cluster_names(cluster)) if cluster else Where()


async def _candidate(reading: Reading, kind: str, name: str, within: Where, requester: str | None) -> Subject:
    if kind == "pod":
        namespace, _, pod = name.partition("/")
        named = "t.pod ->> 'name' = {1} AND t.pod ->> 'namespace' = {0}"
        asked = "NOT t.resolved AND " + named.replace("t.pod", "t.target -> 'pod'")
        return Subject(
            "pod", name, within.also(named, namespace, pod), None, within.also(asked, namespace, pod)
        )
    if kind == "node":
        asked = "NOT t.resolved AND t.target -> 'nodes' -> 'names' ? {0}"
        on_it = within.also("t.pod ->> 'node' = {0}", name)
        return Subject("node", name, on_it, within.also("t.node = {0}", name), within.also(asked, name))
    if kind == "eviction":
        return Subject("eviction", name, within.also("t.id = {0}", as_id(name)))
    named_so = within.also("t.id = ANY ({0})", await request_ids(reading, name))
    if requester:
        named_so = named_so.also("t.requester = {0}", checked("requester", requester))
    found = await reading.session.rows(
        f"SELECT id, name FROM vacate.requests t WHERE {named_so.sql}", *named_so.parameters
    )
    ids = [row.id for row in found]
    parts = (Where().also(source.filters["request"], ids) for source in (rows.EVICTIONS, rows.NODES))
    return Subject("request", found[0].name if found else name, next(parts), next(parts), named_so)


def _readings(text: str) -> Iterator[tuple[str, str]]:
    prefix, slash, rest = text.partition("/")
    # A namespace may be called `node`, so NAMESPACE/POD comes first.
    yield ("pod", text) if slash else ("node", text)
    if slash and prefix in ("pod", "node", "request", "eviction"):
        yield prefix, rest
    yield "request", text
    if as_id(text):
        yield "eviction", text


async def find(
    reading: Reading,
    text: str,
    cluster: str | None = None,
    requester: str | None = None,
    kind: SubjectKind | None = None,
) -> Subject:
    """`requester` tells apart requests of one name."""
    within = _within(reading, cluster)
    for guess, name in [(kind, text)] if kind else _readings(checked("the name", text)):
        subject = await _candidate(reading, guess, checked("the name", name), within, requester)
        for source, where in subject.parts():
            exists = f"SELECT count(*) FROM (SELECT FROM {source.table} t WHERE {where.sql} LIMIT 1000) t"
            if await reading.session.value(exists, *where.parameters):
                return subject
    unread = {
        "Stopped": "; no projector is running, so intents may be unread",
        "Behind": "; the projector is behind, so intents may be unread",
    }.get(reading.projector().state, "; a drain lists a node's pods only in its turn" if "/" in text else "")
    what = kind or "pod (as NAMESPACE/POD), node or request"
    raise NotFoundError(f"no {what} {text!r} is on record{f' in {cluster}' if cluster else ''}{unread}")
