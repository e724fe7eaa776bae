"""Running a pipeline in this process, or on another Beam runner."""

from collections.abc import Sequence
from typing import Any

from pairsift.runners.placement import Placement
from pairsift.runners.quiet_beam import FnApiRunner, PipelineOptions, beam, quietly, without_notebook_labels
from pairsift.schemas.errors import PairsiftError, first_line, is_storage_error


def run_pipeline(transform: Any, placement: Placement) -> None:
    """Run one straight pipeline to its end. Errors come back as they were raised, not as Beam wraps them."""
    if placement.runner == "local":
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


def run_with(runner: Any, transform: Any, flags: Sequence[str]) -> Any:
    try:
        with quietly(), beam.Pipeline(runner, PipelineOptions(flags)) as pipeline, without_notebook_labels():
            pipeline | transform
        return pipeline.result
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
