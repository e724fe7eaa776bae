"""The shape of every pipeline here: small descriptions in, and one function mapped over them."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pairsift.runners.execution import run_pipeline
from pairsift.runners.overlap import Overlapped
from pairsift.runners.placement import Placement, place
from pairsift.runners.quiet_beam import beam
from pairsift.runners.workers import Worker, end_run
from pairsift.schemas.options import RunOptions

Task = TypeVar("Task")
# A runner holds a graph node for each task, so a larger job is several pipelines in turn.
TASKS_IN_PIPELINE = 10_000


class ForEach(beam.PTransform):  # type: ignore[misc]
    def __init__(self, work: Overlapped, tasks: Sequence[Any], reshuffle: bool) -> None:
        super().__init__()
        self._work, self._tasks, self._reshuffle = work, tasks, reshuffle

    def expand(self, pipeline: Any) -> Any:
        return pipeline | beam.Create(self._tasks, reshuffle=self._reshuffle) | beam.ParDo(self._work)


def run_each(
    work: Callable[[Task, Worker], None], tasks: Sequence[Task], placement: Placement, overlap: int = 1
) -> None:
    """Call `work` on each task, up to `overlap` at once in each worker."""
    run = uuid.uuid4().hex
    # Without a reshuffle, portable runners fuse the work with `Create`, on one worker. Dask spreads tasks itself.
    reshuffle = placement.runner not in ("local", "dask")
    try:
        for start in range(0, len(tasks), TASKS_IN_PIPELINE):
            part = tasks[start : start + TASKS_IN_PIPELINE]
            run_pipeline(ForEach(Overlapped(work, placement, overlap, run), part, reshuffle), placement, overlap)
    finally:
        end_run(run)


def alone(work: Callable[[Task], None], task: Task, _: Worker) -> None:
    """Adapts work that needs nothing of its worker."""
    work(task)


def run_shard_work(work: Callable[[Task], None], tasks: Sequence[Task], options: RunOptions) -> None:
    """For work in Arrow, NumPy and hashlib, which release the interpreter's lock: two tasks at once in a process."""
    placement = place(options, len(tasks), 2)
    run_each(partial(alone, work), tasks, placement, min(2, placement.cores or 1))
