"""Keeping a long run's memory flat."""

import ctypes
import time

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only
_SECONDS_BETWEEN_TRIMS = 3


class HeapTrimmer:
    """Small results that outlive a batch split the holes that its tensors leave, and glibc keeps the pieces."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _SECONDS_BETWEEN_TRIMS

    def trim_if_due(self) -> None:
        if _TRIM and time.monotonic() > self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_TRIMS
            _TRIM(ctypes.c_size_t(0))
