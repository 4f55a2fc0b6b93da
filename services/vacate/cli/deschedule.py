"""`vacate deschedule`: one descheduling cycle."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vacate.errors import VacateError

if TYPE_CHECKING:
    from vacate.descheduler.engine import Cycle


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def deschedule(
    policy: Annotated[Path, typer.Option(help="A DeschedulerPolicy, bare or in its ConfigMap.")],
    snapshot: Annotated[Path, typer.Option(help="A v1 List in JSON, plain or gzipped. Nothing is evicted.")],
    now: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time to judge ages by, such as 2027-01-02T09:00:00Z."),
    ] = None,
    why: Annotated[
        str | None, typer.Option(metavar="NAMESPACE/POD", help="Say what each plugin made of this pod.")
    ] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="The format of the result.")] = Output.TEXT,
) -> None:
    """Run a descheduler policy for one cycle, and say which pods it chooses and why."""
    from vacate.descheduler.engine import run_cycle
    from vacate.descheduler.loading import load_policy, load_snapshot

    moment = _parse_time(now) if now is not None else datetime.now(UTC)
    loaded = load_policy(policy)
    for warning in loaded.warnings:
        typer.echo(f"warning: {_printable(warning)}", err=True)
    report(run_cycle(loaded, load_snapshot(snapshot), moment, why=why), output)


def report(cycle: "Cycle", output: Output) -> None:
    """Print a cycle's result, then fail if a plugin could not run."""
    if output is Output.JSON:
        result: dict[str, object] = {
            "pods": [asdict(choice) for choice in cycle.chosen],
            "problems": cycle.problems,
        }
        if cycle.why:
            result["why"] = [asdict(verdict) for verdict in cycle.why]
        typer.echo(json.dumps(result, indent=2))
    elif cycle.why:
        _print_table(
            ("PROFILE", "PLUGIN", "VERDICT"),
            [(v.profile or "-", v.plugin or "-", v.reason) for v in cycle.why],
        )
    elif cycle.chosen:
        rows = [(f"{c.namespace}/{c.name}", c.node, c.profile, c.plugin, c.reason) for c in cycle.chosen]
        _print_table(("POD", "NODE", "PROFILE", "PLUGIN", "REASON"), list(rows))
    else:
        typer.echo("No pod was chosen. --why NAMESPACE/POD explains one.")
    if cycle.problems:
        raise VacateError("; ".join(cycle.problems))


def _parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise VacateError(f"--now {text!r} is not a time with a zone, such as 2027-01-02T09:00:00Z")
    return moment


def _print_table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
    cells = [[_printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    typer.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
