"""`vacate deschedule`: one descheduling cycle."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vacate.cli import flags
from vacate.cli.common import ConfigOption, Output, OutputOption, load_settings, print_json, printable
from vacate.errors import VacateError
from vacate.text import aligned

if TYPE_CHECKING:
    from vacate.descheduler.engine import Cycle


def deschedule(
    policy: Annotated[Path, typer.Option(help="A DeschedulerPolicy, bare or in its ConfigMap.")],
    cluster: flags.Cluster = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until the policy's requests have ended.")] = False,
    timeout: flags.Timeout = "0",
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="What its requests go by. Default: from the file."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read the cluster, and evict nothing.")] = False,
    snapshot: Annotated[
        Path | None, typer.Option(help="A v1 List in JSON, plain or gzipped. Nothing is evicted.")
    ] = None,
    now: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time of the snapshot, such as 2027-01-02T09:00:00Z."),
    ] = None,
    why: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/POD", help="Say what each plugin makes of this pod. Evicts nothing."),
    ] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Run a descheduler policy for one cycle, and say which pods it chooses and why."""
    from vacate.descheduler.engine import run_cycle
    from vacate.descheduler.loading import load_policy, load_snapshot

    only_looks = dry_run or snapshot is not None or why is not None
    if wait and only_looks:
        raise VacateError("--wait has nothing to wait for with --dry-run, --snapshot or --why")
    if snapshot and cluster:
        raise VacateError("give --snapshot or --cluster, not both")
    if now is not None and not snapshot:
        raise VacateError("--now goes only with --snapshot")
    moment = _parse_time(now) if now is not None else datetime.now(UTC)
    loaded = load_policy(policy)
    for warning in loaded.warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)
    if snapshot:
        report(run_cycle(loaded, load_snapshot(snapshot), moment, why=why), output)
        return

    from vacate.cli.acting.descheduling import LiveCommand, policy_name

    settings = load_settings(config)
    target = flags.choose_clusters(settings, None if cluster is None else [cluster])[0]
    command = LiveCommand(settings, config, output, target, policy_name(settings, policy, name), loaded)
    if only_looks:
        command.look(why, timeout)
    else:
        command.act(wait, timeout)


def report(cycle: "Cycle", output: Output) -> None:
    """Print a cycle's result, then fail if a plugin could not run."""
    if output is Output.JSON:
        print_json(as_json(cycle))
    else:
        print_choices(cycle)
    if cycle.problems:
        raise VacateError("; ".join(cycle.problems))


def as_json(cycle: "Cycle") -> dict[str, object]:
    result: dict[str, object] = {
        "pods": [asdict(choice) for choice in cycle.chosen],
        "problems": cycle.problems,
    }
    return result | {"why": [asdict(verdict) for verdict in cycle.why]} if cycle.why else result


def print_choices(cycle: "Cycle") -> None:
    if cycle.why:
        _print_table(
            ("PROFILE", "PLUGIN", "VERDICT"),
            [(v.profile or "-", v.plugin or "-", v.reason) for v in cycle.why],
        )
    elif cycle.chosen:
        rows = [(f"{c.namespace}/{c.name}", c.node, c.profile, c.plugin, c.reason) for c in cycle.chosen]
        _print_table(("POD", "NODE", "PROFILE", "PLUGIN", "REASON"), list(rows))
    else:
        typer.echo("No pod was chosen. --why NAMESPACE/POD explains one.")


def _parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise VacateError(f"--now {text!r} is not a time with a zone, such as 2027-01-02T09:00:00Z")
    return moment


def _print_table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    typer.echo("\n".join(aligned(cells)))
