"""One policy on one live cluster: look, choose, and ask as any requester would."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from vacate.client import Client, RejectedError
from vacate.config import Settings
from vacate.descheduler import intents
from vacate.descheduler.engine import Cycle, run_cycle
from vacate.descheduler.fetching import fetch
from vacate.descheduler.intents import REQUESTER, Asker, pod_of
from vacate.descheduler.lease import LEASE_SECONDS, Lease
from vacate.descheduler.ledger import OpenEviction
from vacate.descheduler.loops import find_cool_downs
from vacate.descheduler.policy import Policy
from vacate.descheduler.sparing import find_spared
from vacate.domain.model import Request
from vacate.errors import UnavailableError
from vacate.kube.api import ClusterApi
from vacate.kube.snapshots import snapshot_of
from vacate.messages.intents import IntentData
from vacate.placement.snapshot import Snapshot
from vacate.store import descheduling, drains, feed
from vacate.store.catching_up import catches_up
from vacate.store.database import Database

PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class Past:
    """What earlier cycles have left in the store."""

    open: list[Request] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """By the pod's UID."""
    cooling_down: dict[str, datetime] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    cycle: Cycle
    past: Past
    requests: dict[str, str] = field(default_factory=dict)
    """The id of each of the policy's requests that was open or has been made, by its name."""


@dataclass(frozen=True)
class LiveRun:
    settings: Settings
    database: Database
    api: ClusterApi
    name: str
    policy: Policy

    async def recall(self) -> Past:
        cluster, options = self.api.name, self.settings.descheduler
        period = timedelta(seconds=options.cool_down_seconds)
        async with self.database.transaction(snapshot=True) as session:
            now = (await feed.read_head(session)).now
            requests = await descheduling.open_or_failed(
                session, cluster, REQUESTER, intents.prefix_of(self.name), now - period
            )
            moves = await descheduling.read_moves(session, cluster, REQUESTER, now - 2 * period)
        tries, enabled = options.cool_down.tries, options.cool_down.enabled
        return Past(
            [request for request in requests if not request.finished_at],
            {pod_of(r).uid or "": r.message or "" for r in requests if r.finished_at},
            find_cool_downs(moves, tries, period, now) if enabled else {},
        )

    async def choose(self, past: Past, why: str | None = None) -> tuple[Cycle, Snapshot]:
        """`past` must be older than this call, or a pod that went in between would be chosen again."""
        fetched = await fetch(self.api, self.policy)
        now = datetime.now(UTC) + self.api.clock_skew

        def judge() -> tuple[Cycle, Snapshot]:
            snapshot = snapshot_of(fetched.lists)
            fetched.lists.clear()
            cycle = run_cycle(
                self.policy,
                snapshot,
                now,
                query_results=fetched.query_results,
                open_evictions=[_open_eviction(request, snapshot) for request in past.open],
                cooling_down=past.cooling_down,
                spared=find_spared(snapshot, now, past.failures),
                why=why,
            )
            return replace(cycle, problems=fetched.problems + cycle.problems), snapshot

        # A large cluster takes seconds, in which leases must be renewed and other clusters served.
        return await asyncio.to_thread(judge)

    async def act(self, lease: Lease, *, ask_for_more: bool = True) -> Outcome:
        cluster, identity = self.api.name, await self.api.identity()
        async with self.database.connect() as session:
            await feed.claim_identity(session, cluster, identity)
        await _until_caught_up(self.database)
        past = await self.recall()
        cycle, snapshot = await self.choose(past)
        if not ask_for_more:
            cycle = replace(cycle, chosen=[])
        expiry = timedelta(seconds=self.settings.descheduler.expiry_seconds)
        async with self.database.connect() as session:
            now = (await feed.read_head(session)).now
            asker = Asker(cluster, self.name, self.policy.grace_period_seconds, now, expiry)
            keys = [(cluster, REQUESTER, asker.name_of(choice)) for choice in cycle.chosen]
            earlier = {r.name: r for r in (await drains.read_named(session, keys)).requests.values()}
        sending = list(asker.tend(past.open, cycle))
        for choice in cycle.chosen:
            finished = snapshot.pods[f"{choice.namespace}/{choice.name}"].is_finished
            sending += asker.ask(choice, finished, earlier.get(asker.name_of(choice)))
        outcome = Outcome(cycle, past, {request.name: request.id for request in past.open})
        if sending:
            await self._send(sending, lease, outcome)
        return outcome

    async def _send(self, sending: list[IntentData], lease: Lease, outcome: Outcome) -> None:
        async with _client(self.settings, self.name) as client:
            await lease.confirm()
            for ticket in await client.send_all(sending):
                try:
                    outcome.requests[ticket.name] = (await ticket.accepted(PATIENCE_SECONDS)).request
                except RejectedError as error:
                    # A renewal is refused when its pod has just gone.
                    if ticket.name not in outcome.requests:
                        outcome.cycle.problems.append(f"{ticket.name} was rejected: {error}")


async def retire(settings: Settings, database: Database, cluster: str, policy: str) -> int:
    """Withdraw all that a policy still wants of a cluster, and say how many requests that was."""
    await _until_caught_up(database)
    async with database.connect() as session:
        now = (await feed.read_head(session)).now
        found = await descheduling.open_or_failed(session, cluster, REQUESTER, intents.prefix_of(policy), now)
    sending = [intents.intent_for(cluster, request.name, "Withdrawn") for request in found if request.wanted]
    if sending:
        async with _client(settings, policy) as client:
            await client.send_all(sending)
    return len(sending)


def _client(settings: Settings, policy: str) -> Client:
    """A client reads all of vacate.events, so none is kept open between cycles."""
    return Client(settings, source=f"/vacate/descheduler/{policy}", send_timeout=LEASE_SECONDS - 2)


async def _until_caught_up(database: Database) -> None:
    """Whatever an earlier cycle sent must count against the limits, even if its process died at once."""
    if not await catches_up(database, PATIENCE_SECONDS, await_projector=True):
        raise UnavailableError("no projector has caught up, so nothing was asked for; is `vacate run` up?")


def _open_eviction(request: Request, snapshot: Snapshot) -> OpenEviction:
    target = pod_of(request)
    pod = snapshot.pods.get(f"{target.namespace}/{target.name}")
    node = pod.spec.node_name if pod and pod.metadata.uid == target.uid else ""
    return OpenEviction(target.namespace, target.name, target.uid or "", node)
