"""`curate`'s work on a chunk of images: decode, embed, score, and copy those that are kept."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.encoders.batching import Batcher, BatchFunction, Computed
from pairsift.curation.encoders.encoder import Encoder, Vectors
from pairsift.curation.filters.threshold import SCORE_TOLERANCE, below_threshold
from pairsift.curation.shards.decoding import Decoded, DecodeRequest
from pairsift.curation.shards.records import InputImage, InputRow, Outcome, rejection
from pairsift.curation.shards.saving import ShardDecoder, kept, rejections
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.curation.store.layout import RowResult
from pairsift.schemas.errors import PairsiftError

# Above this share of images kept, copying all of them costs less than decoding the kept ones twice.
_MOSTLY_KEPT = 0.6


class _EmbeddedOnce:
    """Embeds each key once, even when two threads meet it at the same moment."""

    def __init__(self, model: Batcher, work: BatchFunction, stopwatch: Stopwatch, stage: str) -> None:
        self._model, self._work, self._stopwatch, self._stage = model, work, stopwatch, stage
        self._slots: dict[str, tuple[Future[Computed], int]] = {}
        self._claiming = threading.Lock()

    def preload(self, vectors: Mapping[str, NDArray[np.floating]]) -> None:
        done: Future[Computed] = Future()
        done.set_result(Computed([vector.astype(np.float32) for vector in vectors.values()], 0))
        self._slots.update({key: (done, position) for position, key in enumerate(vectors)})

    def submit(self, inputs: dict[str, Any]) -> None:
        with self._claiming:
            if new := [key for key in inputs if key not in self._slots]:
                batch = self._model.submit(self._work, [inputs[key] for key in new])
                batch.add_done_callback(partial(_add_time, self._stopwatch, self._stage))
                self._slots.update({key: (batch, position) for position, key in enumerate(new)})

    def __getitem__(self, key: str) -> Vectors:
        batch, position = self._slots[key]
        vector: Vectors = batch.result().outputs[position]
        return vector


def _add_time(stopwatch: Stopwatch, stage: str, batch: Future[Computed]) -> None:
    if not batch.cancelled() and not batch.exception():
        stopwatch.add(stage, batch.result().seconds)


class _Embeddings:
    """Those of one shard's images and captions, in one precision."""

    def __init__(self, encoder: Encoder, model: Batcher, stopwatch: Stopwatch, exact: bool) -> None:
        stages = ["rescore in float32"] * 2 if exact else ["embed images", "embed captions"]
        self.images = _EmbeddedOnce(
            model, BatchFunction(encoder.embed_images, encoder.image_batch, exact), stopwatch, stages[0]
        )
        self.texts = _EmbeddedOnce(
            model, BatchFunction(encoder.embed_tokens, encoder.text_batch, exact), stopwatch, stages[1]
        )

    def score(self, images: Sequence[tuple[Decoded, list[InputRow]]]) -> dict[int, float]:
        """By position, the score of each of the rows that has a caption."""
        pairs = [(row.position, image, row.caption) for image, rows in images for row in rows if row.caption]
        self.images.submit({image.digest: image.pixels for image, rows in images if rows})
        self.texts.submit({caption: image.tokens[caption] for _, image, caption in pairs})
        for image, _ in images:
            image.pixels = None
        return {position: float(self.images[image.digest] @ self.texts[text]) for position, image, text in pairs}


class Scorer:
    """For one attempt at one shard. Many threads call it at once."""

    def __init__(
        self,
        decoder: ShardDecoder,
        encoder: Encoder,
        model: Batcher,
        threshold: float | None,
        known_images: Mapping[str, NDArray[np.floating]],
    ) -> None:
        """`known_images` has embeddings from an earlier run, by the SHA-256 of their files."""
        self._decode, self._threshold, self._preprocessor = decoder, threshold, encoder.preprocessor
        self._fast, self._exact = (_Embeddings(encoder, model, decoder.stopwatch, exact) for exact in (False, True))
        self._fast.images.preload(known_images)
        # Stored embeddings are float16.
        self._is_exact = encoder.preprocessor.exact and not known_images
        self._images_seen = self._images_kept = 0

    def __call__(self, sources: Sequence[InputImage]) -> list[Outcome]:
        copy_all = self._threshold is None or self._images_kept > _MOSTLY_KEPT * self._images_seen
        decoded = self._decode([DecodeRequest(source, self._preprocessor, copy_all) for source in sources])
        images = [(image, image.rows_left(source)) for source, image in zip(sources, decoded, strict=True)]
        scores = self._fast.score(images)
        scores |= self._exact.score(self._decode_again(sources, images, scores))
        outcomes = [outcome for image, rows in images for outcome in self._outcomes(image, rows, scores)]
        self._images_seen += len(sources)
        self._images_kept += sum(any(self._passes(scores.get(row.position)) for row in rows) for _, rows in images)
        return outcomes

    def _passes(self, score: float | None) -> bool:
        return self._threshold is None or (score is not None and score >= self._threshold)

    def _is_close(self, score: float | None) -> bool:
        """Half precision may not decide a close call: the kept rows must be those that float32 keeps."""
        if self._threshold is None or score is None or self._is_exact:
            return False
        return abs(score - self._threshold) <= SCORE_TOLERANCE

    def _decode_again(
        self, sources: Sequence[InputImage], images: list[tuple[Decoded, list[InputRow]]], scores: dict[int, float]
    ) -> list[tuple[Decoded, list[InputRow]]]:
        """Give each image that may be kept its copy. Returns the close calls, with open_clip's very pixels."""
        requests, firsts = [], []
        for source, (image, rows) in zip(sources, images, strict=True):
            close = [row for row in rows if self._is_close(scores.get(row.position))]
            lacks_copy = image.copy is None and any(self._passes(scores.get(row.position)) for row in rows)
            if close or lacks_copy:
                exact = replace(self._preprocessor, exact=True) if close else None
                requests.append(DecodeRequest(source, exact, wants_copy=image.copy is None, facts=image.facts))
                firsts.append((image, close))
        calls = []
        for (first, close), again in zip(firsts, self._decode(requests), strict=True):
            if again.digest != first.digest:
                raise PairsiftError(
                    "An input image changed or went missing while it was scored. Run the command again."
                )
            if problems := [again.problems[position] for position in again.problems.keys() - first.problems.keys()]:
                first.copy = problems[0]
            else:
                first.copy = first.copy or again.copy
                calls.append((again, close))
        return calls

    def _outcomes(self, image: Decoded, rows: list[InputRow], scores: dict[int, float]) -> list[Outcome]:
        outcomes = rejections(image)
        for row in rows:
            score = scores.get(row.position)
            result: RowResult = {**image.facts, **image.seen, "similarity": score}
            if objection := below_threshold(score, self._threshold):
                outcomes.append(rejection(row.position, objection, result))
            else:
                result["image_embedding"] = self._fast.images[image.digest]
                result["text_embedding"] = self._fast.texts[row.caption] if row.caption else None
                outcomes.append(kept(row.position, result, image.copy))
        return outcomes
