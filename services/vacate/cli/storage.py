"""`vacate migrate`, `verify` and `rebuild`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from vacate.cli.common import ConfigOption, load_settings, printable, run_async
from vacate.errors import VacateError

if TYPE_CHECKING:
    from vacate.store.database import Database
    from vacate.store.refold import OnProgress

T = TypeVar("T")


def migrate(
    forget_cluster: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Let this name stand for a rebuilt or different cluster."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Set up or upgrade the schema and the topics. Safe to repeat."""
    from vacate.client import setup

    settings = load_settings(config)
    for topic in run_async(setup.migrate(settings)):
        typer.echo(f"Created the topic {topic}.")
    typer.echo("The schema and the topics are up to date.")
    if role := run_async(setup.missing_auditor_role(settings)):
        typer.echo(f"For auditors, have an admin run CREATE ROLE {printable(role)}; then migrate again.")
    if forget_cluster:
        run_async(setup.forget_cluster(settings, forget_cluster))
        typer.echo(f"{printable(forget_cluster)} will stand for the cluster that its reconciler finds next.")


def _refold(config: Path | None, job: "Callable[[Database, OnProgress], Awaitable[T]]") -> T:
    from rich.console import Console
    from rich.progress import Progress

    from vacate.store.database import Database
    from vacate.store.schema import check_schema

    url, console = load_settings(config).postgres.url.get_secret_value(), Console(stderr=True)

    async def fold() -> T:
        async with Database(url) as database:
            await check_schema(database)
            with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
                task = bar.add_task("Folding the log", total=None)
                return await job(database, lambda done, total: bar.update(task, completed=done, total=total))

    return run_async(fold())


def verify(config: ConfigOption = None) -> None:
    """Compare the tables with the fold of the log. Exits 1 if they differ."""
    from vacate.store import refold

    events, differences = _refold(config, refold.verify)
    for table, rows, example in differences:
        typer.echo(f"{table}: {rows:,} of its rows differ, such as {printable(example)}")
    if differences:
        raise VacateError("the tables differ from the fold of the log; `vacate rebuild` restores them")
    typer.echo(f"The tables equal the fold of {events:,} events.")


def rebuild(config: ConfigOption = None) -> None:
    """Replace the tables with the fold of the log. Nothing is decided meanwhile."""
    from vacate.store import refold

    typer.echo(f"Rebuilt the tables from {_refold(config, refold.rebuild):,} events.")
