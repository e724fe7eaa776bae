"""A chunk of a shard's images through the decoders. For `download` that is all of the work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pairsift.curation.images.copies import Copy
from pairsift.curation.io.processes import Crashed, ProcessPool
from pairsift.curation.shards.decoding import Decoded, DecodeRequest, decode, identify
from pairsift.curation.shards.records import InputImage, Outcome, rejection
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.curation.store.layout import RowResult
from pairsift.curation.store.takedowns import Takedowns
from pairsift.schemas.options import IngestOptions
from pairsift.schemas.reasons import Reason, Rejected


@dataclass
class ShardDecoder:
    decoders: ProcessPool
    options: IngestOptions
    takedowns: Takedowns
    stopwatch: Stopwatch

    def __call__(self, requests: Sequence[DecodeRequest]) -> list[Decoded]:
        results = self.decoders.map(partial(decode, self.options), requests) if requests else []
        images = [self._checked(request, result) for request, result in zip(requests, results, strict=True)]
        self.stopwatch.add("decode", sum(image.decode_seconds for image in images))
        self.stopwatch.add("store images", sum(image.copy_seconds for image in images))
        return images

    def _checked(self, request: DecodeRequest, decoded: Decoded | Crashed) -> Decoded:
        source = request.source
        if isinstance(decoded, Crashed):
            decoded = Decoded()
            with suppress(Rejected):
                identify(request, self.options.max_bytes, decoded)
            decoded.reject_rest(source, Rejected(Reason.DECODER_CRASH, "decoding it kills the process"))
        if self.takedowns.covers_image(decoded.facts):
            decoded = Decoded(decoded.digest, decoded.facts)
            decoded.reject_rest(source, Rejected(Reason.TAKEN_DOWN, ""))
        return decoded

    def save(self, sources: Sequence[InputImage]) -> list[Outcome]:
        outcomes = []
        for source, image in zip(sources, self([DecodeRequest(source, None, True) for source in sources]), strict=True):
            outcomes += rejections(image)
            outcomes += [kept(row.position, image.facts | image.seen, image.copy) for row in image.rows_left(source)]
        return outcomes


def rejections(image: Decoded) -> list[Outcome]:
    return [rejection(position, problem, image.facts | image.seen) for position, problem in image.problems.items()]


def kept(position: int, result: RowResult, copy: Copy | Rejected | None) -> Outcome:
    """The outcome of a row that has passed every check, if its image could be copied."""
    assert copy is not None
    if isinstance(copy, Rejected):
        return rejection(position, copy, result)
    return Outcome(position, result | {"width": copy.width, "height": copy.height}, copy.data)
