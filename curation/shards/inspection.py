"""From an image's bytes to the rows that may go on, with what is known of the image."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from pairsift.curation.filters.images import FileSize, size_filters
from pairsift.curation.images.decoding import Picture, is_flat
from pairsift.curation.images.faces import Box, parse_boxes
from pairsift.curation.images.trial import TrialDecoder
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.curation.sources.payloads import Payload
from pairsift.curation.store.layout import Result
from pairsift.curation.store.takedowns import Takedowns
from pairsift.schemas.options import CollectOptions
from pairsift.schemas.reasons import Reason, Rejected


class Row(NamedTuple):
    position: int
    caption: str | None
    listed_sha256: str | None
    listed_boxes: object


class Item(NamedTuple):
    """One image, and the rows of a shard that show it."""

    rows: list[Row]
    payload: Payload
    # What an earlier download recorded of the original, as JSON.
    provenance: str | None


class Outcome(NamedTuple):
    position: int
    result: Result
    image: bytes | None = None


def rejection(position: int, problem: Rejected, known: Result | None = None) -> Outcome:
    return Outcome(position, (known or {}) | {"reason": problem.reason, "detail": problem.detail})


@dataclass
class Inspected:
    picture: Picture
    facts: Result
    rows: list[Row]
    # Faces that any of the rows lists are blurred for all of them.
    boxes: tuple[Box, ...]

    def learn_from(self, pixels: Image.Image) -> None:
        self.facts["flat"] = is_flat(pixels)
        if self.facts["scored_on"] == "original":
            self.facts["original_width"], self.facts["original_height"] = self.picture.upright_size

    def rejections(self, problem: Rejected) -> list[Outcome]:
        return [rejection(row.position, problem, self.facts) for row in self.rows]


@dataclass
class Inspector:
    """What one attempt at a shard checks its images with."""

    options: CollectOptions
    takedowns: Takedowns
    trial: TrialDecoder | None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)


def inspect(item: Item, inspector: Inspector, outcomes: list[Outcome]) -> Inspected | None:
    """Make every check that needs no pixels. Rows that fail one are added to `outcomes`."""
    rows, facts, options = item.rows, {}, inspector.options
    try:
        data = item.payload()
        facts = _facts(data, item.provenance)
        if inspector.takedowns.covers_image(facts):
            raise Rejected(Reason.TAKEN_DOWN, "")
        if inspector.trial:
            inspector.trial.require_harmless(data)
        is_original = facts["scored_on"] == "original"
        rows, boxes = [], set[Box]()
        for row in item.rows:
            try:
                if is_original and row.listed_sha256 and row.listed_sha256.strip().lower() != facts["sha256"]:
                    raise Rejected(Reason.HASH_MISMATCH, "the bytes differ from the list's sha256")
                boxes.update(parse_boxes(row.listed_boxes))
                rows.append(row)
            except Rejected as problem:
                outcomes.append(rejection(row.position, problem, facts))
        if not rows:
            return None
        picture = Picture(data, options.max_pixels)
        if is_original and (detail := FileSize(options.min_bytes).objection(len(data))):
            raise Rejected(FileSize.reason, detail)
        own_sides = [picture.shorter_side, picture.longer_side]
        recorded = [facts.get("original_width") or 0, facts.get("original_height") or 0]
        shorter, longer = sorted(recorded) if min(recorded) > 0 else own_sides
        for rule in size_filters(options):
            if detail := rule.objection(shorter, longer):
                raise Rejected(rule.reason, detail)
        if abs(own_sides[0] / own_sides[1] - shorter / longer) > 0.02:
            boxes.clear()  # a padded or cropped copy: the boxes no longer say where the faces are
        return Inspected(picture, facts, rows, tuple(sorted(boxes)))
    except Rejected as problem:
        outcomes += [rejection(row.position, problem, facts) for row in rows]
        return None


def _facts(data: bytes, provenance: str | None) -> Result:
    sha256 = hashlib.sha256(data).hexdigest()
    recorded: Result = json.loads(provenance) if provenance else {"sha256": sha256}
    if recorded["sha256"] != sha256:
        return recorded | {"scored_on": "copy"}
    md5, sha1 = (hashlib.new(name, data, usedforsecurity=False).hexdigest() for name in ("md5", "sha1"))
    return {"scored_on": "original", "md5": md5, "sha1": sha1, "sha256": sha256}
