"""Bytes to pixels as a browser shows them, with the size checked from the header first."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pairsift.schemas.errors import first_line
from pairsift.schemas.reasons import Reason, Rejected

# Pillow knows many more, and hands some to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")
MAX_ASPECT = 100
_LARGE_PIXELS = 16_000_000
_one_large_image = threading.RLock()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture:
    """An image file whose header has passed the safety limits."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self.data = data
        with self._opened() as image:
            self.shorter_side, self.longer_side = sorted(image.size)
            self.is_plain_jpeg = _is_plain_jpeg(image)
            size = f"{image.width}x{image.height}"
        self.pixel_count = self.shorter_side * self.longer_side
        if self.pixel_count > max_pixels:
            raise Rejected(Reason.TOO_MANY_PIXELS, f"{size} is over {max_pixels} pixels")
        if self.longer_side > MAX_ASPECT * self.shorter_side:
            raise Rejected(Reason.EXTREME_ASPECT, f"{size} is thinner than {MAX_ASPECT} to 1")
        # Known once decoded: some formats keep their EXIF after the pixels.
        self.upright_size = (0, 0)
        self.turn: Image.Transpose | None = None

    @contextmanager
    def pixels(self, scale: float = 1.0) -> Iterator[Image.Image]:
        """Upright RGB. With `scale`, a JPEG may be decoded smaller, but not below that share of its size."""
        with _one_large_image if self.pixel_count > _LARGE_PIXELS else nullcontext():
            with self._opened() as image:
                width, height = image.size
                if scale <= 0.5:
                    image.draft(None, (int(width * scale) + 1, int(height * scale) + 1))
                image.decodermaxblock = len(self.data)  # type: ignore[attr-defined]  # one pass, without the GIL
                image.load()
                self.turn = _turn(image)
                shown = _on_white(image)
            if self.turn is not None:
                shown = shown.transpose(self.turn)
            sides = (self.longer_side, self.shorter_side)
            self.upright_size = sides if shown.width >= shown.height else sides[::-1]
            if shown.width == shown.height and self.turn not in _SWAPS_SIDES:
                self.upright_size = (width, height)  # reduced decoding can round a near-square to a square
            yield shown

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        try:
            yield Image.open(io.BytesIO(self.data), formats=FORMATS)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise Rejected(Reason.TOO_MANY_PIXELS, first_line(error)) from None
        except UnidentifiedImageError:
            raise Rejected(Reason.NOT_AN_IMAGE, f"no known format; starts with {self.data[:16]!r}") from None
        except Exception as error:  # damaged files raise nearly any type inside Pillow
            raise Rejected(Reason.NOT_AN_IMAGE, first_line(error)) from None


_SWAPS_SIDES = {_UPRIGHT[orientation] for orientation in (5, 6, 7, 8)}


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a browser shows the pixels whatever state the EXIF is in
        return None


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        levels = np.asarray(image)
        grey = np.rint(levels / 257).clip(0, 255).astype(np.uint8)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return Image.fromarray(grey).convert("RGB")
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        page = Image.new("RGB", image.size, "white")
        page.paste(layer, mask=layer)
        return page
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_plain_jpeg(image: Image.Image) -> bool:
    """An RGB JPEG with no EXIF, XMP, IPTC or comment."""
    segments = {name for name, _ in getattr(image, "applist", [])}
    return image.format == "JPEG" and image.mode == "RGB" and segments <= {"APP0", "APP2", "APP14"}


def is_flat(image: Image.Image) -> bool:
    """Whether two exact colours cover most of the picture, as on a card that says "image unavailable"."""
    colours = image.resize((16, 16), Image.Resampling.NEAREST).getcolors(16 * 16) or []
    return sum(sorted(count for count, _ in colours)[-2:]) >= 0.6 * 16 * 16
