"""The shape of every pipeline here: small descriptions in, and one function mapped over them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pairsift.runners.execution import run_pipeline
from pairsift.runners.overlap import Overlapped
from pairsift.runners.placement import Placement, place
from pairsift.runners.quiet_beam import beam
from pairsift.schemas.options import RunOptions

Task = TypeVar("Task")
# A runner holds a graph node for each task, so a larger job is several pipelines in turn.
TASKS_IN_PIPELINE = 10_000


class ForEach(beam.PTransform):  # type: ignore[misc]
    def __init__(self, work: Overlapped, tasks: Sequence[Any]) -> None:
        super().__init__()
        self._work, self._tasks = work, tasks

    def expand(self, pipeline: Any) -> Any:
        return pipeline | beam.Create(self._tasks, reshuffle=False) | beam.ParDo(self._work)


def run_each(work: Callable[[Task], None], tasks: Sequence[Task], placement: Placement, overlap: int = 1) -> None:
    for start in range(0, len(tasks), TASKS_IN_PIPELINE):
        transform = ForEach(Overlapped(work, placement, overlap), tasks[start : start + TASKS_IN_PIPELINE])
        run_pipeline(transform, placement, overlap)


def run_shard_work(work: Callable[[Task], None], tasks: Sequence[Task], options: RunOptions) -> None:
    """For work in Arrow, NumPy and hashlib, which release the interpreter's lock: two tasks at once in a process."""
    placement = place(options, len(tasks), 2)
    run_each(work, tasks, placement, min(2, placement.cores or 1))
