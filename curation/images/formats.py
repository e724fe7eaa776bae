"""Opening an image file, and repairing the flaws that browsers overlook."""

import zlib
from contextlib import suppress
from typing import IO

import simplejpeg
from PIL import Image, UnidentifiedImageError

# Pillow knows many more, and hands some to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PNG, _JPEG, _JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
# The optional chunks that change how an image is shown.
_SHOWN_CHUNKS = (b"tRNS", b"eXIf", b"iCCP")


def open_image(file: IO[bytes]) -> Image.Image:
    """Reads only the header, except of a HEIC file."""
    head = file.read(12)
    file.seek(0)
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if head[4:8] != b"ftyp" or head[8:] not in _HEIC_BRANDS:
            raise
    from pillow_heif import HeifImageFile  # not registered, which would change the host program's Pillow

    file.seek(0)
    return HeifImageFile(file)  # type: ignore[no-untyped-call]


def repaired(data: bytes) -> bytes | None:
    """For a file that Pillow refuses: the same picture without the flaw, or None if pixels may be missing."""
    if data.startswith(_PNG):
        return _without_bad_chunks(data)
    if data.startswith(_JPEG):
        with suppress(ValueError):  # libjpeg complains unless every block is there
            simplejpeg.decode_jpeg(data + _JPEG_END, min_height=1, min_width=1, strict=True)
            return data + _JPEG_END
    return None


def _without_bad_chunks(data: bytes) -> bytes | None:
    kept, start = bytearray(_PNG), len(_PNG)
    while (kind := data[start + 4 : start + 8]) != b"IEND" and len(kind) == 4:
        chunk = data[start : (start := start + 12 + int.from_bytes(data[start : start + 4]))]
        is_critical, is_intact = kind[:1].isupper(), zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if is_critical and not is_intact:
            return None
        if is_critical or (is_intact and kind in _SHOWN_CHUNKS):
            kept += chunk
    return bytes(kept) + _PNG_END
