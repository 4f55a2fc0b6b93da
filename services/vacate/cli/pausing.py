"""`vacate pause` and `vacate resume`. They need only Postgres."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vacate.cli import flags
from vacate.cli.common import (
    ConfigOption,
    Output,
    OutputOption,
    load_settings,
    print_json,
    printable,
    run_async,
)
from vacate.errors import VacateError

if TYPE_CHECKING:
    from vacate.domain.values import Pause

Cluster = Annotated[str | None, typer.Option("--cluster", metavar="NAME", help="Only this cluster.")]
Requester = Annotated[
    str | None, typer.Option("--requester", metavar="DOMAIN/NAME", help="Only this requester.")
]
By = Annotated[str | None, typer.Option("--by", metavar="WHO", help="For the record. Default: USER@HOST.")]
_MAX_TEXT = 1000


def pause(
    cluster: Cluster = None,
    requester: Requester = None,
    reason: flags.Reason = None,
    by: By = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Stop new evictions and cordons in the fleet, in a cluster, or for a requester."""
    _switch(True, _pause_of(cluster, requester, reason, by), output, config)


def resume(
    cluster: Cluster = None,
    requester: Requester = None,
    reason: flags.Reason = None,
    by: By = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """End the pause of the fleet, of a cluster, or of a requester. Each is ended by itself."""
    _switch(False, _pause_of(cluster, requester, reason, by), output, config)


def _pause_of(cluster: str | None, requester: str | None, reason: str | None, by: str | None) -> "Pause":
    from vacate.domain.values import Pause
    from vacate.messages.fields import check_participant

    if max(len(reason or ""), len(by or "")) > _MAX_TEXT:
        raise VacateError(f"--reason and --by take {_MAX_TEXT:,} characters at most")
    record = printable(by or flags.operator()), printable(reason or "")
    if requester is None:
        return Pause("fleet", "", *record) if cluster is None else Pause("cluster", cluster, *record)
    if cluster is not None:
        raise VacateError("give --cluster or --requester, not both")
    try:
        return Pause("requester", check_participant(requester), *record)
    except ValueError as error:
        raise VacateError(f"--requester: {error}") from None


def _subject(pause: "Pause") -> str:
    return "the fleet" if pause.scope == "fleet" else f"{pause.scope} {pause.name}"


def _switch(paused: bool, change: "Pause", output: Output, config: Path | None) -> None:

    from vacate.domain.values import pause_key
    from vacate.store import controls, drains
    from vacate.store.database import Database

    settings, key = load_settings(config), pause_key(change.scope, change.name)

    async def switch() -> "tuple[bool, list[Pause], bool]":
        async with Database(settings.postgres.url.get_secret_value()) as db, db.transaction() as session:
            was_paused = key in await drains.read_pauses(session)
            if change.scope == "cluster" and not was_paused:
                settings.cluster(change.name)
            if paused or was_paused:
                await controls.set_paused(session, change, paused)
            idle = change.scope == "requester" and not await drains.has_standing_requests(
                session, change.name
            )
            return was_paused, list((await drains.read_pauses(session)).values()), idle

    was_paused, pauses, idle = run_async(switch())
    if paused and idle:
        typer.echo(
            f"warning: {change.name} has no open request and holds no node; is it spelt right?", err=True
        )
    if output is Output.JSON:
        print_json({"pauses": pauses})
    elif paused:
        undo = "vacate resume" + (f" --{change.scope} {change.name}" if change.name else "")
        typer.echo(printable(f"Paused {_subject(change)}. Pods already going still go. To end it: {undo}"))
    else:
        done = f"Resumed {_subject(change)}." if was_paused else f"There was no pause of {_subject(change)}."
        typer.echo(printable(done))
        for other in pauses:
            why = f": {other.reason}" if other.reason else ""
            typer.echo(printable(f"Still paused: {_subject(other)}, by {other.by}{why}"))
