"""Output folders that are not datasets: exports, batches and labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pairsift.curation.io.atomic import atomic_write_text, temporary_files_in
from pairsift.curation.io.files import is_occupied
from pairsift.curation.store.locking import lock
from pairsift.schemas.errors import PairsiftError


@contextmanager
def claim_folder(folder: Path, **purpose: object) -> Iterator[None]:
    """A folder may be written if it is empty, or if a run with the same purpose began it."""
    claim, wanted = folder / ".pairsift-claim", json.dumps(purpose, sort_keys=True)

    def require_free() -> None:
        if (folder.is_file() or is_occupied(folder)) and not (claim.exists() and claim.read_text() == wanted):
            raise PairsiftError(f"{folder} holds files from another command, input or settings. Choose a new folder.")

    require_free()
    with lock(folder, folder):
        require_free()
        for temporary in [found for each in [folder, *folder.glob("*/")] for found in temporary_files_in(each)]:
            temporary.unlink(missing_ok=True)
        atomic_write_text(claim, wanted)
        yield
