"""Functions for other processes to run, which must be importable by name."""

import os
import signal
import time
from pathlib import Path


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def act(item):
    if isinstance(item, Path):
        is_first = not item.exists()
        item.touch()
        if is_first:
            time.sleep(600) if item.name == "hang" else crash()
        return "survived"
    if item == "no memory":
        raise MemoryError
    return {"crash": crash, "pid": os.getpid, "divide": lambda: 1 / 0}.get(item, lambda: item)()
