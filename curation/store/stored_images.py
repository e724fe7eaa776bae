"""Reading the images in a shard's tar. Decoder processes import this module, and need no Arrow."""

import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from pairsift.curation.io.files import Span, read_range, read_spans
from pairsift.schemas.errors import PairsiftError

if TYPE_CHECKING:
    import pyarrow as pa

IMAGE_COLUMNS = ["image_offset", "image_length", "image_crc32"]


# Room for the tar headers and small members between neighbours, which are then read in one request.
_BETWEEN_IMAGES = 8192


class StoredImage(NamedTuple):
    tar: Path
    image_offset: int
    image_length: int
    image_crc32: int

    @property
    def span(self) -> Span:
        return self.image_offset, self.image_offset + self.image_length

    def checked(self, data: bytes) -> bytes | None:
        """A takedown moves a tar's other images, so an offset alone proves nothing."""
        return data if zlib.crc32(data) == self.image_crc32 else None

    def read(self) -> bytes:
        if (data := self.checked(read_range(self.tar, self.image_offset, self.image_length))) is None:
            raise PairsiftError(f"An image in {self.tar} is damaged, or has just been moved. Run `pairsift check`.")
        return data


def whole_images(tar: Path, pairs: pa.Table) -> Iterator[bytes | None]:
    """The image of each of a shard's pairs, or None for one that is damaged."""
    images = [StoredImage(tar, **row) for row in pairs.select(IMAGE_COLUMNS).to_pylist()]
    return map(
        StoredImage.checked, images, read_spans(tar, [image.span for image in images], _BETWEEN_IMAGES), strict=True
    )


def decode_stored(data: bytes, smallest: tuple[str, int] | None = None) -> Image.Image:
    """With `smallest`, a JPEG may be decoded in that mode and at a reduced scale, down to that side."""
    try:
        image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP"])
        if smallest:
            image.draft(smallest[0], (smallest[1], smallest[1]))
        image.load()
    except OSError:
        raise PairsiftError("A stored image cannot be decoded. Run `pairsift check`.") from None
    return image


def hash_stored(data: bytes) -> bytes | None:
    from pairsift.curation.images.perceptual import perceptual_hash  # OpenCV takes 50 ms to import

    return perceptual_hash(decode_stored(data, ("L", 96)))


def intact_images(tar: Path, pairs: pa.Table) -> Iterator[bytes]:
    for data in whole_images(tar, pairs):
        if data is None:
            raise PairsiftError(f"An image in {tar} is damaged, or has just been moved. Run `pairsift check`.")
        yield data
