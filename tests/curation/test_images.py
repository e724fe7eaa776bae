import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from pairsift.curation.images.copies import Copier
from pairsift.curation.images.decoding import ImageFile, is_flat
from pairsift.curation.images.faces import blur_boxes, parse_boxes
from pairsift.curation.images.resizing import Resize
from pairsift.schemas.options import ImageOptions
from pairsift.schemas.reasons import Rejected
from tests.support.data import CAPTIONS, encoded, photo, pixels, unavailable_card

CAT = pixels(photo()).convert("RGB")


def shown(data):
    image = Image.fromarray(ImageFile(data, 120_000_000).pixels())
    assert image.mode == "RGB"
    return image


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("P", "GIF"), ("RGB", "WEBP"), ("RGB", "AVIF"), ("RGB", "BMP")],
)
def test_formats_and_modes(mode, kind):
    assert difference(shown(encoded(CAT.quantize() if mode == "P" else CAT.convert(mode), kind)), CAT) < 5


def test_sixteen_bits_are_scaled():
    grey = CAT.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert difference(shown(encoded(deep, "PNG")), grey.convert("RGB")) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_on_white(mode):
    clear = Image.new(mode, (8, 8))
    assert shown(encoded(clear, "PNG", **({"transparency": 0} if mode == "P" else {}))).getpixel((0, 0)) == (255,) * 3


def test_an_animation_shows_its_first_frame():
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert shown(encoded(red, "GIF", save_all=True, append_images=[blue])).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, kind):
    from PIL import ImageOps

    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(CAT, kind, exif=exif)
    picture, expected = ImageFile(data, 10**6), ImageOps.exif_transpose(pixels(data))
    assert difference(picture.pixels(), expected) == 0
    picture.pixels(scale=0.1)
    assert picture.upright_size == expected.size == (CAT.size[::-1] if orientation > 4 else CAT.size)


@pytest.mark.parametrize("only_if_bigger", [False, True])
@pytest.mark.parametrize("mode", ["keep_ratio", "keep_ratio_largest", "center_crop", "border", "no"])
def test_copies_are_img2datasets_byte_for_byte(mode, only_if_bigger):
    from img2dataset.resizer import Resizer

    settings = {"image_size": 64, "resize_mode": mode, "resize_only_if_bigger": only_if_bigger}
    for size in [(64, 64), (64, 30), (65, 64), *np.random.default_rng(0).integers(9, 200, (40, 2))]:
        data = encoded(CAT.resize(tuple(size)))
        picture = ImageFile(data, 10**6)
        copy = Copier(ImageOptions(**settings)).copy(picture, picture.pixels(), ())
        assert copy == Resizer(**settings)(io.BytesIO(data))[:3]


