"""Progress bars for the running trainings, under the lines of the log."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewardsmith.train.underway import Underway


class Bars(logging.StreamHandler[Any]):
    """For a terminal. It draws the records that have the attribute `underway`, and prints the others."""

    _live: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        if (underway := getattr(record, "underway", None)) is not None:
            self._draw(underway)
        elif record.levelno >= logging.INFO and self._live:
            self._live.console.out(self.format(record), highlight=False)
        elif record.levelno >= logging.INFO:
            super().emit(record)

    def _draw(self, underway: "Mapping[str, Underway]") -> None:
        if not underway:
            if self._live:
                self._live.stop()
            self._live = None
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        from rewardsmith.cli.console import plain

        table = Table.grid(padding=(0, 1))
        for label, each in underway.items():
            if each.state == "training":
                score = "".join(f", scoring {value:.2f}" for value in each.result.task_curve[-1:])
                steps = f"{each.result.env_steps:,} of {each.steps:,} steps{score}"
                table.add_row(f"  {plain(label)}", ProgressBar(1, each.share, width=24), steps)
        if waiting := sum(each.state == "waiting" for each in underway.values()):
            table.add_row("", f"{waiting} waiting")
        if self._live is None:
            console = Console(file=self.stream, markup=False, emoji=False, highlight=False)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        self._live.update(table, refresh=True)
