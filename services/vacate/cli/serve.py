"""`vacate run`."""

from enum import StrEnum
from typing import Annotated

import typer

from vacate.cli import common
from vacate.cli.common import ConfigOption, load_settings, run_async


class Service(StrEnum):
    PROJECTOR = "projector"
    RECONCILER = "reconciler"
    SURGE = "surge"
    DESCHEDULER = "descheduler"
    WEB = "web"


def run(
    services: Annotated[
        list[Service] | None, typer.Argument(help="Default: all that are configured.")
    ] = None,
    cluster: Annotated[
        list[str] | None, typer.Option(help="Work on this cluster only. May be given more than once.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Run services until SIGTERM or Ctrl-C. They follow changes to the configuration file."""
    from vacate.cli import services as runner
    from vacate.config.loading import find

    settings = load_settings(config)
    runner.prepare_process()
    names, file = [str(name) for name in services or ()], find(config or common.default_config)
    run_async(runner.until_signalled(runner.serve(settings, names, cluster or [], file)))
