"""Keeps every cluster's copy of the store up to date, with one query for all of them."""

import asyncio

from vacate.domain.agenda import FRESH_FOR, LONG_AGO
from vacate.domain.model import Cluster, Entity
from vacate.reconciler.wanted import Wanted
from vacate.store import controls, feed, leases, tables
from vacate.store.clock import StoreClock
from vacate.store.database import Database, Session
from vacate.tasks import wait_for_event

_POLL_SECONDS = 0.4
# A pause binds within this time even if Postgres goes away right after it.
_READ_VALID_SECONDS = 1.0


class Follower:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.clock = StoreClock()
        self.changed = asyncio.Event()
        self.copies: dict[str, Wanted] = {}
        self._rebuilds: int | None = None
        self._settings_seen: dict[str, object] = {}

    async def load(self, wanted: Wanted) -> None:
        """Fill a new copy. It is followed from here on, until it is taken out of `copies`."""
        async with self._database.transaction(snapshot=True) as session:
            head = await self.read_head(session)
            wanted.position = wanted.first_position = head.position
            await self._apply_settings(session, head, [wanted], force=True)
            async for page in feed.read_cluster(
                session, wanted.cluster, wanted.policy.object_retention_seconds
            ):
                wanted.apply(page)
        self.copies[wanted.cluster] = wanted
        self.changed.set()

    async def read_head(self, session: Session) -> feed.Head:
        asked_at = asyncio.get_running_loop().time()
        head = await feed.read_head(session)
        self.clock.observe(head.now, asked_at)
        return head

    async def run(self) -> None:
        while True:
            await wait_for_event(self.changed, _POLL_SECONDS)
            if self.copies:
                async with self._database.connect() as session:
                    # The last lease may have been lost while it connected.
                    if copies := dict(self.copies):
                        await self._poll(session, copies)

    async def _poll(self, session: Session, copies: dict[str, Wanted]) -> None:
        after = min(wanted.position for wanted in copies.values())
        changed: dict[str, list[Entity]] = {cluster: [] for cluster in copies}
        # Rows are applied only once the head is reached, so that no step sees half of a commit.
        while True:
            asked_at = asyncio.get_running_loop().time()
            head, entities = await feed.read_changes(session, after, copies)
            for entity in entities:
                if not isinstance(entity, Cluster) and entity.position > copies[entity.cluster].position:
                    changed[entity.cluster].append(entity)
            if (after := after + feed.PAGE_POSITIONS) >= head.position:
                break
        self.clock.observe(head.now, asked_at)
        rewound = any(
            head.position < wanted.position or head.fleet_id != wanted.store_id for wanted in copies.values()
        )
        if rewound or self._rebuilds not in (None, head.rebuilds):
            for wanted in copies.values():
                wanted.read_valid_until = 0
            raise StoreReplacedError("the tables were rebuilt or restored")
        self._rebuilds = head.rebuilds
        await self._apply_settings(session, head, list(copies.values()))
        caught_up_at = head.caught_up_at or LONG_AGO
        for cluster, wanted in copies.items():
            wanted.apply(changed[cluster])
            epoch, expires_at = head.leases.get(leases.of_cluster(cluster), (None, head.now))
            lease_left = (expires_at - head.now).total_seconds() if epoch == wanted.epoch else 0
            wanted.position, wanted.caught_up_at = head.position, caught_up_at
            wanted.read_valid_until = asked_at + min(_READ_VALID_SECONDS, lease_left)
            wanted.fresh_until = (
                asked_at + (FRESH_FOR - (head.now - min(caught_up_at, head.now))).total_seconds()
            )
            for listener in wanted.on_read:
                listener()

    async def _apply_settings(
        self, session: Session, head: feed.Head, copies: list[Wanted], force: bool = False
    ) -> None:
        behind = [w for w in copies if force or self._settings_seen.get(w.cluster) != head.settings_version]
        if behind:
            policy, latest = (
                (await tables.read_settings(session)).policy,
                await controls.latest_controls(session),
            )
            for wanted in behind:
                self._settings_seen[wanted.cluster] = head.settings_version
                wanted.set_settings(policy, latest)


class StoreReplacedError(Exception):
    """What the reconcilers hold no longer follows from the store, so they must start again."""
