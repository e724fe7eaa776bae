"""Running a pipeline in this process, on Dask, or on another Beam runner."""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from pairsift.runners.placement import Placement
from pairsift.runners.quiet_beam import FnApiRunner, PipelineOptions, beam, quietly, without_notebook_labels
from pairsift.schemas.errors import PairsiftError, first_line, is_storage_error


def run_pipeline(transform: Any, placement: Placement, overlap: int) -> None:
    """Run one straight pipeline to its end. Errors come back as they were raised, not as Beam wraps them."""
    if placement.runner == "dask":
        _run_in_dask_driver(transform, placement, overlap)
    elif placement.runner == "local":
        run_with(FnApiRunner(), transform, [])
    else:
        _run_elsewhere(transform, placement)


def _run_elsewhere(transform: Any, placement: Placement) -> None:
    try:
        runner = beam.runners.create_runner(placement.runner)
    except (ValueError, ImportError) as error:
        raise PairsiftError(
            f"--runner {placement.runner} is not local, dask or a Beam runner ({first_line(error)})."
        ) from None
    try:
        run_with(runner, transform, placement.flags)
    except PairsiftError:
        raise
    except (Exception, SystemExit) as error:  # Beam's option parser exits
        raise PairsiftError(f"{placement.runner} failed: {first_line(error)}. Check each --beam-option.") from error


def run_with(runner: Any, transform: Any, flags: Sequence[str]) -> None:
    try:
        with quietly(), beam.Pipeline(runner, PipelineOptions(flags)) as pipeline, without_notebook_labels():
            pipeline | transform
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            if isinstance(cause, PairsiftError):
                raise type(cause)(str(cause).partition(" [while running")[0]) from None
            if is_storage_error(cause):
                raise cause from None
            cause = cause.__cause__ or cause.__context__
        raise


def _run_in_dask_driver(transform: Any, placement: Placement, overlap: int) -> None:
    """In a process of its own, Dask needs no `__main__` guard in the user's script and no idle event loop."""
    quiet = "-Wignore::UserWarning:multiprocessing.resource_tracker"
    command = [sys.executable, "-P", quiet, "-m", "pairsift.runners.dask_driver"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as driver:
        assert driver.stdin
        assert driver.stdout
        try:
            pickle.dump((transform, placement, overlap), driver.stdin)
            driver.stdin.flush()
            problem = pickle.load(driver.stdout)
        except (EOFError, BrokenPipeError):
            problem = PairsiftError("The Dask cluster ended unexpectedly. Run the same command again to resume.")
        finally:
            driver.stdin.close()  # which tells the driver to stop
    if problem:
        raise problem
