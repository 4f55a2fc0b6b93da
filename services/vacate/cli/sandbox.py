"""`vacate sandbox`: real servers on loopback."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from vacate.errors import VacateError

app = typer.Typer(help="Run Kafka, PostgreSQL and Kubernetes clusters on this machine.", no_args_is_help=True)

Directory = Annotated[
    Path, typer.Option("--dir", help="Where the sandbox keeps its settings, data and logs.")
]


@contextlib.contextmanager
def needing_sandbox_extra() -> Iterator[None]:
    """Explain an import that fails because vacate was installed without `[sandbox]`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("filelock", "platformdirs", "psutil", "rattler"):
            raise
        raise VacateError(
            f"the sandbox needs the `sandbox` extra ({error.name} is missing): "
            "run `pip install '.[sandbox]'` in vacate's source folder"
        ) from error


@app.command()
def up(
    directory: Directory,
    clusters: Annotated[int, typer.Option(help="How many Kubernetes clusters to start.")] = 1,
) -> None:
    """Start an empty sandbox, fetching its servers on the first run."""
    with needing_sandbox_extra():
        from vacate import sandbox

    started = sandbox.up(directory, clusters, report=lambda step: typer.echo(step, err=True))
    typer.echo(f"The sandbox is ready, and kubectl is at {started.kubectl}. To use it:", err=True)
    typer.echo(f"export VACATE_CONFIG={shlex.quote(str(started.config))}")
    typer.echo(f"export KUBECONFIG={shlex.quote(str(started.kubeconfig))}")


@app.command()
def down(directory: Directory) -> None:
    """Stop a sandbox and delete its data. Its logs stay."""
    with needing_sandbox_extra():
        from vacate import sandbox

    sandbox.down(directory)
    typer.echo("The sandbox is stopped.", err=True)
