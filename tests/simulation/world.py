"""One run: the real projector and reconciler, two of each, among modelled servers, users and faults."""

import asyncio
import sys
from contextlib import ExitStack, contextmanager
from random import Random
from unittest.mock import patch

import structlog

from tests.simulation import judge
from tests.simulation.apiserver import Client
from tests.simulation.cluster import BUDGETED, Cluster
from tests.simulation.faults import FAULTS, LONGEST_SECONDS, Faults
from tests.simulation.kafka import Kafka
from tests.simulation.leftovers import leftovers
from tests.simulation.loop import PROCESS, Loop, Process
from tests.simulation.store import STATEMENTS, Store
from tests.simulation.users import DEEDS, Users
from vacate.config import Settings
from vacate.config.live import Live
from vacate.projector.service import Projector
from vacate.reconciler.service import Reconcilers

FINISHES = "what can finish does"
AT_REST = "at rest"
_STORM_SECONDS = 100
_RETENTION_SECONDS = 15
# About twice what four idle processes take to poll and to keep their leases.
_IDLE_STEPS_A_SECOND = 300


def _settings(random, changes):
    budgets = [
        {"name": "fleet", "maxInFlight": random.randint(1, 4), "maxNodes": random.randint(1, 3)},
        {"name": "zone", "per": ["cluster", "zone"], "maxInFlight": random.randint(1, 2)},
        {"name": "pace", "rate": {"evictions": 4, "per": 5}},
    ]
    return Settings.model_validate(
        {
            "kafka": {"bootstrapServers": ["127.0.0.1:1"]},
            "postgres": {"url": "postgresql://127.0.0.1:1/unused"},
            "clusters": [{"name": f"c{number}", "mode": "none"} for number in range(random.randint(1, 2))],
            "budgets": [budget for budget in budgets if random.random() < 0.6],
            "heartbeatDeadline": 20,
            "objectRetention": _RETENTION_SECONDS,
            "projector": {"batchSize": random.choice((1, 5, 2000))},
            **changes,
        }
    )


