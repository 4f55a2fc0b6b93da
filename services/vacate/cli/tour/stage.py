"""Runs vacate's services on the demo's sandbox for as long as a story lasts."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import structlog

from vacate.cli.display import say
from vacate.cli.services import serve, until_signalled
from vacate.cli.tour.narrator import Narrator
from vacate.cli.tour.props import Props
from vacate.client import Client, Turn, respond
from vacate.config import load
from vacate.errors import VacateError
from vacate.kube.api import ClusterApi
from vacate.sandbox import Sandbox
from vacate.store.database import Database
from vacate.tasks import together

BACKUP = "acme.io/backup"
_PATIENCE_SECONDS = 180


@dataclass
class Stage:
    sandbox: Sandbox
    client: Client
    database: Database
    narrator: Narrator
    props: dict[str, Props]


async def _back_up(turn: Turn) -> None:
    turn.report("writing a snapshot", done_in=1)
    await asyncio.sleep(1)


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


async def perform(sandbox: Sandbox, story: Callable[[Stage], Awaitable[None]], stay: bool) -> bool:
    """Whether the story came to its end."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    address, completed = _free_address(), False
    # The user's own VACATE_ variables may point at a real fleet.
    settings = load(sandbox.config, environment={"VACATE_WEB__LISTEN": address})

    async def tell(stage: Stage) -> None:
        nonlocal completed
        say(
            f"The fleet page is at http://{address}/"
            + ("" if stay else " (`vacate demo --stay` keeps it up)")
        )
        try:
            await asyncio.wait_for(story(stage), _PATIENCE_SECONDS)
        except TimeoutError:
            raise VacateError(f"the demo did not end within {_PATIENCE_SECONDS} s") from None
        completed = True
        if not stay:
            raise _Curtain
        say()
        say(f"Still running, until Ctrl-C. See http://{address}/ or, in another terminal:")
        say(f"  export VACATE_CONFIG={sandbox.config} KUBECONFIG={sandbox.kubeconfig}")

    async def play() -> None:
        async with AsyncExitStack() as stack:
            database = await stack.enter_async_context(Database(settings.postgres.url.get_secret_value()))
            client = await stack.enter_async_context(Client(settings, cluster="cluster-1", source="/demo"))
            props = {c.name: Props(await stack.enter_async_context(ClusterApi(c))) for c in settings.clusters}
            stage = Stage(sandbox, client, database, Narrator(database), props)
            with suppress(_Curtain):
                await together(
                    services=serve(settings),
                    responder=respond(BACKUP, _back_up, settings),
                    narrator=stage.narrator.run(),
                    story=tell(stage),
                )

    await until_signalled(play())
    return completed


class _Curtain(Exception):
    """Ends the services with the story."""
