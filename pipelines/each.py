"""The shape of every pipeline here: small descriptions in, and one function mapped over them."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from pairsift.runners.dask_session import dask_session
from pairsift.runners.placement import Placement, choose_placement
from pairsift.runners.workers import Setup, Work, end_run, find_worker
from pairsift.schemas.options import RunOptions

# A runner holds a graph node for each task, so a larger job is several pipelines in turn.
TASKS_IN_PIPELINE = 10_000


def run_each(
    function: Callable[..., None],
    tasks: Sequence[Any],
    placement: Placement,
    overlap: int = 1,
    setup: Setup | None = None,
) -> None:
    """Call `function` on each task, up to `overlap` at once in each worker.

    `setup` makes what a worker's tasks share, from its cores and its number on its machine. That is then
    the function's second argument, and is closed when the run ends.
    """
    work = Work(function, setup, placement, run=uuid.uuid4().hex)
    try:
        if placement.runner == "local":  # whatever it starts gets ready while Beam is imported, which takes seconds
            find_worker(work).resources()
        for start in range(0, len(tasks), TASKS_IN_PIPELINE):
            stop = start + TASKS_IN_PIPELINE
            _run_pipeline(work, tasks[start:stop], overlap, is_last=stop >= len(tasks))
    finally:
        end_run(work.run)


def _run_pipeline(work: Work, tasks: Sequence[Any], overlap: int, is_last: bool) -> None:
    if work.placement.runner == "dask":
        with dask_session() as session:
            session.run(work, tasks, overlap, is_last)
    else:
        from pairsift.runners.execution import run_pipeline
        from pairsift.runners.transforms import ForEach

        run_pipeline(ForEach(work, tasks, overlap), work.placement)


def run_shard_work(
    function: Callable[..., None], tasks: Sequence[Any], options: RunOptions, setup: Setup | None = None
) -> None:
    """For work in Arrow, NumPy and hashlib, which release the interpreter's lock: two tasks at once in a process."""
    placement = choose_placement(options, len(tasks), 2)
    run_each(function, tasks, placement, min(2, placement.cores or 1), setup)
