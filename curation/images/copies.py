"""The copy of an image that is stored, made with img2dataset's resize modes."""

import io
from contextlib import nullcontext
from typing import NamedTuple

from PIL import Image

from pairsift.curation.images.decoding import Picture
from pairsift.curation.images.faces import Box, blur_boxes
from pairsift.curation.partial_import import import_alone
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import ImageOptions
from pairsift.schemas.reasons import Reason, Rejected


class Copy(NamedTuple):
    data: bytes
    width: int
    height: int


class Copier:
    def __init__(self, options: ImageOptions) -> None:
        self._options = options
        resizing = import_alone("img2dataset", "resizer")
        # It hides its decoder's warnings by redirecting the process's output, which threads cannot share.
        # We give it decoded pixels, so there are none.
        resizing.SuppressStdoutStderr = nullcontext
        try:
            self._resize = resizing.Resizer(**options.model_dump(include=set(ImageOptions.model_fields)))
        except ValueError as error:
            raise PairsiftError(f"{error}. Set --encode-quality.") from None

    def scale(self, picture: Picture) -> float:
        """The share of the picture's size that its copy will have."""
        if self._options.resize_mode == "no":
            return 1.0
        by_longer_side = self._options.resize_mode in ("border", "keep_ratio_largest")
        return self._options.image_size / (picture.longer_side if by_longer_side else picture.shorter_side)

    def changes_size(self, picture: Picture) -> bool:
        options = self._options
        return options.resize_mode != "no" and (self.scale(picture) < 1 or not options.resize_only_if_bigger)

    def copy(self, picture: Picture, pixels: Image.Image, boxes: tuple[Box, ...]) -> Copy:
        if boxes:
            pixels = blur_boxes(pixels, boxes, picture.turn)
        uncompressed = io.BytesIO()
        pixels.save(uncompressed, "BMP")
        data, width, height, _, _, problem = self._resize(uncompressed)
        if problem:
            raise Rejected(Reason.NOT_AN_IMAGE, f"cannot be resized: {problem}")
        return Copy(data, width, height)
