"""A URL on its way through the downloader, and one turn that it gets at a host."""

import asyncio
import math
from dataclasses import dataclass
from typing import IO

from yarl import URL

from pairsift.schemas.reasons import Rejected


@dataclass(slots=True, eq=False)
class Download:
    first_url: URL
    # Where the redirects have led so far.
    url: URL
    # The result is a body or a Rejected. An exception is trouble of our own.
    outcome: asyncio.Future[IO[bytes] | Rejected]
    # Lower numbers start first.
    order: int
    # Time spent queueing for a host is not the server's fault, and is not taken off.
    seconds_left: float
    # Whether it waits for a Crawl-delay however long that holds up the run.
    is_patient: bool
    # The scheduler's count of idle seconds, when this joined its host's queue.
    queued_at: float = 0
    redirects: int = 0
    attempt: int = 0
    own_troubles: int = 0


@dataclass(slots=True, eq=False)
class Turn:
    download: Download
    # When the request began or last received anything.
    heard_at: float
    # Set if the host is not to be asked at all.
    refusal: Rejected | None
    # When the image's headers came.
    answered_at: float = math.inf


def read_body(body: IO[bytes]) -> bytes:
    """A body is handed on with its position at its end. This closes it."""
    with body:
        body.seek(0)
        return body.read()


def discard(outcome: IO[bytes] | Rejected) -> None:
    if not isinstance(outcome, Rejected):
        outcome.close()
