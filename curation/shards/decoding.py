"""The decoders' stage: a pure function from an image's bytes to all that a shard needs of it.

Decoder processes import this module, so it must not import Arrow or PyTorch.
"""

import hashlib
import json
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from pairsift.curation.encoders.preprocessing import Preprocessor, Tokens
from pairsift.curation.filters.images import FileSize, size_filters
from pairsift.curation.images.copies import Copier, Copy
from pairsift.curation.images.decoding import ImageFile, Pixels, is_flat
from pairsift.curation.images.faces import Box, parse_boxes
from pairsift.curation.shards.records import InputImage, InputRow
from pairsift.curation.store.layout import RowResult
from pairsift.schemas.options import DownloadOptions, IngestOptions
from pairsift.schemas.reasons import Reason, Rejected

# `curate` copies a larger image from a reduced decoding, which is quicker than shrinking all of its pixels.
_COPIED_FROM_ALL_PIXELS = 1_000_000


class DecodeRequest(NamedTuple):
    source: InputImage
    # Given if the image is to be scored.
    preprocessor: Preprocessor | None
    wants_copy: bool
    # Given on a second visit, which then need not hash the bytes three ways.
    facts: RowResult | None = None


@dataclass(slots=True)
class Decoded:
    # The SHA-256 of the bytes that were read, which for a copy is not the one in `facts`.
    digest: str = ""
    # What the bytes say of the original, and what the pixels add.
    facts: RowResult = field(default_factory=lambda: RowResult())
    seen: RowResult = field(default_factory=lambda: RowResult())
    # By position, the rows that cannot go on.
    problems: dict[int, Rejected] = field(default_factory=dict)
    pixels: Pixels | None = None
    tokens: dict[str, Tokens] = field(default_factory=dict)
    copy: Copy | Rejected | None = None
    decode_seconds: float = 0
    copy_seconds: float = 0

    def rows_left(self, source: InputImage) -> list[InputRow]:
        return [row for row in source.rows if row.position not in self.problems]

    def reject_rest(self, source: InputImage, problem: Rejected) -> None:
        self.problems |= {row.position: problem for row in self.rows_left(source)}


def decode(options: IngestOptions, request: DecodeRequest) -> Decoded:
    decoded, started = Decoded(), time.process_time()
    try:
        data = identify(request, options.max_bytes, decoded)
        boxes = _check_rows(request.source, decoded)
        if decoded.rows_left(request.source):
            picture = ImageFile(data, options.max_pixels, is_copy=decoded.facts["scored_on"] == "copy")
            boxes = boxes if _check_sizes(picture, decoded.facts, options) else ()
            if isinstance(options, DownloadOptions):
                _for_download(picture, boxes, options, decoded)
            else:
                _for_curate(picture, boxes, options, request, decoded)
    except Rejected as problem:
        decoded.reject_rest(request.source, problem)
    decoded.decode_seconds = time.process_time() - started - decoded.copy_seconds
    return decoded


def identify(request: DecodeRequest, max_bytes: int, decoded: Decoded) -> bytes:
    """Read the image, and note its hashes in `decoded`."""
    source = request.source
    data = source.payload.read(max_bytes)
    decoded.digest = sha256 = hashlib.sha256(data).hexdigest()
    recorded: RowResult = json.loads(source.provenance) if source.provenance else {"sha256": sha256}
    if request.facts:
        decoded.facts = request.facts
    elif recorded["sha256"] != sha256:
        decoded.facts = recorded | {"scored_on": "copy"}
    else:
        md5, sha1 = (hashlib.new(name, data, usedforsecurity=False).hexdigest() for name in ("md5", "sha1"))
        decoded.facts = {"scored_on": "original", "md5": md5, "sha1": sha1, "sha256": sha256}
    return data


def _check_rows(source: InputImage, decoded: Decoded) -> tuple[Box, ...]:
    """Returns the faces that any good row lists. They are blurred for all of the rows."""
    boxes, is_original = set[Box](), decoded.facts["scored_on"] == "original"
    for row in source.rows:
        try:
            if is_original and row.listed_sha256 and row.listed_sha256.strip().lower() != decoded.digest:
                raise Rejected(Reason.HASH_MISMATCH, "the bytes differ from the list's sha256")
            boxes.update(parse_boxes(row.listed_boxes))
        except Rejected as problem:
            decoded.problems[row.position] = problem
    return tuple(sorted(boxes))


def _check_sizes(picture: ImageFile, facts: RowResult, options: IngestOptions) -> bool:
    """Returns False for a padded or cropped copy, in which boxes no longer say where the faces are."""
    if facts["scored_on"] == "original" and (detail := FileSize(options.min_bytes).objection(len(picture.data))):
        raise Rejected(FileSize.reason, detail)
    recorded = [facts.get("original_width") or 0, facts.get("original_height") or 0]
    shorter, longer = sorted(recorded) if min(recorded) > 0 else (picture.shorter_side, picture.longer_side)
    for rule in size_filters(options):
        if detail := rule.objection(shorter, longer):
            raise Rejected(rule.reason, detail)
    return bool(abs(picture.shorter_side / picture.longer_side - shorter / longer) <= 0.02)


def _look_at(picture: ImageFile, scale: float, decoded: Decoded) -> Pixels:
    pixels = picture.pixels(scale)
    decoded.seen["flat"] = is_flat(pixels)
    if decoded.facts["scored_on"] == "original":
        decoded.seen["original_width"], decoded.seen["original_height"] = picture.upright_size
    return pixels


def _for_download(picture: ImageFile, boxes: tuple[Box, ...], options: DownloadOptions, decoded: Decoded) -> None:
    copier = Copier(options.model_copy(update={"resize_mode": "no"}) if options.keep_original else options)
    needs_no_change = picture.is_plain_jpeg and options.encode_format == "jpg" and not copier.changes_size(picture)
    as_served = not boxes and (options.keep_original or (options.skip_reencode and needs_no_change))
    # Bytes kept as served are still decoded, at the smallest scale, to prove that they are an image.
    pixels = _look_at(picture, 0.1 if as_served else copier.scale(picture), decoded)
    decoded.copy = Copy(picture.data, *picture.upright_size) if as_served else copier.copy(picture, pixels, boxes)


def _for_curate(
    picture: ImageFile, boxes: tuple[Box, ...], options: IngestOptions, request: DecodeRequest, decoded: Decoded
) -> None:
    pixels = None
    if steps := request.preprocessor:
        pixels = _look_at(picture, 1, decoded)
        decoded.pixels = steps.resize(pixels, steps.exact)
        decoded.tokens = {row.caption: steps.tokenize(row.caption) for row in request.source.rows if row.caption}
    if request.wants_copy:
        copier, started = Copier(options), time.process_time()
        scale = copier.scale(picture) if picture.pixel_count > _COPIED_FROM_ALL_PIXELS else 1
        try:
            if pixels is None or scale <= 0.5:
                del pixels
                pixels = picture.pixels(scale)
            decoded.copy = copier.copy(picture, pixels, boxes)
        except Rejected as problem:  # it matters only if a row is kept
            decoded.copy = problem
        decoded.copy_seconds = time.process_time() - started
