"""A subprocess that holds one object, and calls functions on it for its parent.

It is a plain subprocess. Those of multiprocessing and its relatives cannot be started by Dask's daemonic
workers, import the user's script again, and break a whole pool when one dies.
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
from array import array
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, Concatenate

from pairsift.schemas.errors import PairsiftError, first_line, is_storage_error

_MAPPED_BYTES = 1 << 20
_HEADER = struct.Struct("<QQ")
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    # Otherwise glibc returns each image's memory to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class ProcessDied(Exception):
    """The process has died."""


class HelperProcess[State]:
    """Holds what `setup` returns. It ends with its parent, or after `idle_seconds` with no call."""

    def __init__(self, setup: Callable[[], State], idle_seconds: float | None = None) -> None:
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
        self._is_ready, self._calling = False, threading.Lock()
        with suppress(ConnectionError):  # the first call says why
            _send(self._socket, _packed((setup, idle_seconds)))

    def call[Output, **Arguments](
        self,
        function: Callable[Concatenate[State, Arguments], Output],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Output:
        """Returns or raises what the function does there. Calls from several threads take turns."""
        message = _packed((function, arguments, keywords))
        with self._calling:
            if self._socket.fileno() < 0:
                raise ProcessDied
            if not self._is_ready:
                self._wait_until_ready()
            try:
                _send(self._socket, message)
                reply: tuple[Output, Exception | None] = _receive(self._socket)
            except EOFError, ConnectionError:
                raise ProcessDied from None
        if reply[1]:
            raise reply[1]
        return reply[0]

    def _wait_until_ready(self) -> None:
        assert self._child.stderr
        try:
            _receive(self._socket)
        except EOFError, ConnectionError:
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
        self.kill()
        with self._calling, self._child:
            self._socket.close()


def _packed(value: object) -> list[memoryview]:
    """Arrays travel beside the pickle, so that the system copies them while the interpreter's lock is free."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
    sizes = array("q", map(len, parts))
    return [memoryview(_HEADER.pack(len(parts), 8 * len(parts) + sum(sizes)) + sizes.tobytes()), *parts]


def _send(connection: socket.socket, parts: list[memoryview]) -> None:
    for part in parts:
        connection.sendall(part, getattr(socket, "MSG_NOSIGNAL", 0))


def _receive(connection: socket.socket) -> Any:
    count, size = _HEADER.unpack(_read(connection, _HEADER.size))
    data = _read(connection, size)
    bounds = accumulate(data[: 8 * count].cast("q"), initial=8 * count)
    body, *buffers = (data[start:end] for start, end in pairwise(bounds))
    return pickle.loads(body, buffers=buffers)


def _read(connection: socket.socket, size: int) -> memoryview:
    # Mapped apart, as glibc would keep a large block's memory for each of the many threads that receive.
    whole = rest = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE) if size > _MAPPED_BYTES else bytearray(size))
    while rest:
        if not (received := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[received:]
    return whole


def serve() -> None:
    """The life of a helper process."""
    connection = socket.socket(fileno=0)
    connection.settimeout(None)
    setup, idle_seconds = _receive(connection)
    state = setup()
    os.dup2(1, 2)  # codecs print their complaints about damaged files
    _send(connection, _packed(None))
    with suppress(EOFError, ConnectionError):
        while select.select([connection], [], [], idle_seconds)[0]:
            _send(connection, _answer(connection, state))
    os._exit(0)  # without waiting for any thread that the state has started


def _answer(connection: socket.socket, state: object) -> list[memoryview]:
    function, arguments, keywords = _receive(connection)
    try:
        return _packed((function(state, *arguments, **keywords), None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:  # some libraries' errors cannot be rebuilt
            return _packed((None, (OSError if is_storage_error(error) else RuntimeError)(first_line(error))))
        return _packed((None, error))
