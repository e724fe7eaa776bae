"""What a server's answer means: a body, a redirect, or a reason for rejecting the row."""

import asyncio
import time
from collections.abc import Collection
from tempfile import SpooledTemporaryFile
from typing import IO

from aiohttp import ClientResponse
from yarl import URL

from pairsift.curation.fetch.downloads import Turn
from pairsift.curation.fetch.guards import parse_url
from pairsift.curation.fetch.hosts import retry_after
from pairsift.curation.fetch.opt_outs import MAX_ROBOTS_BYTES, header_refusal
from pairsift.schemas.reasons import Reason, Rejected

# 203 is a whole body that a proxy or a cache may have changed.
_WHOLE_BODY = (200, 203)
_SHORT_PAGE = 16_384


class SlowDown(Rejected):
    """HTTP 429 or 503."""

    seconds: float | None = None


async def read_image(
    response: ClientResponse, turn: Turn, agents: Collection[str], max_bytes: int, in_memory: int
) -> IO[bytes] | URL:
    """A body, of which more than `in_memory` bytes go to disk, or where to look instead."""
    target = await _redirect(response, turn.download.url)
    if response.status not in _WHOLE_BODY and target is None:
        reason = Reason.NOT_FOUND if response.status in (404, 410) else Reason.HTTP_REFUSED
        raise Rejected(reason, f"HTTP {response.status}")
    if rule := header_refusal(response.headers.getall("X-Robots-Tag", ()), agents):
        raise Rejected(Reason.OPTED_OUT, f"X-Robots-Tag: {rule}")
    if target is not None:
        return target
    body = SpooledTemporaryFile(in_memory)  # noqa: SIM115
    try:
        if (response.content_length or 0) <= max_bytes:
            while body.tell() <= max_bytes:
                turn.heard_at = time.monotonic()
                if not (chunk := await response.content.readany()):
                    return body
                body.write(chunk)
        raise Rejected(Reason.TOO_MANY_BYTES, f"over {max_bytes} bytes")
    except BaseException:
        body.close()
        raise


async def read_robots(response: ClientResponse) -> bytes | URL:
    """The file, which is empty if there is none, or where to look instead."""
    if response.status in _WHOLE_BODY:
        return await _read_at_most(response, MAX_ROBOTS_BYTES)
    return await _redirect(response, response.url) or b""


async def _redirect(response: ClientResponse, url: URL) -> URL | None:
    """Where the response points to, if anywhere. Raises for a failure that may pass."""
    status = response.status
    if status in _WHOLE_BODY:
        return None
    if status in (429, 503):
        request = SlowDown(Reason.RATE_LIMITED if status == 429 else Reason.SERVER_ERROR, f"HTTP {status}")
        request.seconds = retry_after(response.headers.get("Retry-After"))
        raise request
    if status >= 500 or status in (407, 408):
        raise Rejected(Reason.SERVER_ERROR, f"HTTP {status}")
    if response.content_length is not None and response.content_length < _SHORT_PAGE:
        await _read_at_most(response, _SHORT_PAGE)  # this keeps the connection, which saves a handshake
    location = response.headers.get("Location")
    return parse_url(location, url) if location and status in (301, 302, 303, 307, 308) else None


async def _read_at_most(response: ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial
