"""What every call of the API shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pairsift.curation.io.scratch import remove_abandoned_scratch, scratch_folder
from pairsift.progress_bar import ProgressBar
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError, first_line, is_out_of_memory, is_storage_error
from pairsift.schemas.inputs import TableInput
from pairsift.schemas.options import InputOptions

Settings = TypeVar("Settings", bound=InputOptions)
Inputs = PathLike | Sequence[PathLike]
InputsOrTables = PathLike | TableInput | Sequence[PathLike | TableInput]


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


@contextmanager
def as_files(inputs: InputsOrTables, options: Settings) -> Iterator[tuple[list[str], Settings]]:
    """Tables in memory become temporary files. Their paths then start from the current folder, unless `root` is set."""
    given = list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    if not (tables := [each for each in given if isinstance(each, TableInput)]):
        yield list(map(str, given)), options
        return
    from pairsift.curation.sources.frames import save_table

    if len(tables) < len(given) and not options.root:
        raise PairsiftError("Give tables and files in separate calls, or set `root` for the paths in all of them.")
    with scratch_folder() as scratch:
        paths = [str(save_table(each, scratch) if isinstance(each, TableInput) else each) for each in given]
        yield paths, options.model_copy(update={"root": options.root or str(Path.cwd())})
