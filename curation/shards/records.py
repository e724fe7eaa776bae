"""What goes into a shard's stages, and what comes out."""

from typing import NamedTuple

from pairsift.curation.sources.payloads import Payload
from pairsift.curation.store.layout import RowResult
from pairsift.schemas.reasons import Rejected


class InputRow(NamedTuple):
    position: int
    caption: str | None
    listed_sha256: str | None
    listed_boxes: object


class InputImage(NamedTuple):
    """One image, and the rows of a shard that show it."""

    rows: list[InputRow]
    payload: Payload
    # What an earlier download recorded of the original, as JSON.
    provenance: str | None


class Outcome(NamedTuple):
    position: int
    result: RowResult
    image: bytes | None = None


def rejection(position: int, problem: Rejected, known: RowResult | None = None) -> Outcome:
    return Outcome(position, {**(known or {}), "reason": problem.reason, "detail": problem.detail})
