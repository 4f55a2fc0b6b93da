"""What the commands share. Like them, it imports nothing slow until it is called."""

import sys
from collections.abc import Coroutine
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from vacate.text import printable as printable

if TYPE_CHECKING:
    from vacate.config import Settings

T = TypeVar("T")

# `--config` may also stand before the command.
default_config: Path | None = None


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


ConfigOption = Annotated[
    Path | None, typer.Option("--config", help="The configuration file. Default: $VACATE_CONFIG.")
]
OutputOption = Annotated[Output, typer.Option("--output", "-o", help="The format of the result.")]


def load_settings(config: Path | None) -> "Settings":
    from vacate.config import load

    return load(config or default_config)


def print_json(result: object) -> None:
    import json

    import msgspec

    # As ASCII, so that no control character in users' text reaches the terminal.
    typer.echo(msgspec.json.format(json.dumps(msgspec.to_builtins(result))))


def run_async(job: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        import asyncio

        return asyncio.run(job)
    import uvloop

    return uvloop.run(job)
