"""What every command that sends intents does: send them, hear the answers, and watch the requests."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from vacate.cli import common, flags
from vacate.cli.acting import wording
from vacate.cli.acting.screen import Screen
from vacate.cli.common import Output, print_json, printable
from vacate.client import Client, RejectedError, Ticket, WaitTimeoutError
from vacate.config import Settings
from vacate.domain.model import Request, RequestKey
from vacate.errors import UnavailableError, VacateError
from vacate.messages.intents import IntentData
from vacate.store import drains
from vacate.store.catching_up import catches_up
from vacate.store.database import Database
from vacate.store.drains import Health, Outlook
from vacate.text import listed

# A projector that runs answers well within the first, unless it has a backlog.
_PROMPT_SECONDS, _SLOW_SECONDS = 1.0, 10.0
# Many a wait is over in a few hundredths of a second, so the first looks come sooner.
_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.02, 0.1
_CATCH_UP_SECONDS = 3.0
CAUSES_SHOWN = 5


@dataclass
class Errand:
    """One request that the command is about."""

    intent: IntentData
    # What the command does to it, as a past participle.
    action: str
    # What to send for that. Nothing, if the request is as it should be.
    sends: Sequence[IntentData] = ()
    # Known from the start only if the errand goes on with an existing attempt.
    request_id: str | None = None
    queued: bool = False
    error: str | None = None

    @property
    def key(self) -> RequestKey:
        return key_of(self.intent)


def key_of(intent: IntentData) -> RequestKey:
    return intent.cluster, intent.requester, intent.name


class Desk:
    def __init__(self, settings: Settings, config: Path | None, output: Output) -> None:
        self.settings, self.screen = settings, Screen(output)
        self.database = Database(settings.postgres.url.get_secret_value())
        self.errands: list[Errand] = []
        self.outlook = Outlook({}, {}, {})
        self._output = output
        self._config = config or common.default_config
        self._client: Client | None = None
        self._stack = AsyncExitStack()
        self._may_stand = False

    async def client(self) -> Client:
        if self._client is None:
            source = f"/vacate/cli/{flags.operator()}"
            self._client = await self._stack.enter_async_context(Client(self.settings, source=source))
        return self._client

    async def named(self, keys: Sequence[RequestKey]) -> tuple[dict[RequestKey, Request], Outlook]:
        """The requests that have these names now."""
        async with self.database.connect() as session:
            outlook = await drains.read_named(session, keys)
        return {r.key: r for r in outlook.requests.values() if r.intent != "Deleted"}, outlook

    async def health(self) -> Health:
        async with self.database.connect() as session:
            return await drains.read_health(session, {errand.intent.cluster for errand in self.errands})

    async def has_read_everything(self) -> bool:
        """Whether the projector has read all that was sent before now. It is given a moment to."""
        return await catches_up(self.database, _CATCH_UP_SECONDS, await_projector=False)

    async def submit(self, errands: list[Errand], wait: bool) -> None:
        """Send, and hear each answer. Unless `wait`, what no projector answers is left queued."""
        self.errands = errands
        sending = [errand for errand in errands if errand.sends]
        client = await self.client() if sending else None
        self._may_stand = True
        if client:
            sent = iter(await client.send_all(intent for errand in sending for intent in errand.sends))
            tickets = [[next(sent) for _ in errand.sends][-1] for errand in sending]
            for errand in sending:
                errand.queued = True
            answered = await self._is_answered(tickets[-1])
            for errand, ticket in zip(sending, tickets, strict=True):
                with suppress(WaitTimeoutError):
                    await self._hear(errand, ticket, None if wait or answered else 0)
        for errand in errands:
            if not errand.error:
                nodes = f" {listed(errand.intent.nodes)} of" if errand.intent.nodes else ""
                verb = "Queued the intent for" if errand.queued else errand.action.capitalize()
                self.screen.say(f"{verb}{nodes} {errand.intent.name} in {errand.intent.cluster}.")

    async def _is_answered(self, ticket: Ticket) -> bool:
        for seconds in (_PROMPT_SECONDS, _SLOW_SECONDS):
            with suppress(WaitTimeoutError):
                with suppress(RejectedError):
                    await ticket.accepted(seconds)
                return True
            try:
                why = "the projector has not answered yet"
                if (await self.health()).projector_runs:
                    continue
                why = wording.NO_PROJECTOR
            except UnavailableError as error:
                why = str(error)
            break
        stale = " It is refused if it is not read within an hour." * (ticket.intent.intent == "Eviction")
        self.screen.say(f"Kafka has the intent, but {why}.{stale}", warning=True)
        return False

    async def _hear(self, errand: Errand, ticket: Ticket, timeout: float | None) -> None:
        try:
            errand.request_id = (await ticket.accepted(timeout)).request
        except RejectedError as rejection:
            if not await self._has_just_finished(errand):
                errand.request_id, errand.error = None, f"rejected: {rejection}"
        errand.queued = False

    async def _has_just_finished(self, errand: Errand) -> bool:
        """Whether the attempt that the errand went on with has ended meanwhile, which is no fault."""
        if errand.request_id is None or errand.intent.intent != "Eviction":
            return False
        request = (await self.named([errand.key]))[0].get(errand.key)
        return bool(request and request.id == errand.request_id and request.finished_at)

    @property
    def requests(self) -> list[Request]:
        """Those of the errands, as last seen."""
        found = (self.outlook.requests.get(errand.request_id or "") for errand in self.errands)
        return [request for request in found if request]

    @property
    def _spans_clusters(self) -> bool:
        return len({errand.intent.cluster for errand in self.errands}) > 1

    def subject(self, cluster: str, node: str) -> str:
        """Two clusters may have nodes of one name."""
        return f"{cluster} {node}" if self._spans_clusters else node

    async def watch(self, is_over: Callable[[Health], bool], *, show: bool = True) -> None:
        """Keep `outlook` and the screen up to date, also across a restart of Postgres."""
        ids = [errand.request_id for errand in self.errands if errand.request_id and not errand.queued]
        several = self._spans_clusters
        loop, outage, pause = asyncio.get_running_loop(), "", _FIRST_POLL_SECONDS
        while ids:
            started = loop.time()
            try:
                health = await self.health()
                async with self.database.transaction(snapshot=True) as session:
                    self.outlook = await drains.read_outlook(session, ids)
            except UnavailableError as error:
                if outage != (outage := str(error)):
                    self.screen.say(f"{outage}; trying again", warning=True)
                await asyncio.sleep(1)
                continue
            outage = ""
            if missing := set(ids) - self.outlook.requests.keys():
                raise VacateError(f"the database at {self.database.address} has no request {min(missing)}")
            over, lines = is_over(health), wording.trouble_lines(health)
            if show:
                lines += [
                    line for r in self.requests for line in wording.request_lines(r, self.outlook, several)
                ]
            self.screen.show(lines)
            if over:
                break
            # A large drain is looked at less often, to spare the database.
            await asyncio.sleep(min(2.0, max(pause, 4 * (loop.time() - started))))
            pause = min(_POLL_SECONDS, 1.5 * pause)
        self.screen.close()

    def conclude(self, failures: Sequence[str] = ()) -> None:
        causes = [f"{errand.intent.name}: {errand.error}" for errand in self.errands if errand.error]
        causes += failures
        if causes:
            more = len(causes) - CAUSES_SHOWN
            raise VacateError("; ".join(causes[:CAUSES_SHOWN]) + f"; and {more:,} more" * (more > 0))

    def command(
        self, verb: str, names: Sequence[str], clusters: Sequence[str], requester: str | None = None
    ) -> str:
        words = ["vacate", verb, *dict.fromkeys(names)]
        for cluster in dict.fromkeys(clusters) if len(self.settings.clusters) > 1 else ():
            words += ["--cluster", cluster]
        words += ["--requester", requester] if requester not in (None, flags.DEFAULT_REQUESTER) else []
        words += ["--config", str(self._config)] if self._config else []
        return shlex.join(words)

    def withdrawal(self, keys: Sequence[RequestKey]) -> str:
        commands = []
        for requester in dict.fromkeys(key[1] for key in keys):
            clusters, _, names = zip(*(key for key in keys if key[1] == requester), strict=True)
            commands.append(self.command("withdraw", names, clusters, requester))
        return "; ".join(commands)

    def what_stands(self) -> str:
        if not self._may_stand:
            return "nothing was sent"
        keys = [
            errand.key for errand in self.errands if errand.intent.intent == "Eviction" and not errand.error
        ]
        if not keys:
            return "what was sent still counts"
        return (
            f"the request stands, and the same command picks it up. To withdraw it: {self.withdrawal(keys)}"
        )

    def result(self) -> dict[str, Any]:
        def entry(errand: Errand) -> dict[str, Any]:
            request = self.outlook.requests.get(errand.request_id or "")
            action = "rejected" if errand.error else "queued" if errand.queued else errand.action
            return {
                **dict(zip(("cluster", "requester", "name"), errand.key, strict=True)),
                "action": action,
                "error": errand.error,
                "id": errand.request_id,
                "state": None,
                **(wording.request_json(request, self.outlook) if request else {}),
            }

        return {"requests": [entry(errand) for errand in self.errands]}

    def perform(
        self,
        job: Callable[[], Awaitable[None]],
        timeout: str,
        what_stands: Callable[[], str],
        result: Callable[[], object],
    ) -> None:
        """However the job ends, the user hears what stands, and gets the `result` if there is one."""
        seconds = flags.seconds(timeout)

        async def within_time() -> None:
            async with self.database, self._stack:
                try:
                    async with asyncio.timeout(seconds) as limit:
                        await job()
                except TimeoutError:
                    if not limit.expired():
                        raise
                    raise VacateError(f"timed out; {what_stands()}") from None

        try:
            try:
                common.run_async(within_time())
            finally:
                self.screen.close()
                if self._output is Output.JSON and (document := result()):
                    print_json(document)
        except KeyboardInterrupt:
            typer.echo(f"vacate: interrupted; {printable(what_stands())}", err=True)
            raise typer.Exit(130) from None


def act(
    settings: Settings,
    config: Path | None,
    output: Output,
    timeout: str,
    job: Callable[[Desk], Awaitable[None]],
) -> None:
    desk = Desk(settings, config, output)
    desk.perform(lambda: job(desk), timeout, desk.what_stands, lambda: desk.errands and desk.result())
