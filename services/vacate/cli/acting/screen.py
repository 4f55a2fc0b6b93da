"""Progress for a person: redrawn on a terminal, and a line for each change anywhere else."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import typer

from vacate.cli.common import Output, printable

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text


class Line(NamedTuple):
    """Off a terminal, it is printed when `subject` or `text` is new, and not when only `tally` is."""

    subject: str
    text: str
    tally: str = ""
    style: str = ""
    depth: int = 0
    # These make room first when the terminal is too short.
    quiet: bool = False

    def __str__(self) -> str:
        return printable(f"{self.subject}: {self.text}" + (f" ({self.tally})" if self.tally else ""))


class Screen:
    def __init__(self, output: Output) -> None:
        # With JSON, standard output holds the result and nothing else.
        self._on_stderr = output is Output.JSON
        self._live = _live_display(self._on_stderr)
        self._lines: Sequence[Line] = ()

    def say(self, text: str, *, warning: bool = False) -> None:
        if self._live and self._live.is_started:
            self._live.console.print(printable(text), style="yellow" if warning else "", soft_wrap=True)
        else:
            typer.echo(printable(text), err=warning or self._on_stderr)

    def show(self, lines: Sequence[Line]) -> None:
        before, self._lines = self._lines, lines
        if not self._live:
            shown = {(line.subject, line.text) for line in before}
            for line in lines:
                if (line.subject, line.text) not in shown:
                    self.say(str(line))
        elif lines != before:
            self._live.start()
            self._live.update(_drawn(_fitted(lines, self._live.console.height - 2)), refresh=True)

    def close(self) -> None:
        """Leave the last state on the terminal, in full."""
        if self._live and self._live.is_started:
            self._live.stop()
            self._live.console.print(_drawn(self._lines), soft_wrap=True)
            self._live = _live_display(self._on_stderr)


def _live_display(on_stderr: bool) -> "Live | None":
    """A script's commands are spared the import."""
    if not (sys.stderr if on_stderr else sys.stdout).isatty():
        return None
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=on_stderr, markup=False, highlight=False, emoji=False)
    return Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None


def _fitted(lines: Sequence[Line], room: int) -> Sequence[Line]:
    if len(lines) <= room:
        return lines
    kept = [line for line in lines if not line.quiet][:room]
    return [*kept, Line("...", f"{len(lines) - len(kept)} more lines", style="dim")]


def _drawn(lines: Sequence[Line]) -> "Text":
    from rich.text import Text

    rows, above = [], None
    for line in lines:
        text = (
            str(line).removeprefix(f"{line.subject}: ") if line.depth and line.subject == above else str(line)
        )
        rows.append(Text("  " * line.depth + text, line.style))
        above = line.subject
    return Text("\n").join(rows)