class World:
    """Each seed uses only some of the faults and deeds, since many bugs hide behind one of the others."""

    def __init__(self, seed, faults=None, deeds=None, **settings):
        self.seed, self.loop = seed, Loop()
        self.random = random = Random(seed)
        self.settings = _settings(random, settings)
        self.topics = self.settings.kafka.topics
        self.kafka, self.store = Kafka(self.loop, random, self.topics), Store(self.loop, random)
        self.clusters = [Cluster(self.loop, random, cluster.name) for cluster in self.settings.clusters]
        self.servers = [self.kafka, self.store, *(cluster.api for cluster in self.clusters)]
        self.users, self.faults = Users(self), Faults(self)
        self.judge, self.processes, self._replaced = judge.Judge(self), {}, []
        self._faults = faults or [name for name in FAULTS if random.random() < 0.6] or FAULTS
        self._deeds = deeds or [name for name in DEEDS if name == "request_pod" or random.random() < 0.7]
        self._ambushes = 0 if faults else random.choice((0, 0.1, 0.3, 0.6))

    def _on_sent(self, cluster, name):
        if self.loop.time() < _STORM_SECONDS and self.random.random() < self._ambushes:
            self.faults.ambush(cluster, name)

    def _start(self, name):
        service = Projector if name.startswith("projector") else Reconcilers
        live = Live(self.settings, [cluster.name for cluster in self.clusters])
        self.processes[name] = Process(self.loop, name, service(live, self.store))

    def revive(self, process):
        if self.processes[process.name] is process:
            self._replaced.append(process)
            self._start(process.name)

    @contextmanager
    def _wired(self):
        """Puts the models where the services look for their servers."""
        apis = {cluster.name: cluster.api for cluster in self.clusters}
        stand_ins = {
            "projector.service.check_topics": self.kafka.check_topics,
            "projector.service.Sender": self.kafka.sender,
            "projector.service.watch_watermarks": self.kafka.watch_watermarks,
            "projector.term.read_topic": self.kafka.read_topic,
            "projector.publisher.last_values": self.kafka.last_values,
            "reconciler.service.Sender": self.kafka.sender,
            "reconciler.service.ClusterApi": lambda cluster: Client(cluster, apis[cluster.name]),
        }
        with ExitStack() as stack:
            for name, stand_in in stand_ins.items():
                stack.enter_context(patch(f"vacate.{name}", stand_in))
            for module, names in STATEMENTS.items():
                for name in names:
                    stack.enter_context(patch.object(module, name, _statement(name)))
            stack.callback(structlog.configure, **structlog.get_config())
            structlog.configure(processors=[self._on_log])
            yield

    def _on_log(self, logger, level, line):
        if error := line.pop("exc_info", None):
            # The services outlive a bug in a step, and a run must not.
            self.loop.failure = self.loop.failure or (sys.exception() if error is True else error)
        self.loop.note(f"{PROCESS.get().name}: {line}")
        raise structlog.DropEvent

    def run(self, script=None):
        """A script, which is given the world, takes the place of the random deeds and faults."""
        with self._wired():
            story = self.loop.create_task(self._story(script or World._storm))
            self.loop.run_until(story.done)
            failure, steps = self.loop.failure or story.exception(), self.loop.steps
            trace, self.loop.trace = self.loop.trace, []
            self._clear_away()
        self.loop.steps, self.loop.trace = steps, trace
        if failure:
            failure.add_note("\n".join([*(line[:200] for line in trace[-20:]), f"The seed was {self.seed}."]))
            raise failure
        return self

    def _clear_away(self):
        for process in (*self.processes.values(), *self._replaced):
            process.kill()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.failure, until = None, self.loop.time() + 1
            self.loop.outside(1, int)
            self.loop.run_until(lambda: self.loop.time() >= until)  # noqa: B023

    async def _story(self, script):
        for name in ("projector-a", "projector-b", "reconciler-a", "reconciler-b"):
            self._start(name)
        await asyncio.sleep(5)
        await script(self)
        await self._finish()
        await self._rest()

    async def _storm(self):
        for cluster in self.clusters:
            cluster.on_sent = self._on_sent
        await asyncio.gather(
            self._keep_doing(self.users, self._deeds, [DEEDS[name] for name in self._deeds], 0.7),
            self._keep_doing(self.faults, self._faults, None, self.random.choice((2, 5, 20))),
        )
        await asyncio.sleep(LONGEST_SECONDS + 15)
        position = self.store.contents.position
        await asyncio.sleep(20)
        self.judge.waits_have_reasons(position)

    async def _keep_doing(self, actor, names, weights, every_seconds):
        while self.loop.time() < _STORM_SECONDS:
            getattr(actor, self.random.choices(names, weights)[0])()
            await asyncio.sleep(self.random.expovariate(1 / every_seconds))

    def _unfinished(self):
        rows = self.store.contents
        return [
            *(row for table in ("evictions", "requests") for row in rows[table] if row.finished_at is None),
            *(node for node in rows["nodes"] if node.out),
        ]

    async def _finish(self):
        """With nothing left in its way, and nodes released as they empty, all work must end."""
        self.loop.note("every obstacle is lifted")
        for cluster in self.clusters:
            for app in BUDGETED:
                cluster.set_budget(app, 1)
            for pod in cluster.pods.values():
                cluster.opt_out(pod, False)
        asked = {asked.identity["name"]: asked for asked in self.users.requests}
        give_up_at = self.loop.time() + 900
        while self._unfinished() and self.loop.time() < give_up_at:
            for node in self.store.contents["nodes"]:
                if node.held and not node.busy:
                    request = self.judge.fold.requests[node.request_id]
                    self.users.intend(asked[request.name], "Released", nodes=[node.node])
            await asyncio.sleep(2)
        self.loop.require(not self._unfinished(), FINISHES, "\n".join(map(str, self._unfinished())))

    async def _rest(self):
        await asyncio.sleep(_RETENTION_SECONDS)
        steps, position = self.loop.steps, self.store.contents.position
        await asyncio.sleep(10)
        busy = (self.loop.steps - steps) / 10
        self.loop.require(busy < _IDLE_STEPS_A_SECOND, AT_REST, f"{busy} steps a second with nothing to do")
        self.loop.require(position == self.store.contents.position, AT_REST, "the log still grows")
        self.judge.all_is_answered()
        strays = [process.name for process in self._replaced if not process.task.done()]
        self.loop.require(not strays, AT_REST, f"{strays} went on after being told to stop")
        for cluster in self.clusters:
            marked = list(filter(cluster.is_marked, cluster.nodes))
            self.loop.require(not marked, judge.UNDO, f"{cluster.name}: {marked} still bear our cordon")
        left = leftovers(self)
        self.loop.require(not left, AT_REST, f"finished work is still held in {left}")


def _statement(name):
    return lambda session, *arguments, **options: getattr(session, name)(*arguments, **options)
