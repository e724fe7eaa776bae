"""A command writes only in a folder that is empty, or that it began."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pairsift.curation.io.atomic import atomic_write_text, temporary_files_in
from pairsift.curation.io.files import is_occupied, read_record
from pairsift.curation.store.locking import lock
from pairsift.schemas.errors import PairsiftError


def require_own(folder: Path, read_record: Callable[[], object]) -> None:
    """For a folder whose own record says what it holds."""
    if is_occupied(folder) and read_record() is None:
        raise PairsiftError(f"{folder} holds files that this command did not write. Choose a new folder.")


@contextmanager
def claim_folder(folder: Path, **purpose: object) -> Iterator[None]:
    """For exports, batches and labels. Only a run with the same purpose may go on with one."""
    claim, wanted = folder / ".pairsift-claim", json.dumps(purpose, sort_keys=True)

    def require_free() -> None:
        if (folder.is_file() or is_occupied(folder)) and not (claim.exists() and read_record(claim) == wanted.encode()):
            raise PairsiftError(f"{folder} holds files from another command, input or settings. Choose a new folder.")

    require_free()
    with lock(folder, folder):
        require_free()
        for temporary in [found for each in [folder, *folder.glob("*/")] for found in temporary_files_in(each)]:
            temporary.unlink(missing_ok=True)
        atomic_write_text(claim, wanted)
        yield
