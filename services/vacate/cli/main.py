"""The `vacate` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import logging
import sys

import typer

from vacate.cli import (
    common,
    crds,
    demo,
    deschedule,
    doctor,
    drain,
    pausing,
    reading,
    requests,
    sandbox,
    serve,
    storage,
)
from vacate.errors import VacateError

app = typer.Typer(
    help="Coordinate pod evictions across a fleet of Kubernetes clusters.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def options(config: common.ConfigOption = None) -> None:
    common.default_config = config


app.command()(demo.demo)
app.command()(requests.request)
app.command()(requests.apply)
app.command(cls=drain.KubectlFlags)(drain.drain)
app.command("plan", cls=drain.KubectlFlags, help=drain.PLAN_HELP)(drain.drain)
app.command()(requests.release)
app.command()(requests.withdraw)
app.command()(pausing.pause)
app.command()(pausing.resume)
app.command()(reading.get)
app.command()(reading.why)
app.command()(reading.history)
app.command()(serve.run)
app.command()(storage.migrate)
app.command()(doctor.doctor)
app.command()(crds.crds)
app.command()(storage.verify)
app.command()(storage.rebuild)
app.command()(deschedule.deschedule)
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    # Searching the imported libraries for cycles, at the start and at the exit, is much of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Our own errors say what these libraries would, in one line.
    for library in ("aiokafka", "kubernetes_asyncio", "sqlalchemy"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        app(prog_name="vacate")
    except VacateError as error:
        typer.echo(f"vacate: {common.printable(str(error))}", err=True)
        sys.exit(1)


if __name__ == "__main__":
    main()
