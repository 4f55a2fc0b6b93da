"""`vacate doctor`."""

from typing import Annotated

import typer

from vacate.cli.common import (
    ConfigOption,
    Output,
    OutputOption,
    load_settings,
    print_json,
    printable,
    run_async,
)
from vacate.text import counted

_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "fault": "red"}


def doctor(
    cluster: Annotated[
        list[str] | None, typer.Option(help="Check this cluster only. May be given more than once.")
    ] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Check the servers, the services and each cluster, and say how to fix them. Exits 1 on a fault."""

    from vacate.cli.doctoring.examination import examine

    settings = load_settings(config)
    clusters = [settings.cluster(name) for name in cluster] if cluster else settings.clusters
    findings = run_async(examine(settings, clusters))
    faults, warnings = (sum(found.status == status for found in findings) for status in ("fault", "warning"))
    if output is Output.JSON:
        print_json({"ok": not faults, "checks": findings})
    else:
        subject = None
        for found in findings:
            if subject != (subject := found.subject):
                typer.secho(printable(subject), bold=True)
            status = typer.style(f"{found.status:<8}", fg=_COLOURS[found.status])
            typer.echo(f"  {status} {found.check:<12} {printable(found.detail)}")
            if found.fix:
                typer.echo(f"  {'':<21} Fix: {printable(found.fix)}")
        typer.echo(f"{counted(faults, 'fault')}, {counted(warnings, 'warning')}.")
    raise typer.Exit(1 if faults else 0)
