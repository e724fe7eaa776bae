"""Local paths from an input list, which is treated as untrusted."""

import hashlib
import os
import stat
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from pairsift.curation.io.files import is_file, is_remote, open_file
from pairsift.curation.io.processes import Crashed, ProcessPool
from pairsift.curation.io.storage_faults import stopping_at_faults
from pairsift.schemas.reasons import Reason, Rejected

# Reading fewer files takes less time than starting a process.
_WORTH_PROCESSES = 10_000
_FILES_AT_A_TIME, _MOST_PROCESSES = 1250, 8
_OUTSIDE = "the path is outside the input's folder; use --root to allow it"


def file_within(root: Path, relative: str) -> Path:
    """The file at `relative`, unless that leaves `root` (by a link too). `root` is already resolved."""
    try:
        if is_remote(root) and "://" in relative:  # joining would switch to that address
            raise ValueError
        if not is_remote(root) and _is_plain_file(root, relative):
            return root / relative
        # A list made on macOS spells accents in another way than the files that were copied from there.
        for spelling in dict.fromkeys([relative, normalize("NFC", relative), normalize("NFD", relative)]):
            with stopping_at_faults(root, relative):
                if not (path := (root / spelling).resolve()).is_relative_to(root):
                    raise Rejected(Reason.OUTSIDE_ROOT, _OUTSIDE)
                if is_file(path):
                    return path
    except OSError, ValueError, RuntimeError:  # a name too long, a NUL, a loop of links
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


class FileReader[Output]:
    """Applies `read` to files, in processes if they are many. A file that kills one gives None."""

    def __init__(self, read: Callable[[str], Output | None]) -> None:
        self._read, self._pool = read, ProcessPool(min(_MOST_PROCESSES, os.cpu_count() or 1))

    def __call__(self, paths: Sequence[str]) -> list[Output | None]:
        if len(paths) < _WORTH_PROCESSES:
            return list(map(self._read, paths))
        parts = (paths[start : start + _FILES_AT_A_TIME] for start in range(0, len(paths), _FILES_AT_A_TIME))
        threads = ThreadPoolExecutor(self._pool.size)
        try:
            found = chain.from_iterable(threads.map(partial(self._pool.map, self._read), parts))
            return [None if isinstance(each, Crashed) else each for each in found]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._pool.close()


def read_within[Output](read: Callable[[Path], Output], root: Path, relative: str | None) -> Output | None:
    """None for a file that cannot be read."""
    try:
        with stopping_at_faults(root, relative or ""):
            return read(file_within(root, relative or ""))
    except Rejected, OSError:
        return None


def is_file_within(root: Path, relative: str) -> bool:
    return read_within(str, root, relative) is not None


def mark_of(root: Path, relative: str | None) -> str | None:
    """A short hash of a file's content, which tells apart two folders' files of the same name."""
    return read_within(lambda path: sampled_digest(path, block=4096)[:16], root, relative)


def sampled_digest(path: Path, block: int) -> str:
    """A hash of a file's size, start, middle and end, for files too many or too large to read twice."""
    with open_file(path) as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for start in (0, size // 2, max(0, size - block)):
            file.seek(start)
            digest.update(file.read(block))
    return digest.hexdigest()
