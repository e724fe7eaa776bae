"""This machine's copies of the indices of datasets in object stores, which are mapped from disk."""

import hashlib
import os
from pathlib import Path

from pairsift.curation.io.files import is_remote, remove_tree


def local_index_folder(root: Path) -> Path:
    if not is_remote(root):
        return root / "index"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pairsift")
    return cache / hashlib.sha256(str(root).encode()).hexdigest()[:16]


def drop_stale_copies(root: Path) -> None:
    """A build that has left the store may hold rows that another machine has taken down."""
    for copy in local_index_folder(root).glob("*") if is_remote(root) else ():
        if not (root / "index" / copy.name).exists():
            remove_tree(copy)
