import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, SpinnerColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

# Without a terminal: the seconds before the first line, and between lines.
FIRST_LINE_SECONDS, LINE_SECONDS = 10, 30


class _RowsColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        if not task.completed and task.total is None:
            return Text()
        total = "" if task.total is None else f"/{task.total:,.0f}"
        rate = f", {task.speed:,.1f}/s" if task.speed else ""
        return Text(f"{task.completed:,.0f}{total} {task.fields['unit']}{rate}")


class ProgressBar:
    """A bar on a terminal's standard error or in a notebook. Anywhere else, such as in a log, a line now and then."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(),
            _RowsColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._task = self._bar.add_task("Starting", total=None, unit="rows")
        self._next_line = time.monotonic() + FIRST_LINE_SECONDS

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.__exit__()
        yield
        self.__enter__()

    def stage(self, name: str, total: int | None = None, unit: str = "rows") -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name, total=total, unit=unit)

    def advance(self, rows: int) -> None:
        self._bar.advance(self._task, rows)
        if self._bar.disable and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + LINE_SECONDS
            (task,) = self._bar.tasks
            left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            with suppress(OSError):  # a closed pipe must not end the run
                print(
                    f"{task.description}: {_RowsColumn().render(task) or '0 rows'}{left}", file=sys.stderr, flush=True
                )
