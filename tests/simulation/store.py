"""The store as rows of JSON, behind those functions of vacate.store that the two services call.

It models only what orders their steps: commits, snapshots, the leases and the lock on the projector's.
"""

import asyncio
from contextlib import asynccontextmanager
from copy import copy
from datetime import timedelta
from uuid import UUID

from msgspec import json

from tests.simulation.loop import PROCESS
from tests.simulation.network import Server
from vacate.domain.events import TurnAssigned
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import Control
from vacate.domain.policy import UNCONFIGURED
from vacate.domain.values import pause_key
from vacate.store import controls, feed, journal, leases, tables

# Each of these becomes the session's method of the same name.
STATEMENTS = {
    leases: ("acquire", "extend", "fence"),
    journal: (
        *("read_bookmarks", "load_fleet", "seen_before", "write"),
        *("write_published", "read_log", "ended_assignments"),
    ),
    feed: ("read_head", "read_changes", "read_cluster", "claim_identity"),
    tables: ("read_settings", "recall"),
    controls: ("set_paused", "latest_controls", "take_unlogged"),
}
_LEASE = timedelta(seconds=leases.LEASE_SECONDS)
_IDLE_TRANSACTION_SECONDS = 10


def key_of(table, row):
    return tuple(getattr(row, column) for column in tables.TABLES[table].key)


def _fresh(rows):
    return [json.decode(json.encode(row), type=type(row)) for row in rows]


class Contents:
    """A commit replaces these values and changes none, so a shallow copy is a snapshot."""

    def __init__(self):
        self.rows = {table: {} for table in tables.TABLES}
        self.position = self.settings_position = self.published = self.logged_controls = 0
        self.offsets, self.caught_up_at, self.leases, self.controls = [], None, {}, ()

    def __getitem__(self, table):
        return self.rows[table].values()

    def settings(self):
        return next(iter(_fresh(self["settings"])), None) or tables.StoredSettings(UNCONFIGURED, {})

    def latest_controls(self):
        return {pause_key(control.pause.scope, control.pause.name): control for control in self.controls}

    def live(self, since):
        def is_recent(row):
            return row.finished_at is None or row.finished_at > since

        out = {node.request_id for node in self["nodes"] if node.out}
        requests = {row.id: row for row in self["requests"] if is_recent(row) or row.id in out}
        nodes = [node for node in self["nodes"] if node.request_id in requests]
        return list(requests.values()), nodes, list(filter(is_recent, self["evictions"]))


class Store(Server):
    longest_delay = 3.0

    def __init__(self, loop, random):
        super().__init__(loop, random, "Postgres")
        self.contents, self.log, self.digests = Contents(), [], set()
        self.id = self.new_id()
        self.on_commit = lambda entries, rows: None
        # The transaction that holds the row of the projector's lease.
        self.locker = None
        self._listeners = []

    def new_id(self):
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def is_locked(self):
        locker = self.locker
        if locker and (locker.process.dead or self.loop.time() - locker.used_at > _IDLE_TRANSACTION_SECONDS):
            locker.end()
        return self.locker is not None

    def control(self, pause, paused):
        self.contents.controls += (Control(pause, paused, self.loop.now()),)
        self.loop.note(f"{'pause' if paused else 'resume'} {pause.scope} {pause.name}")
        self.notify()

    def notify(self):
        for event in self._listeners:
            event.set()

    @asynccontextmanager
    async def connect(self):
        yield Session(self)

    @asynccontextmanager
    async def transaction(self, *, snapshot=False):
        session = Session(self, staged=[], snapshot=snapshot)
        try:
            yield session
            await session.ask(session.commit)
        finally:
            self.loop.outside(0.01, session.end)

    async def listen(self, on_change):
        await self.call(lambda: None)
        self._listeners.append(event := asyncio.Event())
        try:
            while self.reachable():
                await event.wait()
                event.clear()
                if self.random.random() >= self.lossy:
                    on_change()
            raise self.error(sent=True)
        finally:
            self._listeners.remove(event)


