"""What every call of the API shares."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pairsift.curation.io.scratch import remove_abandoned_scratch, scratch_folder
from pairsift.progress_bar import ProgressBar
from pairsift.runners.dask_session import dask_session
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError, first_line, is_out_of_memory, is_storage_error
from pairsift.schemas.inputs import TableInput
from pairsift.schemas.options import InputOptions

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
    with user_errors(), ProgressBar() as progress, dask_session():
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
def as_files[Settings: InputOptions](inputs: InputsOrTables, options: Settings) -> Iterator[tuple[list[str], Settings]]:
    """The paths in a table in memory start from the current folder, unless `root` is set."""
    given = list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    if (tables := sum(isinstance(each, TableInput) for each in given)) and not options.root:
        if tables < len(given):
            raise PairsiftError("Give tables and files in separate calls, or set `root` for the paths in all of them.")
        options = options.model_copy(update={"root": str(Path.cwd())})
    with ExitStack() as files:
        yield [str(files.enter_context(as_file(each))) for each in given], options


@contextmanager
def as_file(table: Any) -> Iterator[Any]:
    """A table in memory becomes a temporary file. Anything else stays as it is."""
    if not isinstance(table, TableInput):
        yield table
        return
    from pairsift.curation.sources.frames import save_table

    with scratch_folder() as scratch:
        yield save_table(table, scratch)
