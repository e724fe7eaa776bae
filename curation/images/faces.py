"""Blurring the boxes that a list gives for faces.

img2dataset's blurrer is not used: it reseeds the global random generators, and through albumentations
its blur is about a third as wide as the ImageNet face-obfuscation rule that it follows.
"""

import math

from PIL import Image, ImageFilter
from pydantic import TypeAdapter, ValidationError

from pairsift.schemas.reasons import Reason, Rejected

# Left, top, right and bottom, as shares of the image's sides.
Box = tuple[float, float, float, float]
_BOXES = TypeAdapter(list[Box])
_MAX_BOXES = 1000


def parse_boxes(cell: object) -> tuple[Box, ...]:
    """Boxes from a nested list or its JSON text. A cell that cannot be read must not pass as "no faces"."""
    if not cell:
        return ()
    try:
        boxes = _BOXES.validate_json(cell) if isinstance(cell, str) else _BOXES.validate_python(cell)
    except ValidationError:
        boxes = None
    if boxes is None or len(boxes) > _MAX_BOXES or not all(-1 <= edge <= 2 for box in boxes for edge in box):
        raise Rejected(Reason.MALFORMED_ROW, "face boxes must be [[left, top, right, bottom], ...] from 0 to 1")
    return tuple(boxes)


def blur_boxes(image: Image.Image, boxes: tuple[Box, ...], rotation: Image.Transpose | None) -> Image.Image:
    """A list does not say whether its boxes precede the EXIF `rotation`, so both places are blurred."""
    image = _blurred(image, boxes)
    if rotation is None:
        return image
    quarter_turns = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270)
    back = dict(zip(quarter_turns, quarter_turns[::-1], strict=True)).get(rotation, rotation)
    return _blurred(image.transpose(back), boxes).transpose(rotation)


def _blurred(image: Image.Image, boxes: tuple[Box, ...]) -> Image.Image:
    image = image.copy()
    for box in boxes:
        left, right = sorted((box[0] * image.width, box[2] * image.width))
        top, bottom = sorted((box[1] * image.height, box[3] * image.height))
        reach = 0.1 * math.hypot(right - left, bottom - top)
        area = (
            max(0, math.floor(left - reach)),
            max(0, math.floor(top - reach)),
            min(image.width, math.ceil(right + reach)),
            min(image.height, math.ceil(bottom + reach)),
        )
        if area[0] < area[2] and area[1] < area[3]:
            image.paste(image.crop(area).filter(ImageFilter.GaussianBlur(reach)), area)
    return image
