"""Answers surge's turns, and tends every Deployment that has a turn or bears a mark."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

import structlog

from vacate.client import GiveUpError, Turn, respond
from vacate.config import Settings
from vacate.config.settings import Cluster
from vacate.domain.model import Eviction
from vacate.errors import VacateError
from vacate.kube import resources
from vacate.kube.api import ApiError, ClusterApi
from vacate.store import feed, tables
from vacate.store.database import Database
from vacate.surge import marks
from vacate.surge.objects import AUTOSCALERS, Autoscaler, Scene, Workload, list_of, read_scene, with_budgets
from vacate.surge.plan import Plan, plan
from vacate.tasks import together, wait_for_event

log = structlog.get_logger(service="surge")

NAME = "vacate.dev/surge"
_SWEEP_SECONDS = 10
_QUICKEST_LOOK_SECONDS, _SLOWEST_LOOK_SECONDS = 0.1, 5.0
_LOOKS_AT_ONCE = 16
# A turn only waits, and the turns of a cluster that is down must not keep out the others.
_TURNS_AT_ONCE = 1_000_000
_TIMES_UNDONE = 3
_DEFAULT_PATIENCE_SECONDS = 600


@dataclass
class _Waiter:
    turn: Turn
    # Gets None when the turn may complete, or else the reason to give up.
    outcome: asyncio.Future[str | None]
    # Seconds in which no other pod of the Deployment has moved on, and we were able to look.
    waited: float = 0.0
    surged_to: int = 0
    undone: int = 0

    def end(self, failure: str | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(failure)


@dataclass
class _Tended:
    waiters: dict[str, _Waiter] = field(default_factory=dict)
    nudged: asyncio.Event = field(default_factory=asyncio.Event)
    holds: frozenset[str] = frozenset()
    patience: float = _DEFAULT_PATIENCE_SECONDS
    logged: str = ""

    def wait(self, waiter: _Waiter, message: str, seconds: float) -> None:
        waiter.turn.report(message)
        waiter.waited += seconds
        if waiter.waited > self.patience:
            waiter.end(f"{message} (no progress in {self.patience:g} s)")


async def run_surge(settings: Settings, database: Database, clusters: Sequence[Cluster]) -> None:
    async with AsyncExitStack() as stack:
        surgers = {
            cluster.name: ClusterSurger(await stack.enter_async_context(ClusterApi(cluster)), database)
            for cluster in clusters
        }

        async def take(turn: Turn) -> None:
            await surgers[turn.cluster].take(turn)

        await together(
            turns=respond(NAME, take, settings, concurrency=_TURNS_AT_ONCE, clusters=list(surgers)),
            **{f"surges in {name}": surger.run() for name, surger in surgers.items()},
        )


class ClusterSurger:
    def __init__(self, api: ClusterApi, database: Database) -> None:
        self._api, self._database = api, database
        # By namespace and name.
        self._tended: dict[tuple[str, str], _Tended] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._looking = asyncio.Semaphore(_LOOKS_AT_ONCE)

    async def take(self, turn: Turn) -> None:
        kind, _, name = turn.workload.partition("/")
        if kind != "Deployment":
            whose = f"belongs to {turn.workload}" if turn.workload else "has no controller"
            turn.report(f"no surge: the pod {whose}, and only a Deployment can be surged")
            return
        tended = self._tend(turn.namespace, name)
        waiter = tended.waiters[turn.eviction] = _Waiter(turn, asyncio.get_running_loop().create_future())
        tended.nudged.set()
        try:
            if failure := await waiter.outcome:
                raise GiveUpError(failure)
        finally:
            del tended.waiters[turn.eviction]
            tended.nudged.set()

    async def run(self) -> None:
        logged = ""
        try:
            while True:
                try:
                    await self._sweep()
                    logged = ""
                except VacateError as error:
                    if str(error) != logged:
                        logged = str(error)
                        log.warning("cannot look for surges", cluster=self._api.name, cause=logged)
                await asyncio.sleep(_SWEEP_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _sweep(self) -> None:
        """Find what another process, or an earlier one, has left."""
        marked = {"labelSelector": marks.SURGE, "resourceVersion": "0"}
        for deployment in await list_of(self._api, resources.DEPLOYMENTS.path(), Workload, marked):
            self._tend(deployment.metadata.namespace, deployment.metadata.name)
        for autoscaler in await list_of(self._api, AUTOSCALERS.path(), Autoscaler, marked):
            self._tend(autoscaler.metadata.namespace, autoscaler.spec.scale_target_ref.name)

    def _tend(self, namespace: str, name: str) -> _Tended:
        if (namespace, name) not in self._tended:
            tended = self._tended[namespace, name] = _Tended()
            task = asyncio.create_task(self._keep(namespace, name, tended), name=f"surge {namespace}/{name}")
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return self._tended[namespace, name]

    async def _keep(self, namespace: str, name: str, tended: _Tended) -> None:
        clock = asyncio.get_running_loop().time
        note = partial(self._note, f"{namespace}/{name}", tended)
        looked_at = stirred_at = clock()
        while True:
            elapsed, looked_at = min(clock() - looked_at, 2 * _SLOWEST_LOOK_SECONDS), clock()
            waiters = dict(tended.waiters)
            try:
                async with self._looking:
                    scene, found = await self._look(namespace, name, waiters)
                    _answer(tended, waiters, scene, found, elapsed)
                    await self._write(namespace, found)
            except Exception as error:
                # One Deployment's fault must not stop the others. An outage uses up nobody's patience.
                refused = isinstance(error, ApiError) and error.code < 429
                expected = isinstance(error, VacateError)
                note(f"cannot surge: {error}", traceback=not expected)
                for waiter in waiters.values():
                    tended.wait(waiter, f"cannot surge: {error}", elapsed * (refused or not expected))
            else:
                note(found.lingering)
                marked = scene.deployment is not None and marks.is_marked(scene.deployment)
                if not (marked or found.writes or tended.waiters):
                    del self._tended[namespace, name]
                    return
                if found.writes:
                    stirred_at = clock()
            quiet = clock() - stirred_at
            pause = min(max(quiet / 5, _QUICKEST_LOOK_SECONDS), _SLOWEST_LOOK_SECONDS)
            # No nudge shortens this, so that the controller has seen a spare's mark before the scale-down.
            await asyncio.sleep(_QUICKEST_LOOK_SECONDS)
            await wait_for_event(tended.nudged, pause - _QUICKEST_LOOK_SECONDS)
            if tended.waiters.keys() != waiters.keys():
                stirred_at = clock()

    async def _look(self, namespace: str, name: str, waiters: dict[str, _Waiter]) -> tuple[Scene, Plan]:
        scene = await read_scene(self._api, namespace, name)
        surge = marks.read_surge(scene.deployment) if scene.deployment else None
        # The store is read second, so it knows every eviction of ours that the marks name.
        async with self._database.connect() as session:
            installation = (await feed.read_head(session)).fleet_id.replace("-", "")[:16]
            ids = [*waiters, *(surge.holds if surge else ())]
            rows = await tables.recall(session, "vacate", (), (), ids)
        open_ids = {row.id for row in rows if isinstance(row, Eviction) and row.finished_at is None}
        asking = {eviction: waiter.turn.pod_uid for eviction, waiter in waiters.items()}
        if (found := plan(scene, installation, asking, open_ids)).needs_budgets:
            found = plan(await with_budgets(self._api, namespace, scene), installation, asking, open_ids)
        return scene, found

    async def _write(self, namespace: str, found: Plan) -> None:
        for resource, name, patch in found.writes:
            response = await self._api.request(
                "PATCH",
                resource.path(namespace, name),
                {"fieldManager": marks.MANAGER},
                patch,
                content_type="application/merge-patch+json",
            )
            if response.code in (404, 409):
                # What the rest of the plan stood on has changed.
                return
            response.checked()

    def _note(self, deployment: str, tended: _Tended, cause: str, traceback: bool = False) -> None:
        if cause and cause != tended.logged:
            log.warning(
                "waiting", cluster=self._api.name, deployment=deployment, cause=cause, exc_info=traceback
            )
        tended.logged = cause


def _answer(tended: _Tended, waiters: dict[str, _Waiter], scene: Scene, found: Plan, elapsed: float) -> None:
    deployment = scene.deployment
    surge = marks.read_surge(deployment) if deployment else None
    replicas = deployment.spec.replicas if deployment else 0
    before, tended.holds = tended.holds, frozenset(surge.holds if surge else ())
    if deployment:
        tended.patience = deployment.spec.progress_deadline_seconds
    for eviction, waiter in waiters.items():
        if before != tended.holds:
            waiter.waited = 0.0
        waiter.undone += surge is None and replicas < waiter.surged_to
        waiter.surged_to = replicas if eviction in tended.holds else 0
        verdict = found.verdicts.get(eviction)
        if waiter.undone >= _TIMES_UNDONE:
            waiter.end("something else keeps setting the Deployment's replicas back")
        elif verdict and verdict.done:
            waiter.turn.report(verdict.message)
            waiter.end(None)
        elif verdict:
            tended.wait(waiter, verdict.message, elapsed)
