"""A pool of processes for pure functions, in which a crash costs one item.

They are plain subprocesses. Those of multiprocessing and its relatives cannot be started by Dask's daemonic
workers, import the user's script again, and break the whole pool when one dies.
"""

import mmap
import os
import pickle
import select
import socket
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pairsift.schemas.errors import PairsiftError, first_line, is_storage_error

Item = TypeVar("Item")
Result = TypeVar("Result")

# A cluster's workers and a notebook's kernel outlive their jobs, so a process with no work ends by itself.
IDLE_SECONDS = 60
# A thread of the parent that loses its core while it holds the interpreter's lock stalls every stage.
_NICENESS = 10
_MAPPED_BYTES = 1 << 20
_HEADER = struct.Struct("<QQ")
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    # Otherwise glibc returns each image's memory to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Crashed(NamedTuple):
    """Stands for the result of an item that kills any process that works on it."""


class _Lost(Exception):
    """A process died or ran out of memory."""


class ProcessPool:
    """Safe to call from many threads. Processes start on demand, and each first runs `setup`."""

    def __init__(self, size: int, setup: Callable[[], object] = object) -> None:
        self.size, self._setup = size, setup
        self._slots, self._taking_all, self._changing = threading.Semaphore(size), threading.Lock(), threading.Lock()
        self._all: set[_Process] = set()
        self._idle: list[_Process] = []
        self._closed = False

    def start(self, count: int) -> None:
        """Have this many processes get ready now, without waiting for them."""
        with self._changing:
            self._idle += [_Process(self._setup) for _ in range(count - len(self._all))]
            self._all.update(self._idle)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | Crashed]:
        """Apply `function` to the items in one process, and wait for the results."""
        with suppress(_Lost), self._slots:
            return list(self._call(function, items))
        if len(items) > 1:
            return [result for item in items for result in self.map(function, [item])]
        return [self._last_try(function, items[0])]

    def close(self) -> None:
        with self._changing:
            self._closed, processes, idle = True, list(self._all), self._idle
            self._idle = []
        for process in processes:
            process.kill()
        for process in idle:  # the others' callers clean up after them
            process.close()

    def _last_try(self, function: Callable[[Item], Result], item: Item) -> Result | Crashed:
        """In a new process and with the others at rest, so that a stray kill or their memory condemns no item."""
        with self._taking_all, ExitStack() as slots:
            for _ in range(self.size):
                slots.enter_context(self._slots)
            try:
                return self._call(function, [item], fresh=True)[0]
            except _Lost as loss:
                if isinstance(loss.__cause__, MemoryError):
                    raise PairsiftError(
                        "There is not enough memory to decode an image. Free some and run the same command again."
                    ) from None
                return Crashed()

    def _call(self, function: Callable[[Item], Result], items: Sequence[Item], fresh: bool = False) -> list[Result]:
        process = self._take(fresh)
        try:
            results, error = process.call(function, items)
            if isinstance(error, MemoryError):
                raise _Lost from error
        except BaseException:
            self._discard(process)
            if self._closed:
                raise CancelledError from None
            raise
        with self._changing:
            if not (closed := self._closed):
                self._idle.append(process)
        if closed:
            self._discard(process)
        if error:
            raise error
        return results

    def _take(self, fresh: bool) -> "_Process":
        while True:
            with self._changing:
                if self._closed:
                    raise CancelledError
                if not self._idle:
                    self._all.add(process := _Process(self._setup))
                    return process
                process = self._idle.pop()
            if process.is_alive() and not fresh:
                return process
            self._discard(process)

    def _discard(self, process: "_Process") -> None:
        process.close()
        with self._changing:
            self._all.discard(process)


class _Process:
    def __init__(self, setup: Callable[[], object]) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)  # whatever default the host program has set
        path = os.pathsep.join(entry for entry in sys.path if entry and isinstance(entry, str))
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": path},
                process_group=0,  # Ctrl-C is for the parent
            )
        self._is_ready = False
        with suppress(ConnectionError):  # the first call says why
            _send(self._socket, _packed(setup))

    def call(self, function: Callable[[Item], Result], items: Sequence[Item]) -> tuple[list[Result], Exception | None]:
        message = _packed((function, items))
        if not self._is_ready:
            self._wait_until_ready()
        try:
            _send(self._socket, message)
            reply: tuple[list[Result], Exception | None] = _receive(self._socket)
        except (EOFError, ConnectionError):
            raise _Lost from None
        return reply

    def _wait_until_ready(self) -> None:
        assert self._child.stderr
        try:
            _receive(self._socket)
        except (EOFError, ConnectionError):
            said = self._child.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = said or f"exit status {self._child.wait()}"
            raise PairsiftError(
                f"A helper process does not start ({cause}). Check the installation and the free memory."
            ) from None
        self._child.stderr.close()
        self._is_ready = True

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        with self._child, self._socket:
            self.kill()


def _packed(value: object) -> list[memoryview]:
    """Arrays travel beside the pickle, so that the system copies them while the interpreter's lock is free."""
    arrays: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(body), *(array.raw() for array in arrays)]
    sizes = np.array([len(part) for part in parts], np.int64)
    return [memoryview(_HEADER.pack(len(parts), sizes.nbytes + int(sizes.sum())) + sizes.tobytes()), *parts]


def _send(connection: socket.socket, parts: list[memoryview]) -> None:
    for part in parts:
        connection.sendall(part, getattr(socket, "MSG_NOSIGNAL", 0))


def _receive(connection: socket.socket) -> Any:
    count, size = _HEADER.unpack(_read(connection, _HEADER.size))
    data = _read(connection, size)
    ends = (8 * count + np.frombuffer(data, np.int64, count).cumsum()).tolist()
    body, *arrays = (data[start:end] for start, end in zip([8 * count, *ends], ends, strict=False))
    return pickle.loads(body, buffers=arrays)


def _read(connection: socket.socket, size: int) -> memoryview:
    # Mapped apart, as glibc would keep a large block's memory for each of the many threads that receive.
    whole = rest = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE) if size > _MAPPED_BYTES else bytearray(size))
    while rest:
        if not (received := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[received:]
    return whole


def serve() -> None:
    """The life of one process of a pool."""
    with suppress(OSError):  # when memory runs out, Linux should kill this process and not its parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(_NICENESS)
    connection = socket.socket(fileno=0)
    connection.settimeout(None)
    _receive(connection)()
    os.dup2(1, 2)  # codecs print their complaints about strangers' files
    _send(connection, _packed(None))
    with suppress(EOFError, ConnectionError):
        while select.select([connection], [], [], IDLE_SECONDS)[0]:
            _send(connection, _answer(connection))


def _answer(connection: socket.socket) -> list[memoryview]:
    function, items = _receive(connection)
    try:
        return _packed(([function(item) for item in items], None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:  # some libraries' errors cannot be rebuilt
            return _packed(([], (OSError if is_storage_error(error) else RuntimeError)(first_line(error))))
        return _packed(([], error))
