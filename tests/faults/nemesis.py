"""The faults. A seed fixes which come, in what order and for how long; several may be on at once."""

import asyncio
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from functools import partial

from tests.faults.deployment import CLUSTERS, NEEDS
from tests.faults.workload import insist
from tests.support.cluster import ApiError, Cluster
from tests.support.waiting import eventually

# From past a lease of 4 s to past the 10 s within which a withdrawal binds.
_SECONDS = (5, 13)


class Nemesis:
    def __init__(self, deployment, seed, report, longest=_SECONDS[1]):
        self._deployment, self._seed, self._report, self._longest = deployment, seed, report, longest
        self._busy = defaultdict(asyncio.Lock)
        self.done = Counter()
        # (from, until): a call that passed its last check before may reach its server only afterwards.
        self.freezes = []

    def _deck(self):
        servers = ("kafka", "postgres", "apiserver")
        return [
            *((f"kill {service}", partial(self._kill, service)) for service in NEEDS),
            *((f"freeze {s}", partial(self._freeze, s)) for s in ("projector", "reconciler")),
            *((f"restart {server}", partial(self._restart, server)) for server in servers),
            *((f"cut {server}", partial(self._break_link, "cut", server)) for server in servers),
            *((f"stall {server}", partial(self._break_link, "stalled", server)) for server in servers),
            ("expire a watch", self._expire_watches),
            ("expire a token", self._expire_token),
        ]

    async def run(self, count, every):
        """Each kind of fault comes once before any comes again. With no count, once."""
        chance, deck = random.Random(self._seed), []
        async with asyncio.TaskGroup() as faults:
            for number in range(1, (count or len(self._deck())) + 1):
                deck = deck or chance.sample(self._deck(), len(self._deck()))
                faults.create_task(self._inflict(number, *deck.pop(), random.Random(chance.random())))
                await asyncio.sleep(chance.uniform(0, 2 * every))

    async def _inflict(self, number, kind, fault, chance):
        began = time.time()
        detail = await fault(chance, chance.choice(CLUSTERS), chance.uniform(_SECONDS[0], self._longest))
        self.done[kind] += 1
        start = time.strftime("%H:%M:%S", time.gmtime(began))
        self._report(f"{start} +{time.time() - began:2.0f} s  fault {number}: {kind} ({detail})")

    async def _kill(self, service, chance, cluster, seconds):
        """The second process is spared, so that its memory can be followed from start to end."""
        member = self._deployment.members[service][0]
        active = await self._deployment.leaseholder(service, cluster) is member
        member.kill()
        return f"{member.name}{', which held the lease' if active else ''}"

    async def _active(self, service, chance, cluster):
        fallback = chance.choice(self._deployment.members[service])
        return await self._deployment.leaseholder(service, cluster) or fallback

    async def _hold(self, seconds, holds_calls):
        began = time.time()
        await asyncio.sleep(seconds)
        if holds_calls:
            self.freezes.append((began, time.time()))

    async def _freeze(self, service, chance, cluster, seconds):
        member = await self._active(service, chance, cluster)
        async with self._busy[member]:
            member.signal(signal.SIGSTOP)
            try:
                await self._hold(seconds, service == "reconciler")
            finally:
                member.signal(signal.SIGCONT)
        return member.name

    async def _restart(self, server, chance, cluster, seconds):
        name, crash = f"{cluster}/{server}" if server == "apiserver" else server, chance.random() < 0.5

        def restart():
            self._deployment.sandbox.stop(name, kill=crash)
            self._deployment.sandbox.start(name)

        async with self._busy[name]:
            await asyncio.to_thread(restart)
        return f"{name}, {'crashed' if crash else 'stopped'}"

    async def _break_link(self, how, server, chance, cluster, seconds):
        """Of the active process alone, or of its standby as well."""
        server = cluster if server == "apiserver" else server
        service = chance.choice([service for service, needs in NEEDS.items() if server in needs])
        both, active = chance.random() < 0.5, await self._active(service, chance, cluster)
        members = self._deployment.members[service] if both else [active]
        async with self._busy[service, server]:
            with ExitStack() as stack:
                for member in members:
                    stack.enter_context(getattr(member.links[server], how)())
                await self._hold(seconds, (how, service, server) == ("stalled", "reconciler", cluster))
        return f"{' and '.join(member.name for member in members)} to {server}"

    async def _expire_watches(self, chance, cluster, seconds):
        with ExitStack() as stack:
            for member in self._deployment.everyone:
                if cluster in member.links:
                    stack.enter_context(member.links[cluster].expiring_watches())
            await asyncio.sleep(1)
        return cluster

    async def _expire_token(self, chance, cluster, seconds):
        """A token dies with its account. Its successor comes only once the server has begun to refuse it."""
        deployment = self._deployment
        async with (
            self._busy["token", cluster],
            Cluster(deployment.sandbox.kubeconfig, cluster, deployment.tokens[cluster]) as holder,
        ):

            async def is_refused():
                with suppress(OSError):
                    try:
                        await holder.get("namespaces", "default")
                    except ApiError as error:
                        return error.status == 401
                return False

            account = deployment.accounts[cluster]
            await insist(
                deployment.clusters[cluster].delete, "serviceaccounts", account, deployment.namespace
            )
            await eventually(partial(insist, is_refused), 180)
            await asyncio.sleep(2)
            await insist(deployment.issue_token, cluster)
        return cluster
