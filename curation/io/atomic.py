"""Writing and moving files so that each appears whole or not at all, on this machine or in an object store."""

import errno
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from pairsift.curation.io.files import copy_file, filesystem_of, is_remote, make_folder
from pairsift.curation.io.scratch import scratch_folder

_TEMPORARY_FILE = re.compile(r"\..*[0-9a-f]{32}\.draft")
_MOVES_AT_A_TIME, _FLUSHES_AT_A_TIME = 32, 8
_CONDITIONAL_WRITE_TRIES = 6


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def flushing() -> Iterator[Callable[[Path], None]]:
    """Files that are handed over are on the disk when the block ends. Their writer does not wait for each."""
    with ThreadPoolExecutor(_FLUSHES_AT_A_TIME) as pool:
        flushes: list[Future[None]] = []
        yield lambda path: None if is_remote(path) else flushes.append(pool.submit(flush, path))
        for each in flushes:
            each.result()


def move_file(source: Path, target: Path) -> None:
    """Readers of `target` see the old file or the new one. In a store the source stays behind."""
    if is_remote(source):
        filesystem, name = filesystem_of(source)
        filesystem.cp_file(name, filesystem_of(target)[1])
    elif is_remote(target):
        copy_file(source, target)
    else:
        target.parent.mkdir(exist_ok=True)
        try:
            source.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # the target's folder may be a link to another disk
                raise
            with atomic_write(target) as temporary:
                shutil.copyfile(source, temporary)
            source.unlink()


def move_files(moves: Iterable[tuple[Path, Path]]) -> None:
    with ThreadPoolExecutor(_MOVES_AT_A_TIME) as pool:
        for moved in [pool.submit(move_file, *move) for move in moves]:
            moved.result()


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[Path]:
    """A local file to write, which then appears at `path` whole or not at all.

    Unless it is `durable`, a power cut may cut it short.
    """
    if is_remote(path):
        with scratch_folder() as scratch:
            yield scratch / path.name
            copy_file(scratch / path.name, path)
        return
    make_folder(path.parent)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        yield temporary
        if durable:
            flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def temporary_files_in(folder: Path) -> list[Path]:
    """Unless another run is writing there, these were left by one that was killed."""
    return (
        [] if is_remote(folder) else [path for path in folder.glob(".*.draft") if _TEMPORARY_FILE.fullmatch(path.name)]
    )


def atomic_write_text(path: Path, content: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content.encode())


def create_once(path: Path, content: str) -> bool:
    """Write a whole file unless it exists. Of several writers, exactly one succeeds."""
    if is_remote(path):
        return _create_in_store(path, content)
    temporary = path.with_name(f".{uuid.uuid4().hex}.draft")
    atomic_write_text(temporary, content)
    try:
        os.link(temporary, path)
    except FileExistsError:
        return False
    except OSError:  # exFAT and many network shares have no hard links
        with FileLock(path.parent / ".lock"):
            if path.exists():
                return False
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return True


def _create_in_store(path: Path, content: str, tries: int = _CONDITIONAL_WRITE_TRIES) -> bool:
    filesystem, name = filesystem_of(path)
    try:
        filesystem.pipe_file(name, content.encode(), mode="create")
    except FileExistsError:
        return False
    except PermissionError:
        raise
    except OSError:  # such as HTTP 409, while another write to that name is under way and may yet fail
        if path.exists():
            return False
        if tries == 1:
            raise
        time.sleep(0.1 * 2 ** (_CONDITIONAL_WRITE_TRIES - tries))
        return _create_in_store(path, content, tries - 1)
    return True
