"""What every call of the API shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pairsift.curation.io.scratch import remove_abandoned_scratch
from pairsift.progress_bar import ProgressBar
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError, first_line, is_out_of_memory, is_storage_error

Inputs = PathLike | Sequence[PathLike]


@contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise PairsiftError(f"There is not enough memory for this job ({first_line(error)}).") from error
        if not is_storage_error(error):
            raise
        raise PairsiftError(f"{first_line(error)}. Fix that and run the same command again.") from error


@contextmanager
def showing_progress(stage: str = "Starting") -> Iterator[ProgressBar]:
    with user_errors(), ProgressBar() as progress:
        progress.stage(stage)
        remove_abandoned_scratch()
        yield progress


def names(inputs: Inputs) -> list[str]:
    return [
        str(path) for path in (inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs])
    ]


def announce(address: str) -> None:
    print(f"Serving at {address} (Ctrl-C stops it)", flush=True)
