"""Temporary folders. They can hold images and captions, so those of a killed run are removed by the next one."""

import os
import shutil
import socket
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir


def scratch_path() -> Path:
    """A name that nothing has yet."""
    return Path(gettempdir(), f"{_prefix()}-{os.getpid()}-{uuid.uuid4().hex}")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    (folder := scratch_path()).mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_scratch() -> None:
    for folder in Path(gettempdir()).glob(f"{_prefix()}-*-*"):
        with suppress(PermissionError, ValueError):
            try:
                os.kill(int(folder.name.split("-")[2]), 0)
            except ProcessLookupError:
                shutil.rmtree(folder, ignore_errors=True)


@cache
def _prefix() -> str:
    """Containers and machines can share a temporary folder, but not their process ids."""
    namespace = Path("/proc/self/ns/pid")
    machine = f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}"
    return f"pairsift-{zlib.crc32(machine.encode()):08x}"
