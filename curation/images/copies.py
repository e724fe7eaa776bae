"""The copy of an image that is stored.

The resize modes are img2dataset's, and tests hold them to its `Resizer` byte for byte. That class is not
called, as it decodes the file again, and redirects the process's output.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from pairsift.curation.images.decoding import ImageFile, Pixels
from pairsift.curation.images.faces import Box, blur_boxes
from pairsift.schemas.errors import first_line
from pairsift.schemas.options import ImageOptions
from pairsift.schemas.reasons import Reason, Rejected

_FILTERS = {
    "area": cv2.INTER_AREA,
    "bicubic": cv2.INTER_CUBIC,
    "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
    "lanczos4": cv2.INTER_LANCZOS4,
    "linear": cv2.INTER_LINEAR,
    "nearest": cv2.INTER_NEAREST,
}
_QUALITY = {"jpg": cv2.IMWRITE_JPEG_QUALITY, "png": cv2.IMWRITE_PNG_COMPRESSION, "webp": cv2.IMWRITE_WEBP_QUALITY}


class Copy(NamedTuple):
    data: bytes
    width: int
    height: int


class Copier:
    def __init__(self, options: ImageOptions) -> None:
        self._options = options

    def scale(self, picture: ImageFile) -> float:
        """The share of the picture's size that its copy will have."""
        if self._options.resize_mode == "no":
            return 1.0
        by_longer_side = self._options.resize_mode in ("border", "keep_ratio_largest")
        return self._options.image_size / (picture.longer_side if by_longer_side else picture.shorter_side)

    def changes_size(self, picture: ImageFile) -> bool:
        options = self._options
        return options.resize_mode != "no" and (self.scale(picture) < 1 or not options.resize_only_if_bigger)

    def copy(self, picture: ImageFile, pixels: Pixels, boxes: tuple[Box, ...]) -> Copy:
        """`pixels` may have been decoded at a reduced scale."""
        kind = self._options.encode_format
        try:
            if boxes:
                array = np.asarray(blur_boxes(Image.fromarray(picture.srgb(pixels)), boxes, picture.rotation))
                array = self._scaled(array, picture)
            else:  # converting fewer pixels is quicker
                array = picture.srgb(self._scaled(pixels, picture))
            array = cv2.cvtColor(self._squared(array) if self.changes_size(picture) else array, cv2.COLOR_RGB2BGR)
            fits, data = cv2.imencode(f".{kind}", array, [_QUALITY[kind], self._options.encode_quality])
        except cv2.error as error:
            if error.code == cv2.Error.StsNoMem:
                raise MemoryError from error
            raise Rejected(Reason.TOO_MANY_PIXELS, first_line(error)) from None
        if not fits:
            raise Rejected(Reason.TOO_MANY_PIXELS, f"too large to store as {kind}")
        return Copy(data.tobytes(), array.shape[1], array.shape[0])

    def _scaled(self, array: Any, picture: ImageFile) -> Any:
        options, scale = self._options, self.scale(picture)
        width, height = (max(1, round(side * scale)) for side in picture.upright_size)
        if not self.changes_size(picture) or (height, width) == array.shape[:2]:
            return array
        name = options.downscale_interpolation if scale < 1 else options.upscale_interpolation
        return cv2.resize(array, (width, height), interpolation=_FILTERS[name])

    def _squared(self, array: Any) -> Any:
        mode, size, (height, width) = self._options.resize_mode, self._options.image_size, array.shape[:2]
        if mode == "center_crop":
            top, left = (height - size) // 2, (width - size) // 2
            return array[top : top + size, left : left + size]
        if mode == "border":
            top, left = (size - height) // 2, (size - width) // 2
            margins = (top, size - height - top, left, size - width - left)
            return cv2.copyMakeBorder(array, *margins, cv2.BORDER_CONSTANT, value=(255, 255, 255))
        return array
