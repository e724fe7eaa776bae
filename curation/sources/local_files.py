"""Local paths from an input list, which is treated as untrusted."""

import hashlib
import os
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

from pairsift.curation.io.files import is_remote, open_file
from pairsift.curation.io.processes import ProcessPool
from pairsift.schemas.errors import is_shortage
from pairsift.schemas.reasons import Reason, Rejected

# Marking fewer files takes less time than starting a process.
_WORTH_PROCESSES = 10_000
_FILES_AT_A_TIME, _MOST_PROCESSES = 1250, 8


def file_within(root: Path, relative: str) -> Path:
    """The file at `relative`, unless that leaves `root` (by a link too). `root` is already resolved."""
    try:
        if is_remote(root) and "://" in relative:  # joining would switch to that address
            raise ValueError
        if not is_remote(root) and _is_plain_file(root, relative):
            return root / relative
        path = (root / relative).resolve()
        if not path.is_relative_to(root):
            raise Rejected(Reason.OUTSIDE_ROOT, "the path is outside the input's folder; use --root to allow it")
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


class MarkReader:
    """Gives each file under `root` a short hash of its content, or None if it cannot be read."""

    def __init__(self, root: Path) -> None:
        self._mark, self._pool = partial(_mark_of, root), ProcessPool(min(_MOST_PROCESSES, os.cpu_count() or 1))

    def __call__(self, paths: Sequence[str | None]) -> list[str | None]:
        if len(paths) < _WORTH_PROCESSES:
            return list(map(self._mark, paths))
        parts = (paths[start : start + _FILES_AT_A_TIME] for start in range(0, len(paths), _FILES_AT_A_TIME))
        threads = ThreadPoolExecutor(self._pool.size)
        try:
            marks = chain.from_iterable(threads.map(partial(self._pool.map, self._mark), parts))
            return [mark if isinstance(mark, str) else None for mark in marks]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._pool.close()


def _mark_of(root: Path, relative: str | None) -> str | None:
    try:
        return sampled_digest(file_within(root, relative or ""), block=4096)[:16]
    except (Rejected, OSError) as error:
        if is_shortage(error):
            raise
        return None


def sampled_digest(path: Path, block: int) -> str:
    """A hash of a file's size, start, middle and end, for files too many or too large to read twice."""
    with open_file(path) as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for start in (0, size // 2, max(0, size - block)):
            file.seek(start)
            digest.update(file.read(block))
    return digest.hexdigest()
