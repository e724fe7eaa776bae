"""Failures of this machine or its set-up, which must never be recorded against a row."""

import resource
from contextlib import suppress
from pathlib import Path

from pairsift.schemas.errors import PairsiftError

MOST_CONNECTIONS = 4096
# For shards' files, decoders and imports, where they share the downloader's process.
_SPARE_DESCRIPTORS = 96


class OwnTrouble(PairsiftError):
    """It may pass, so the request is made again a few times before the run stops."""


class Shortage(OwnTrouble):
    """It may pass with fewer connections."""


def connections_allowed() -> int:
    """Raises the limit on open files if it can. A download may need two: its socket, and a file for its body."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    unlimited, wanted = resource.RLIM_INFINITY, 10_240  # the most that macOS grants
    if soft != unlimited and soft < wanted:
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard == unlimited else min(hard, wanted), hard))
        in_use = len(list(Path("/dev/fd").iterdir()))
        spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - in_use - _SPARE_DESCRIPTORS
        return max(4, min(MOST_CONNECTIONS, spare // 2))
    return MOST_CONNECTIONS
