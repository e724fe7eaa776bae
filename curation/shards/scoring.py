"""`curate`'s work on a batch of images: decode, embed, score, and copy those that are kept."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from pairsift.curation.encoders.encoder import Encoder, Vectors
from pairsift.curation.filters.threshold import SCORE_TOLERANCE, below_threshold
from pairsift.curation.images.copies import Copier, Copy
from pairsift.curation.shards.inspection import Inspected, Inspector, Item, Outcome, Row, inspect, rejection
from pairsift.schemas.options import CurateOptions
from pairsift.schemas.reasons import Rejected

# A larger image is decoded again if it is kept, so that a batch of them does not fill memory.
_HELD_PIXELS = 1_000_000


class EmbeddedOnce:
    """Embeds each key once, even when two threads meet it at the same moment."""

    def __init__(self, embed: Callable[[list[Any]], Vectors]) -> None:
        self._embed = embed
        self._vectors: dict[str, tuple[Future[Vectors], int]] = {}
        self._claiming = threading.Lock()

    def get(self, inputs: dict[str, Any]) -> dict[str, Vectors]:
        batch: Future[Vectors] = Future()
        with self._claiming:
            new = [key for key in inputs if key not in self._vectors]
            self._vectors.update({key: (batch, position) for position, key in enumerate(new)})
        if new:
            try:
                batch.set_result(self._embed([inputs[key] for key in new]))
            except BaseException as error:
                batch.set_exception(error)
        places = {key: self._vectors[key] for key in inputs}
        return {key: future.result()[position] for key, (future, position) in places.items()}


@dataclass
class _Decoded:
    image: Inspected
    key: str
    prepared: Tensor
    pixels: Image.Image | None


class Scorer:
    threads_per_core = 1

    def __init__(self, options: CurateOptions, encoder: Encoder, threshold: float | None) -> None:
        self.encoder, self.threshold = encoder, threshold
        self.batch_size = encoder.batch_size
        self.copier = Copier(options)

    def for_shard(self, inspector: Inspector) -> Callable[[Sequence[Item]], list[Outcome]]:
        return _ShardScorer(self, inspector).score


class _ShardScorer:
    def __init__(self, scorer: Scorer, inspector: Inspector) -> None:
        self._inspector, self._timed, self._encoder = inspector, inspector.stopwatch, scorer.encoder
        self._threshold, self._copier = scorer.threshold, scorer.copier
        self._images = EmbeddedOnce(self._encoder.embed_images)
        self._texts = EmbeddedOnce(self._encoder.embed_texts)

    def score(self, items: Sequence[Item]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        with self._timed("decode"):
            batch = [decoded for item in items if (decoded := self._decode(item, outcomes))]
        pairs = [(decoded, row) for decoded in batch for row in decoded.image.rows]
        with self._timed("embed images"):
            images = self._images.get({decoded.key: decoded.prepared for decoded in batch})
        with self._timed("embed captions"):
            texts = self._texts.get({row.caption: row.caption for _, row in pairs if row.caption})
        scores = {
            row.position: float(images[decoded.key] @ texts[row.caption]) for decoded, row in pairs if row.caption
        }
        with self._timed("rescore in float32"):
            self._rescore_near_threshold(pairs, scores)
        for decoded in batch:
            kept = []
            for row in decoded.image.rows:
                result = decoded.image.facts | {"similarity": scores.get(row.position)}
                if objection := below_threshold(result["similarity"], self._threshold):
                    outcomes.append(rejection(row.position, objection, result))
                else:
                    result["image_embedding"] = images[decoded.key]
                    result["text_embedding"] = texts[row.caption] if row.caption else None
                    kept.append(Outcome(row.position, result))
            outcomes += self._with_copy(decoded, kept) if kept else []
        return outcomes

    def _with_copy(self, decoded: _Decoded, kept: list[Outcome]) -> list[Outcome]:
        try:
            with self._timed("store images"):
                copy = self._copy(decoded)
        except Rejected as problem:
            return [rejection(outcome.position, problem, outcome.result) for outcome in kept]
        size = {"width": copy.width, "height": copy.height}
        return [Outcome(outcome.position, outcome.result | size, copy.data) for outcome in kept]

    def _decode(self, item: Item, outcomes: list[Outcome]) -> _Decoded | None:
        image = inspect(item, self._inspector, outcomes)
        if image is None:
            return None
        try:
            with image.picture.pixels() as pixels:
                image.learn_from(pixels)
                # A copy carries its original's hash, and two copies of one original may differ.
                is_original = image.facts["scored_on"] == "original"
                key = image.facts["sha256"] if is_original else f"row {image.rows[0].position}"
                held = pixels if image.picture.pixel_count <= _HELD_PIXELS else None
                return _Decoded(image, key, self._encoder.prepare(pixels), held)
        except Rejected as problem:
            outcomes += image.rejections(problem)
            return None

    def _rescore_near_threshold(self, pairs: list[tuple[_Decoded, Row]], scores: dict[int, float]) -> None:
        """Half precision may not decide a close call: the kept rows must be those that float32 keeps."""
        if self._threshold is None or self._encoder.precision == "fp32":
            return
        near = [pair for pair in pairs if abs(scores.get(pair[1].position, 2) - self._threshold) <= SCORE_TOLERANCE]
        if near:
            prepared = {decoded.key: decoded.prepared for decoded, _ in near}
            images = dict(zip(prepared, self._encoder.embed_images(list(prepared.values()), exact=True), strict=True))
            texts = self._encoder.embed_texts([row.caption or "" for _, row in near], exact=True)
            for (decoded, row), text in zip(near, texts, strict=True):
                scores[row.position] = float(images[decoded.key] @ text)

    def _copy(self, decoded: _Decoded) -> Copy:
        picture, boxes = decoded.image.picture, decoded.image.boxes
        if decoded.pixels is not None:
            return self._copier.copy(picture, decoded.pixels, boxes)
        with picture.pixels(self._copier.scale(picture)) as pixels:
            return self._copier.copy(picture, pixels, boxes)
