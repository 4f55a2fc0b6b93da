"""`vacate deschedule` on a live cluster."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vacate.cli.acting.desk import Desk, Errand
from vacate.cli.common import Output
from vacate.cli.deschedule import as_json, print_choices
from vacate.client.requester import check_intent
from vacate.config import Settings
from vacate.descheduler.intents import REQUESTER
from vacate.descheduler.lease import Lease, hold
from vacate.descheduler.live import LiveRun, Outcome, Past
from vacate.descheduler.policy import Policy
from vacate.errors import VacateError
from vacate.kube.api import ClusterApi
from vacate.messages.fields import ClusterName, explain
from vacate.text import counted, stamp


def policy_name(settings: Settings, file: Path, given: str | None) -> str:
    """The name under which a later cycle finds this one's requests."""
    if given is not None:
        try:
            return TypeAdapter[str](ClusterName).validate_python(given)
        except ValidationError as error:
            raise VacateError(explain(error, "--name")) from None
    configured = (p.name for p in settings.descheduler.policies if p.file.resolve() == file.resolve())
    return next(configured, "-".join(re.findall(r"[A-Za-z0-9]+", file.stem))[:63] or "policy")


class LiveCommand:
    def __init__(
        self, settings: Settings, config: Path | None, output: Output, cluster: str, name: str, policy: Policy
    ) -> None:
        self._desk, self._output = Desk(settings, config, output), output
        self._run = LiveRun(
            settings, self._desk.database, ClusterApi(settings.cluster(cluster)), name, policy
        )
        self._outcome: Outcome | None = None
        self._may_have_sent = False

    def look(self, why: str | None, timeout: str) -> None:
        async def job() -> None:
            await self._run.api.identity()
            try:
                past = await self._run.recall()
            except VacateError as error:
                past = Past()
                self._desk.screen.say(
                    f"warning: open requests and cool-downs are left out: {error}", warning=True
                )
            self._show(Outcome((await self._run.choose(past, why))[0], past), "Would withdraw")

        self._perform(job, timeout)

    def act(self, wait: bool, timeout: str) -> None:
        desk, cluster = self._desk, self._run.api.name

        async def job() -> None:
            async with hold(desk.database, cluster) as lease:
                self._may_have_sent = True
                self._show(outcome := await self._run.act(lease), "Withdrew")
                for name, request_id in outcome.requests.items():
                    # Only an errand's identity is read, since it has nothing left to send.
                    identity = {
                        "cluster": cluster,
                        "requester": REQUESTER,
                        "name": name,
                        "intent": "Withdrawn",
                    }
                    desk.errands.append(Errand(check_intent(identity), "followed", request_id=request_id))
                if not wait:
                    await desk.watch(lambda _: True, show=False)
                    return
                tending = asyncio.create_task(self._tend(lease), name="tending the requests")
                try:
                    await desk.watch(lambda _: all(request.finished_at for request in desk.requests))
                finally:
                    tending.cancel()
                    await asyncio.wait([tending])

        self._perform(job, timeout)

    async def _tend(self, lease: Lease) -> None:
        while True:
            await asyncio.sleep(self._run.settings.descheduler.interval)
            try:
                await self._run.act(lease, ask_for_more=False)
            except VacateError as error:
                self._desk.screen.say(f"warning: the requests were not renewed: {error}", warning=True)

    def _show(self, outcome: Outcome, withdrew: str) -> None:
        self._outcome, cycle, say = outcome, outcome.cycle, self._desk.screen.say
        if self._output is Output.TEXT:
            print_choices(cycle)
            if cycle.still_matching:
                say(f"Still open from earlier cycles: {counted(len(cycle.still_matching), 'request')}.")
            for pod in cycle.no_longer_matching:
                say(f"{withdrew} the request for {pod.namespace}/{pod.name}, which no longer matches.")
            for workload, until in outcome.past.cooling_down.items():
                say(f"{workload} is cooling down until {stamp(until)}: evicting its pods did not help.")

    def _perform(self, job: Callable[[], Awaitable[None]], timeout: str) -> None:
        async def with_cluster() -> None:
            async with self._run.api:
                await job()

        desk = self._desk
        desk.perform(
            with_cluster, timeout, self._what_stands, lambda: self._outcome and self._result(self._outcome)
        )
        failed = [f"{r.name}: {r.message}" for r in desk.requests if r.state == "Failed"]
        desk.conclude([*(self._outcome.cycle.problems if self._outcome else ()), *failed])

    def _result(self, outcome: Outcome) -> dict[str, object]:
        return {
            **as_json(outcome.cycle),
            "stillOpen": [asdict(pod) for pod in outcome.cycle.still_matching],
            "withdrawn": [asdict(pod) for pod in outcome.cycle.no_longer_matching],
            "coolingDown": outcome.past.cooling_down,
            **self._desk.result(),
        }

    def _what_stands(self) -> str:
        if not self._may_have_sent:
            return "nothing was sent"
        return f"open requests stand until they expire, and `vacate pause --requester {REQUESTER}` holds them"
