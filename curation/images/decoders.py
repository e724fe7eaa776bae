"""The processes that decode images. Pillow and OpenCV are set up there, and never in the host program."""

import io
import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext

import cv2
from PIL import Image

from pairsift.curation.images.copies import Copier
from pairsift.curation.images.decoding import ImageFile, Pixels
from pairsift.curation.images.resizing import Resize
from pairsift.curation.io.processes import ProcessPool
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.explanations import EXPLANATIONS
from pairsift.schemas.options import FetchOptions, ImageOptions
from pairsift.schemas.reasons import Rejected

_MAX_PIXELS, _LARGE_PIXELS = FetchOptions.model_fields["max_pixels"].default, 16_000_000
# A dataset may have been made with a higher --max-pixels, and no resizing.
_MAX_STORED_PIXELS = 4 * _MAX_PIXELS
# A server's threads decode what visitors upload.
_one_large_image = threading.Lock()


def prepared[Output](data: bytes, prepare: Callable[[Pixels], Output], label: str, is_copy: bool = False) -> Output:
    """For an image that is no row of a list, so that a fault in it is an error and not a reject."""
    try:
        picture = ImageFile(data, _MAX_STORED_PIXELS if is_copy else _MAX_PIXELS, is_copy)
        with _one_large_image if picture.pixel_count > _LARGE_PIXELS else nullcontext():
            return prepare(picture.pixels())
    except Rejected as problem:
        raise PairsiftError(f"{label} cannot be used. {EXPLANATIONS[problem.reason].text}") from None


def loaded[Output](load: Callable[[], bytes], prepare: Callable[[Pixels], Output]) -> Output:
    return prepared(load(), prepare, "A stored image", is_copy=True)


def decoder_pool(cores: int) -> ProcessPool:
    """A process is idle while its results are collected or it waits for a disk, so there are a few spare."""
    return ProcessPool(cores + -(-cores // 4), _set_up)


def _set_up() -> None:
    warnings.simplefilter("ignore")
    Image.MAX_IMAGE_PIXELS = None  # ImageFile has the cap
    cv2.setNumThreads(1)
    # A library that crashes on any image must stop the run here, and not be taken for a fault of each row.
    Image.new("RGB", (32, 32)).save(file := io.BytesIO(), "JPEG")
    picture = ImageFile(file.getvalue(), max_pixels=32 * 32)
    Resize((8, 8), "squash", bilinear=False)(pixels := picture.pixels(), exact=False)
    Copier(ImageOptions(image_size=12)).copy(picture, pixels, ())
