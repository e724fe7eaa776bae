"""The shuffle on Beam: a pipeline that writes rows to buckets, and then one that reads a bucket in each task."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pairsift.curation.io.files import is_remote, remove_tree
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.io.shuffle import Shuffler
from pairsift.pipelines.each import run_each, run_shard_work
from pairsift.runners.placement import choose_placement
from pairsift.schemas.options import RunOptions

# FAISS and BLAS have threads of their own, which keep this many cores busy on one task.
CORES_FOR_VECTORS = 4


@contextmanager
def shuffling(options: RunOptions, folder: Path | None, cores_per_task: int | None = None) -> Iterator[Shuffler]:
    """Rows wait in `folder`, which is the job's own. With none, the work stays on this machine.

    `cores_per_task` is for tasks that do not suit `run_shard_work`: plain Python, or FAISS with its own threads.
    """
    is_elsewhere = bool(options.scheduler) or options.runner not in (None, "local", "dask")
    if options.runner or options.scheduler or options.beam_option:
        choose_placement(options, 1, 1)  # a mistake in them is reported though the job may need no worker
    if folder is None and is_elsewhere:
        options = RunOptions.parse({})
    folder = None if is_remote(folder) and not is_elsewhere else folder
    with nullcontext(folder) if folder else scratch_folder() as own:
        remove_tree(own)  # a killed run's
        try:
            # Tasks of a killed run may still be writing, so each run has a name.
            yield Shuffler(own / uuid.uuid4().hex, partial(_run, options, cores_per_task))
        finally:
            with suppress(Exception):  # the store may be what has failed
                remove_tree(own)


def _run(options: RunOptions, cores: int | None, function: Callable[[Any], None], tasks: Sequence[Any]) -> None:
    if cores:
        run_each(function, tasks, choose_placement(options, len(tasks), cores))
    else:
        run_shard_work(function, tasks, options)
