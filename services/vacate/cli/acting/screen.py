"""Progress for a person: redrawn on a terminal, and a line for each change anywhere else."""

from collections.abc import Sequence
from typing import NamedTuple

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from vacate.cli.common import Output, printable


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
        self._console = Console(stderr=self._on_stderr, markup=False, highlight=False, emoji=False)
        self._live: Live | None = None
        self._lines: Sequence[Line] = ()

    def say(self, text: str, *, warning: bool = False) -> None:
        if self._live:
            self._console.print(printable(text), style="yellow" if warning else "", soft_wrap=True)
        else:
            typer.echo(printable(text), err=warning or self._on_stderr)

    def show(self, lines: Sequence[Line]) -> None:
        before, self._lines = self._lines, lines
        if not self._console.is_interactive:
            shown = {(line.subject, line.text) for line in before}
            for line in lines:
                if (line.subject, line.text) not in shown:
                    self.say(str(line))
        elif lines != before:
            if self._live is None:
                self._live = Live(console=self._console, auto_refresh=False, transient=True)
                self._live.start()
            self._live.update(_drawn(self._fitted(lines)), refresh=True)

    def _fitted(self, lines: Sequence[Line]) -> Sequence[Line]:
        room = self._console.height - 2
        if len(lines) <= room:
            return lines
        kept = [line for line in lines if not line.quiet][:room]
        return [*kept, Line("...", f"{len(lines) - len(kept)} more lines", style="dim")]

    def close(self) -> None:
        """Leave the last state on the terminal, in full."""
        if live := self._live:
            self._live = None
            live.stop()
            self._console.print(_drawn(self._lines), soft_wrap=True)


def _drawn(lines: Sequence[Line]) -> Text:
    rows, above = [], None
    for line in lines:
        text = (
            str(line).removeprefix(f"{line.subject}: ") if line.depth and line.subject == above else str(line)
        )
        rows.append(Text("  " * line.depth + text, line.style))
        above = line.subject
    return Text("\n").join(rows)
