"""Calling pairsift in a process that is killed just before it renames, links or deletes a chosen file."""

import multiprocessing
import os
import signal
from itertools import count

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [f"pairsift.{name}" for name in ("pipelines.curate", "pipelines.index", "runners.execution", "gallery")]
)


def call_until(step, function, *arguments, **options):
    """Returns whether the process was killed, which it is not if the call takes fewer steps."""
    process = _PROCESSES.Process(target=_call, args=(step, dict(os.environ), function, arguments, options))
    process.start()
    process.join(120)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _call(step, environment, function, arguments, options):
    def fatal(real):
        return lambda *given, **how: (
            os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else real(*given, **how)
        )

    steps = count()
    os.environ.update(environment)
    os.replace, os.link, os.rmdir = fatal(os.replace), fatal(os.link), fatal(os.rmdir)
    function(*arguments, **options)
