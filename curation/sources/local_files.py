"""Paths that come from a list, which is a stranger's file."""

import hashlib
import os
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from pairsift.curation.files import is_remote
from pairsift.curation.processes import ProcessPool
from pairsift.schemas.reasons import Reason, Rejected

# Marking fewer files takes less time than starting a process.
_FILES_FOR_A_PROCESS = 5000


def file_within(root: Path, relative: str) -> Path:
    """The file at `relative`, unless that leaves `root` (by a link too). `root` is already resolved."""
    try:
        if is_remote(root) and "://" in relative:  # joining would switch to that address
            raise ValueError
        if not is_remote(root) and _is_plain_file(root, relative):
            return root / relative
        path = (root / relative).resolve()
        if not path.is_relative_to(root):
            raise Rejected(Reason.OUTSIDE_ROOT, "the path leaves the input's folder; --root widens it")
        if path.is_file():
            return path
    except (OSError, ValueError, RuntimeError):  # a name too long, a NUL, a loop of links
        pass
    raise Rejected(Reason.FILE_MISSING, "no such file")


def _is_plain_file(root: Path, relative: str) -> bool:
    """Whether the path goes straight down through no link. Resolving it takes four times as long."""
    path, mode = str(root), 0
    for part in relative.split("/"):
        try:
            if part in ("", "..") or stat.S_ISLNK(mode := os.lstat(path := f"{path}/{part}").st_mode):
                return False
        except OSError:
            return False
    return stat.S_ISREG(mode)


def marks_of(root: Path, paths: Sequence[str | None]) -> list[str | None]:
    """For each file a short hash of its content, or None if it cannot be read."""
    mark, size = partial(_mark_of, root), _FILES_FOR_A_PROCESS
    if len(paths) <= size:
        return list(map(mark, paths))
    from dask.system import cpu_count  # the pool's processes import this module too

    with ThreadPoolExecutor(cores := cpu_count()) as threads, closing(ProcessPool(cores)) as pool:
        parts = threads.map(partial(pool.map, mark), (paths[n : n + size] for n in range(0, len(paths), size)))
        return [found if isinstance(found, str) else None for part in parts for found in part]


def _mark_of(root: Path, relative: str | None) -> str | None:
    try:
        return sampled_digest(file_within(root, relative or ""), block=4096)[:16]
    except (Rejected, OSError):
        return None


def sampled_digest(path: Path, block: int) -> str:
    """A hash of a file's size, start, middle and end, for files too many or too large to read twice."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for start in (0, size // 2, max(0, size - block)):
            file.seek(start)
            digest.update(file.read(block))
    return digest.hexdigest()
