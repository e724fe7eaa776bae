"""Bytes to pixels as a browser shows them, with the size checked from the header first."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from pairsift.curation.images.colours import profile_of, to_srgb
from pairsift.curation.images.formats import open_image, repaired
from pairsift.schemas.errors import first_line, is_shortage
from pairsift.schemas.reasons import Reason, Rejected

# Height, width, and red, green and blue.
Pixels = NDArray[np.uint8]

MAX_ASPECT = 100
_AMPLE_BYTES = 256 << 20
_GRID, _TO_ONE_NUMBER = np.arange(1, 32, 2), np.array([1 << 16, 1 << 8, 1])
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageFile:
    """An image file whose header has passed the safety limits."""

    def __init__(self, data: bytes, max_pixels: int, is_copy: bool = False) -> None:
        self.data, self._decodable, self.pixel_count = data, data, 0
        with self._blaming_the_file():
            image = self._or_repaired(self._open)
            self._profile = profile_of(image)
            self.shorter_side, self.longer_side = sorted(image.size)
            self.is_plain_jpeg = _is_plain_jpeg(image)
            size = f"{image.width}x{image.height}"
        if image.mode == "F":
            raise Rejected(Reason.NOT_AN_IMAGE, "its pixels are floating-point numbers, which have no fixed range")
        self._undecoded: Image.Image | None = image
        self.pixel_count = self.shorter_side * self.longer_side
        if self.pixel_count > max_pixels:
            raise Rejected(Reason.TOO_MANY_PIXELS, f"{size} is over {max_pixels} pixels")
        # Shrinking rounds a side down by up to half a pixel, and a copy of an image that passed must pass too.
        if self.longer_side > MAX_ASPECT * (self.shorter_side + is_copy):
            raise Rejected(Reason.EXTREME_ASPECT, f"{size} is thinner than {MAX_ASPECT} to 1")
        # Known once decoded: some formats keep their EXIF after the pixels.
        self.upright_size = (0, 0)
        self.rotation: Image.Transpose | None = None

    def pixels(self, scale: float = 1.0) -> Pixels:
        """Upright RGB. With `scale`, a JPEG may be decoded smaller, but not below that share of its size."""
        with self._blaming_the_file():
            return self._or_repaired(partial(self._decode, scale))

    def srgb(self, pixels: Pixels) -> Pixels:
        """What `pixels` gave, at any size, in the colours that a browser shows."""
        if self._profile is None or (transform := to_srgb(self._profile)) is None:
            return pixels
        image = Image.fromarray(pixels)
        if transform.input_mode == "CMYK":  # RGB no longer says which inks there were
            with self._blaming_the_file():
                if (inks := self._open()).mode != "CMYK":
                    return pixels
                inks.draft(None, (max(image.size),) * 2)
                image = (inks if self.rotation is None else inks.transpose(self.rotation)).resize(image.size)
        return np.asarray(transform.apply(image.convert(transform.input_mode)))

    def _decode(self, scale: float) -> Pixels:
        image, self._undecoded = self._undecoded or self._open(), None
        width, height = image.size
        if scale <= 0.5 and image.format != "HEIF":  # whose thumbnail could show anything
            image.draft(None, (int(width * scale) + 1, int(height * scale) + 1))
        shown = self._as_sound_jpeg(image)
        if shown is None:
            image.decodermaxblock = len(self.data)  # type: ignore[attr-defined]  # in one pass
            image.load()
            self.rotation = _rotation(image)
            flat = _on_white(image)
            shown = np.asarray(flat if self.rotation is None else flat.transpose(self.rotation))
        sides = (self.longer_side, self.shorter_side)
        self.upright_size = sides if shown.shape[1] >= shown.shape[0] else sides[::-1]
        if shown.shape[1] == shown.shape[0] and self.rotation not in _SWAPS_SIDES:
            self.upright_size = (width, height)  # reduced decoding can round a near-square to a square
        return shown

    def _as_sound_jpeg(self, image: Image.Image) -> Pixels | None:
        """Pillow's pixels, a quarter sooner, for an upright JPEG of which libjpeg has no complaint."""
        if image.format not in ("JPEG", "MPO") or image.mode not in ("RGB", "L") or _rotation(image) is not None:
            return None
        is_reduced = max(image.size) < self.longer_side
        if is_reduced and min(image.size) < 8:  # the size no longer says which scale Pillow chose
            return None
        smallest = {"min_width": image.width, "min_height": image.height} if is_reduced else {}
        room = np.empty((image.height, image.width, 3), np.uint8)  # no more than the size that passed the limits
        try:
            pixels: Pixels = simplejpeg.decode_jpeg(self._decodable, buffer=room, strict=True, **smallest)
        except ValueError:
            return None
        return pixels if pixels.shape[1::-1] == image.size else None

    def _open(self) -> Image.Image:
        return open_image(io.BytesIO(self._decodable))

    def _or_repaired[Output](self, read: Callable[[], Output]) -> Output:
        try:
            return read()
        except OSError, SyntaxError, ValueError:
            if self._decodable is not self.data or (whole := repaired(self.data)) is None:
                raise
        self._decodable = whole
        return read()

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise Rejected(Reason.TOO_MANY_PIXELS, first_line(error)) from None
        except Exception as error:  # damaged files raise nearly any type inside Pillow
            if is_shortage(error):
                raise
            # Codecs report a lack of memory as broken data too. This fails as well if the trouble is ours.
            np.empty(_AMPLE_BYTES + 16 * self.pixel_count, np.uint8)
            raise Rejected(Reason.NOT_AN_IMAGE, self._fault(error)) from None

    def _fault(self, error: Exception) -> str:
        if isinstance(error, UnidentifiedImageError):
            return f"no known format; starts with {self.data[:16]!r}"
        if isinstance(error, MemoryError):
            return "decoding it asks for far more memory than its size needs"
        return first_line(error)


_SWAPS_SIDES = {_UPRIGHT[orientation] for orientation in (5, 6, 7, 8)}


def _rotation(image: Image.Image) -> Image.Transpose | None:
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


def is_flat(pixels: Pixels) -> bool:
    """Whether two exact colours cover most of the picture, as on a card that says "image unavailable"."""
    height, width = pixels.shape[:2]
    grid = pixels[_GRID[:, None] * height // 32, _GRID * width // 32]
    colours = np.sort(grid @ _TO_ONE_NUMBER, axis=None)
    if not (colours[64:] == colours[:-64]).any():  # as in nearly all photos, no colour covers a quarter
        return False
    return bool(np.sort(np.unique_counts(colours).counts)[-2:].sum() >= 0.6 * 16 * 16)