class Session:
    def __init__(self, store, staged=None, snapshot=False):
        self.store, self.process, self.used_at = store, PROCESS.get(), store.loop.time()
        self._staged, self._wants_snapshot, self._snapshot, self._ended = staged, snapshot, None, False

    async def ask(self, statement):
        def run():
            self.store.is_locked()
            if self._ended:
                raise self.store.error(sent=True)
            self.used_at = self.store.loop.time()
            if self._wants_snapshot and not self._snapshot:
                self._snapshot = copy(self.store.contents), self.store.loop.now()
            return statement(*(self._snapshot or (self.store.contents, self.store.loop.now())))

        return await self.store.call(run)

    def commit(self, contents, now):
        for change in self._staged:
            change()
        self.end()

    def end(self):
        self._ended = True
        if self.store.locker is self:
            self.store.locker = None

    def _change(self, change):
        change() if self._staged is None else self._staged.append(change)

    def _set_lease(self, name, epoch, expires_at):
        self.store.contents.leases = self.store.contents.leases | {name: (epoch, expires_at)}

    def _may_touch(self, name):
        return name != leases.PROJECTOR or not self.store.is_locked() or self.store.locker is self

    def acquire(self, names):
        def statement(contents, now):
            free = [
                n for n in sorted(names) if contents.leases.get(n, (0, now))[1] <= now and self._may_touch(n)
            ]
            for name in free:
                self._set_lease(name, now, now + _LEASE)
                self.store.loop.note(f"{self.process.name} takes the lease {name}")
            return dict.fromkeys(free, now)

        return self.ask(statement)

    def extend(self, epochs, seconds=leases.LEASE_SECONDS):
        epochs = dict(epochs)

        def statement(contents, now):
            held = [n for n, epoch in epochs.items() if contents.leases[n][0] == epoch and self._may_touch(n)]
            for name in held:
                self._set_lease(name, epochs[name], now + timedelta(seconds=seconds))
            return set(held)

        return self.ask(statement)

    def holds(self, epoch):
        return self.store.contents.leases[leases.PROJECTOR][0] == epoch and self._may_touch(leases.PROJECTOR)

    def fence(self, epoch):
        def statement(contents, now):
            if not self.holds(epoch):
                raise leases.FencedError("another projector has taken over")
            self.store.locker = self
            return now, contents.logged_controls < len(contents.controls)

        return self.ask(statement)

    def read_bookmarks(self):
        return self.ask(lambda c, now: journal.Bookmarks(_fresh(c.offsets), c.published, c.caught_up_at))

    def load_fleet(self, recent_seconds):
        def statement(contents, now):
            fleet, settings = Fleet(self.store.new_id), contents.settings()
            fleet.policy, fleet.pauses, fleet.position = settings.policy, settings.pauses, contents.position
            for rows in (contents["clusters"], *contents.live(now - timedelta(seconds=recent_seconds))):
                fleet.recall(self._shuffled(rows))
            return fleet

        return self.ask(statement)

    def _shuffled(self, rows):
        rows = _fresh(rows)
        self.store.random.shuffle(rows)
        return rows

    async def seen_before(self, digests):
        return await self.ask(lambda *_: self.store.digests & set(digests)) if digests else set()

    def write(self, fleet, changes, batch, bookmarks):
        store, position, bookmarks = self.store, fleet.position, copy(bookmarks)
        changed = {
            table: json.decode(text, type=list[tables.TABLES[table].row])
            for table, text in zip(tables.TABLES, tables.changed_rows(fleet, changes), strict=True)
            if batch.entries
        }

        def change():
            contents = store.contents
            contents.rows = contents.rows | {
                table: contents.rows[table] | {key_of(table, row): row for row in rows}
                for table, rows in changed.items()
                if rows
            }
            store.log += batch.entries
            store.digests.update(batch.digests)
            contents.position, contents.offsets = position, bookmarks.offsets
            contents.published, contents.caught_up_at = bookmarks.published, bookmarks.caught_up_at
            if changes.settings:
                contents.settings_position = position
            self._set_lease(leases.PROJECTOR, contents.leases[leases.PROJECTOR][0], store.loop.now() + _LEASE)
            store.on_commit(batch.entries, changed)
            store.notify()

        return self.ask(lambda *_: self._change(change))

    def write_published(self, position):
        return self.ask(lambda c, now: self._change(lambda: setattr(c, "published", position)))

    def read_log(self, after, limit):
        return self.ask(lambda *_: self.store.log[after : after + limit])

    def ended_assignments(self, entries):
        def statement(contents, now):
            return {
                entry.position
                for entry in entries
                if entry.type == TurnAssigned.type
                and contents.rows["evictions"][entry.eviction_id,].turn_of(entry.event().responder).state
                != "Active"
            }

        return self.ask(statement)

    def _head(self, contents, now):
        version = contents.settings_position, len(contents.controls)
        return feed.Head(
            now, self.store.id, contents.position, contents.caught_up_at, 0, version, contents.leases
        )

    def read_head(self):
        return self.ask(self._head)

    def read_changes(self, after, clusters):
        def statement(contents, now):
            rows = [
                row
                for table in (("requests", "nodes", "evictions") if after < contents.position else ())
                for row in self._shuffled(
                    row
                    for row in contents[table]
                    if after < row.position <= after + feed.PAGE_POSITIONS and row.cluster in clusters
                )
            ]
            return self._head(contents, now), rows

        return self.ask(statement)

    async def read_cluster(self, cluster, retention_seconds):
        def statement(contents, now):
            requests, nodes, evictions = contents.live(now - timedelta(seconds=retention_seconds))
            live, recent = {request.id for request in requests}, {eviction.id for eviction in evictions}
            linked = {link.eviction_id for link in contents["request_evictions"] if link.request_id in live}
            older = [row for row in contents["evictions"] if row.id in linked and row.id not in recent]
            groups = requests, nodes, evictions, older
            return [row for rows in groups for row in self._shuffled(rows) if row.cluster == cluster]

        yield await self.ask(statement)

    def claim_identity(self, cluster, uid):
        return self.ask(lambda *_: None)

    def read_settings(self):
        return self.ask(lambda contents, now: contents.settings())

    async def recall(self, schema, names, requests, evictions):
        def statement(contents, now):
            in_order = sorted(contents["requests"], key=lambda row: row.created_position)
            latest = {row.key: row for row in in_order if row.key in names}
            ids = {row.id for row in latest.values()}
            rows = [*latest.values(), *(row for row in contents["evictions"] if row.id in evictions)]
            return _fresh([*rows, *(node for node in contents["nodes"] if node.request_id in ids)])

        return await self.ask(statement) if names or evictions else []

    def set_paused(self, pause, paused):
        return self.ask(lambda *_: self._change(lambda: self.store.control(pause, paused)))

    def latest_controls(self):
        return self.ask(lambda contents, now: contents.latest_controls())

    def take_unlogged(self):
        def statement(contents, now):
            numbered = list(enumerate(contents.controls, 1))
            self._change(lambda: setattr(contents, "logged_controls", len(numbered)))
            return numbered[contents.logged_controls :]

        return self.ask(statement)