def claiming(width, height):
    data = encoded(Image.new("1", (8, 8)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (claiming(60_000, 60_000), "too_many_pixels"),
        (claiming(11_000, 11_000), "too_many_pixels"),
        (encoded(Image.new("RGB", (200, 1))), "extreme_aspect"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not_an_image"),
    ],
    ids=["gigapixels", "just-over", "strip", "postscript"],
)
def test_refused_from_the_header(data, reason):
    with pytest.raises(Rejected) as refusal:
        ImageFile(data, 120_000_000)
    assert refusal.value.reason == reason


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP"])
def test_damage_gives_an_image_or_a_reason(kind):
    random, whole, refused = np.random.default_rng(0), encoded(CAT.resize((40, 30)), kind), 0
    for _ in range(100):
        data = np.frombuffer(whole, np.uint8).copy()
        data[random.integers(min(300, len(data)), size=3)] = random.integers(256, size=3)
        try:
            shown(data.tobytes())
        except Rejected:
            refused += 1
    assert refused


@pytest.mark.parametrize("symptom", [MemoryError(), OSError("could not create decoder object")])
def test_lack_of_memory_is_the_files_fault_only_if_its_size_would_fit(monkeypatch, symptom):
    def fail(*_, error=symptom):
        raise error

    picture = ImageFile(encoded(CAT, "PNG"), 10**6)
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", fail)
    with pytest.raises(Rejected, match=r"far more memory|decoder object"):
        picture.pixels()
    monkeypatch.setattr(np, "empty", lambda *_: fail(error=MemoryError))
    with pytest.raises(MemoryError):
        picture.pixels()


def test_cards_are_flat_and_photos_are_not():
    assert is_flat(np.asarray(shown(unavailable_card())))
    assert not any(is_flat(np.asarray(shown(photo(name)))) for name in CAPTIONS)


def test_flatness_is_judged_on_the_pixels_that_stored_datasets_used():
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(300):
        levels = random.choice(6, random.integers(1, 90, 2), p=[0.3, 0.3, 0.1, 0.1, 0.1, 0.1])
        image = Image.fromarray(levels.astype(np.uint8)).convert("RGB")
        counts = sorted(count for count, _ in image.resize((16, 16), Image.Resampling.NEAREST).getcolors())
        verdicts.add(flat := is_flat(np.asarray(image)))
        assert flat == (sum(counts[-2:]) >= 0.6 * 256)
    assert verdicts == {False, True}


def test_any_jpeg_gives_pillows_pixels_at_any_scale():
    random = np.random.default_rng(0)
    for _ in range(300):
        image = CAT.resize(tuple(random.integers(3, 260, 2))).convert(random.choice(["RGB", "RGB", "L", "CMYK"]))
        how = {"subsampling": int(random.integers(3)), "progressive": bool(random.integers(2))}
        data, scale = encoded(image, **how), random.choice([1, 1, 0.5, 0.3, 0.1])
        expected = pixels(data)
        if scale <= 0.5:
            expected.draft(None, (int(image.width * scale) + 1, int(image.height * scale) + 1))
        np.testing.assert_array_equal(ImageFile(data, 10**6).pixels(scale), expected.convert("RGB"))


def test_a_cut_jpeg_is_refused_and_one_with_stray_bytes_is_read():
    whole = encoded(CAT)
    with pytest.raises(Rejected, match="truncated"):
        shown(whole[: len(whole) // 2])
    assert difference(shown(whole.replace(b"\xff\xdb", b"stray\xff\xdb", 1)), shown(whole)) == 0


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("size", [224, (96, 160)])
@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_resizing_is_open_clips_at_any_shape(mode, size, interpolation):
    import open_clip

    steps = {"resize_mode": mode, "interpolation": interpolation, "fill_color": 7}
    resize, transform = (
        Resize.of(steps | {"size": size}),
        open_clip.image_transform(size, False, (0,) * 3, (1,) * 3, **steps),
    )
    shapes = [(224, 224), (225, 224), (224, 227), (1, 1), (2, 190), (4000, 2500)]
    for shape in [*shapes, *np.random.default_rng(0).integers(20, 900, (20, 2))]:
        image = CAT.resize(tuple(shape))
        expected = (transform(image) * 255).round().permute(1, 2, 0).numpy()
        np.testing.assert_array_equal(resize(np.asarray(image)), expected)
        errors = np.abs(resize(np.asarray(image), exact=False) - expected)
        assert errors.max() <= 2
        assert errors.mean() < 0.05


def test_boxes_are_blurred_whichever_way_up_they_were_measured():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8))
    blurred = np.asarray(blur_boxes(noise, ((0, 0, 0.3, 0.3),), Image.Transpose.ROTATE_270))
    assert blurred[:60, :60].std() < 10
    assert blurred[:60, -60:].std() < 10
    assert (blurred[100:] == np.asarray(noise)[100:]).all()


@pytest.mark.parametrize("cell", ["faces", "[[1, 2]]", [[10, 10, 90, 90]], [[0, 0, float("nan"), 1]]])
def test_unreadable_boxes_do_not_pass_as_no_faces(cell):
    with pytest.raises(Rejected):
        parse_boxes(cell)
