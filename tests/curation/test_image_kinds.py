"""Files that phones save and browsers show, and the colours of their stored copies."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from pairsift.curation.images.copies import Copier
from pairsift.curation.images.decoding import ImageFile
from pairsift.schemas.options import ImageOptions
from pairsift.schemas.reasons import Rejected
from tests.support.data import encoded, photo, pixels

CAT = pixels(photo()).convert("RGB").resize((150, 100))
RED = (220, 30, 30)


def shown(data):
    return ImageFile(data, 10**6).pixels()


def stored(data, boxes=(), **options):
    picture = ImageFile(data, 10**6)
    copy = Copier(ImageOptions(encode_format="png", encode_quality=1, **options)).copy(picture, picture.pixels(), boxes)
    return pixels(copy.data)


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def heic(image, **options):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=95, **options)
    return file.getvalue()


def test_heic_is_turned_upright_once():
    assert np.abs(shown(heic(CAT)) - np.asarray(CAT, int)).mean() < 3
    turned = shown(heic(CAT, exif=orientation(6).tobytes()))
    assert np.abs(turned - np.asarray(CAT.transpose(Image.Transpose.ROTATE_270), int)).mean() < 3
    assert "HEIF" not in Image.OPEN
    with pytest.raises(Rejected, match="not_an_image"):
        shown(heic(CAT)[:1500])


@pytest.mark.parametrize("how", [{}, {"progressive": True}, {"exif": orientation(6)}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_needs_no_end_marker_but_all_its_pixels(mode, how):
    whole = encoded(CAT.convert(mode), **how)
    np.testing.assert_array_equal(shown(whole[:-2]), shown(whole))
    with pytest.raises(Rejected, match="not_an_image"):
        shown(whole[:-200])


def chunk(kind, content, checksum=None):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum or zlib.crc32(kind + content))


@pytest.mark.parametrize("position", [33, -12])
@pytest.mark.parametrize(
    "bad",
    [
        chunk(b"tEXt", b"a\0b", checksum=1),
        chunk(b"iCCP", b"a\0\0b", checksum=1),
        chunk(b"pHYs", b"short"),
        chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(5_000_000))),
    ],
    ids=["text", "profile", "short", "huge"],
)
def test_a_bad_ancillary_chunk_costs_a_png_nothing(bad, position):
    whole = encoded(CAT, "PNG")
    np.testing.assert_array_equal(shown(whole[:position] + bad + whole[position:]), CAT)
    with pytest.raises(Rejected, match="not_an_image"):
        shown(whole[:33] + bad + whole[33:-500])


def test_floating_point_pixels_are_not_stored_as_black():
    with pytest.raises(Rejected, match="floating-point"):
        shown(encoded(Image.new("F", (8, 8), 0.5), "TIFF"))


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


@pytest.mark.parametrize("boxes", [(), ((0, 0, 0.1, 0.1),)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIC"])
def test_a_copy_is_srgb_and_the_model_sees_what_open_clip_would(kind, boxes):
    image, profile = Image.new("RGB", (96, 64), RED), swapped_profile()
    data = heic(image, icc_profile=profile) if kind == "HEIC" else encoded(image, kind, icc_profile=profile)
    copy = stored(data, boxes, image_size=48, resize_mode="border")
    assert copy.getpixel((24, 24)) == pytest.approx(RED[::-1], abs=4)
    assert copy.getpixel((0, 0)) == (255, 255, 255)
    assert "icc_profile" not in copy.info
    assert shown(data)[30, 30].tolist() == pytest.approx(RED, abs=4)


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"x" * 16 + b"RGB "],
    ids=["srgb", "damaged"],
)
def test_a_profile_that_changes_nothing_is_skipped(profile):
    np.testing.assert_array_equal(stored(encoded(CAT, "PNG", icc_profile=profile)), CAT)
