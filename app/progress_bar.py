from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, SpinnerColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text


class _RowsColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        if not task.completed and task.total is None:
            return Text()
        total = "" if task.total is None else f"/{task.total:,.0f}"
        rate = f"  {task.speed:,.1f}/s" if task.speed else ""
        return Text(f"{task.completed:,.0f}{total} rows{rate}")


class ProgressBar:
    """One line on a terminal's standard error or in a notebook, and nothing anywhere else."""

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
        self._task = self._bar.add_task("Starting", total=None)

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

    def stage(self, name: str, total: int | None = None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name, total=total)

    def advance(self, rows: int) -> None:
        self._bar.advance(self._task, rows)
