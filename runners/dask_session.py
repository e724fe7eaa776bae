"""One Dask cluster for all the stages of a job.

In a process of its own, Dask needs no `__main__` guard in the user's script and no idle event loop.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from tempfile import TemporaryDirectory
from typing import Any

from pairsift.runners.workers import Packed, Work
from pairsift.schemas.errors import PairsiftError


class DaskSession:
    """The process starts with the first pipeline. After an error it ends, and its cluster's tasks with it."""

    def __init__(self) -> None:
        self._driver: subprocess.Popen[bytes] | None = None
        self._stack = ExitStack()

    def run(self, work: Work, tasks: Sequence[Any], overlap: int, is_last: bool) -> None:
        """Only workers unpickle the work, so the process between imports none of it."""
        driver = self._driver = self._driver or self._start()
        assert driver.stdin
        assert driver.stdout
        try:
            pickle.dump((work.packed(), list(map(Packed.of, tasks)), overlap, is_last), driver.stdin)
            driver.stdin.flush()
            if problem := pickle.load(driver.stdout):
                raise problem
        except EOFError, BrokenPipeError:
            self.close()
            raise PairsiftError("The Dask cluster ended unexpectedly. Run the same command again to resume.") from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver and driver.stdin:
            with suppress(BrokenPipeError):
                driver.stdin.close()  # which tells it to stop
        self._stack.close()

    def _start(self) -> subprocess.Popen[bytes]:
        scratch = self._stack.enter_context(TemporaryDirectory(prefix="pairsift-dask-", ignore_cleanup_errors=True))
        quiet = "-Wignore::UserWarning:multiprocessing.resource_tracker"
        command = [sys.executable, "-P", quiet, "-m", "pairsift.runners.dask_driver", scratch]
        pipes = subprocess.PIPE
        return self._stack.enter_context(subprocess.Popen(command, stdin=pipes, stdout=pipes, start_new_session=True))


_current = ContextVar[DaskSession | None]("dask session", default=None)


@contextmanager
def dask_session() -> Iterator[DaskSession]:
    """The session of the job that this thread is in, or else a new one."""
    if session := _current.get():
        yield session
        return
    token = _current.set(session := DaskSession())
    try:
        yield session
    finally:
        _current.reset(token)
        session.close()
