"""The reconciler of one cluster: its parts, and whether the cluster can be reached."""

import asyncio
from contextlib import suppress
from typing import Any

import structlog

from vacate.domain.policy import Mode
from vacate.domain.values import Pause
from vacate.errors import UnavailableError, VacateError
from vacate.kafka.sender import Sender
from vacate.kube.api import ClusterApi
from vacate.reconciler.drainer import Drainer
from vacate.reconciler.eviction_objects import EvictionObjects
from vacate.reconciler.evictor import CALLS_AT_ONCE
from vacate.reconciler.outbox import Outbox
from vacate.reconciler.replacements import Replacements
from vacate.reconciler.request_objects import RequestObjects
from vacate.reconciler.resolver import Resolver
from vacate.reconciler.retention import Retention
from vacate.reconciler.seen import Seen
from vacate.reconciler.site import Site
from vacate.reconciler.tracker import Tracker
from vacate.reconciler.wanted import Wanted
from vacate.reconciler.workqueue import WorkQueue
from vacate.store import controls, feed
from vacate.store.database import Database
from vacate.tasks import persist, together, wait_for_event

log = structlog.get_logger(service="reconciler")

_PROBE_SECONDS = 2.0
# A watch that is back within this time was no outage.
_OUTAGE_AFTER_SECONDS = 3.0
_STOP_SECONDS = 3.0


class ClusterReconciler:
    def __init__(
        self, wanted: Wanted, api: ClusterApi, mode: Mode, database: Database, sender: Sender, topic: str
    ) -> None:
        self._database = database
        self.site = site = Site(wanted, Seen(api, mode), Outbox(wanted, sender, topic))
        self._tracker = Tracker(site)
        self._drainer = Drainer(site)
        self._replacements = Replacements(site, self._pause)
        self._queues: list[WorkQueue[Any]] = [
            *(self._tracker.queue, self._tracker.evictor.queue, self._replacements.queue),
            *(Resolver(site).queue, self._drainer.queue, Retention(wanted).queue),
        ]
        # Also in mode none, where it withdraws the requests that objects made under an earlier mode.
        self._queues.append(RequestObjects(site, database).queue)
        if mode != "none":
            self._queues.append(EvictionObjects(site, self._tracker.evictor.backlog).queue)
        # Why the name no longer stands for the cluster that it leads to, if it does not.
        self._mistaken = ""
        self._probe_wanted = asyncio.Event()
        self._was_up = False
        site.outbox.calls_are_queued = lambda: self._tracker.evictor.backlog() > 2 * CALLS_AT_ONCE
        site.outbox.health = lambda: site.outage or ("" if self._was_up else None)

    async def run(self) -> None:
        site = self.site
        jobs = {queue.name: queue.run() for queue in self._queues}
        await together(
            health=self._watch_health(),
            probe=self._probe(),
            outbox=site.outbox.run(),
            breaker=persist("the breaker", self._replacements.guard),
            **site.seen.watches(),
            **jobs,
        )

    async def wind_down(self) -> None:
        """Start no more calls, and report the answers to those on their way."""
        evictor = self._tracker.evictor
        evictor.stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while len(evictor.queue) or len(self._tracker.queue) or self.site.outbox.has_pending:
                    await asyncio.sleep(0.02)

    async def _pause(self, pause: Pause) -> None:
        log.error("pausing the cluster", cluster=pause.name, reason=pause.reason)
        async with self._database.transaction() as session:
            await controls.set_paused(session, pause, paused=True)

    async def _probe(self) -> None:
        """A stalled server breaks no watch for a long while, and another cluster's breaks none at all."""
        seen, known = self.site.seen, ""
        while True:
            asked_at = asyncio.get_running_loop().time()
            try:
                if (identity := await seen.api.identity()) != known:
                    seen.doubt = seen.doubt or "its identity is being checked"
                    async with self._database.connect() as session:
                        await feed.claim_identity(session, self.site.wanted.cluster, identity)
            except UnavailableError as error:
                seen.doubt = str(error)
            except VacateError as error:
                seen.doubt = self._mistaken = str(error)
            else:
                if self._mistaken or known not in ("", identity):
                    raise UnavailableError("its watches have followed another cluster, and must start afresh")
                known, seen.doubt, seen.identified_at = identity, "", asked_at
            await wait_for_event(self._probe_wanted, _PROBE_SECONDS if not seen.doubt else 0.5)

    async def _watch_health(self) -> None:
        site, loop = self.site, asyncio.get_running_loop()
        synced, broken_since = False, loop.time()
        while True:
            if site.seen.synced and not synced:
                # Once the cluster is called reachable, people switch machines off on the store's word.
                self._drainer.check_emptied()
                while self._drainer.unchecked and site.seen.synced:
                    await asyncio.sleep(0.02)
            if site.seen.synced:
                broken_since = loop.time()
            elif site.seen.awaits_identity:
                self._probe_wanted.set()
            failing = site.seen.error and loop.time() - broken_since > _OUTAGE_AFTER_SECONDS
            # The first cause stands for the whole outage, so that a long one is not an event a retry.
            outage = (
                ""
                if site.seen.synced
                else site.seen.fault or self._mistaken or site.outage or (site.seen.error if failing else "")
            )
            if (synced, site.outage) != (site.seen.synced, outage):
                if outage != site.outage or (site.seen.synced and not self._was_up):
                    level, text = (
                        (log.warning, "cannot work on the cluster") if outage else (log.info, "watching")
                    )
                    level(text, cluster=site.wanted.cluster, **({"cause": outage} if outage else {}))
                synced, site.outage = site.seen.synced, outage
                self._was_up |= synced
                site.outbox.nudge()
                self._tracker.look_at_all()
            await asyncio.sleep(0.5 if synced else 0.05)
