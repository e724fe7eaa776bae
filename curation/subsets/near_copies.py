"""When two images are near-copies. Embeddings and hashes only propose pairs, and the stored images decide."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pairsift.curation.index.exact import Floats
from pairsift.curation.index.items import Positions
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import decode_stored
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import DEFAULT_MODEL

# For the default model: see docs/benchmarks.md. The lower cosine only saves work, so it serves any model.
_CERTAIN_COSINE, _POSSIBLE_COSINE, _SAME_OUTLINES = 0.96, 0.86, 0.85
_SIDE, _MARGIN = 48, 5
# The smaller sides that are tried, each after the least agreement so far. A copy agrees by 0.65 at a nearby scale.
_CROPPED_SIDES = {-1.0: (44, 40), 0.55: (46, 42, 38)}
# Outlines that agree this well at full size need no trying at other scales.
_PLAINLY_UNCROPPED = 0.97
# A graphic has this share of its pixels in one shade. Graphics are compared in tiles, at a larger size.
_GRAPHIC_BACKGROUND, _GRAPHIC_SIDE, _TILE, _SAME_TILE = 0.5, 128, 8, 0.9
_NEVER, _NOISE = 2.0, 8.0
# Each side's dataset, and its row id in each pair of images.
Side = tuple[Snapshot, Positions]


class Comparisons(NamedTuple):
    """For each pair of images."""

    alike: NDArray[np.bool_]
    # Which of the two shows only a part of the other: 0, 1, or -1 for neither.
    cropped: NDArray[np.int8]


class NearCopyRule(NamedTuple):
    # Cosines.
    possible: float
    certain: float
    compares_pixels: bool
    # If not, no image is hashed, and a certain cosine is believed without a look at the pixels.
    is_thorough: bool = True

    @classmethod
    def of(cls, cosine: float | None, *datasets: Snapshot) -> NearCopyRule:
        if cosine is None and all(dataset.has_images for dataset in datasets):
            return cls(_POSSIBLE_COSINE, _CERTAIN_COSINE if datasets[0].model.name == DEFAULT_MODEL else _NEVER, True)
        return cls(cosine or _CERTAIN_COSINE, cosine or _CERTAIN_COSINE, False)

    def compare(self, cosines: Floats, *sides: Side) -> Comparisons:
        """For pairs that have been proposed. One that only a hash proposed has the cosine 0."""
        alike, cropped = cosines >= self.certain, np.full(len(cosines), -1, np.int8)
        if not self.compares_pixels or not len(cosines):
            return Comparisons(alike, cropped)
        with scratch_folder() as scratch, ThreadPoolExecutor() as pool:
            greys, positions = _read_greys(sides, scratch / "greys", pool)
            # The steps are so short that threads would only pass the GIL around, and take twice as long.
            for row, pair in enumerate(zip(*positions, strict=True)):
                alike[row], cropped[row] = _compare(alike[row], *(Image.fromarray(greys[own]) for own in pair))
        return Comparisons(alike, cropped)


def rule_for(cosine: float | None, *datasets: Snapshot) -> NearCopyRule | None:
    """None for `--cosine 1`, under which only equal files are copies."""
    return None if cosine == 1 else NearCopyRule.of(cosine, *datasets)


def has_default_rule(*datasets: Snapshot) -> bool:
    return datasets[0].model.name == DEFAULT_MODEL or all(each.has_images for each in datasets)


def require_usable_rule(cosine: float | None, *datasets: Snapshot) -> None:
    if cosine is None and not has_default_rule(*datasets):
        raise PairsiftError(
            f"Without stored images, only a cosine tells near-copies apart. Give --cosine for {datasets[0].model.name}."
        )


def _read_greys(
    sides: Sequence[Side], path: Path, pool: ThreadPoolExecutor
) -> tuple[NDArray[np.uint8], list[Positions]]:
    """The images, small and grey, and where each side's are among them. Each tar is read once, in order."""
    wanted = {own: np.unique(np.concatenate([ids for each, ids in sides if each == own])) for own, _ in sides}
    with path.open("wb") as file:
        for dataset, row_ids in wanted.items():
            for shard, rows in dataset.rows_by_shard(row_ids):
                if len(rows):
                    file.writelines(pool.map(_grey, dataset.read_images(shard, rows)))
    starts = dict(zip(wanted, accumulate(map(len, wanted.values()), initial=0), strict=False))
    greys = np.memmap(path, np.uint8, "r").reshape(-1, _GRAPHIC_SIDE, _GRAPHIC_SIDE)
    return greys, [starts[own] + wanted[own].searchsorted(row_ids) for own, row_ids in sides]


def _grey(data: bytes) -> bytes:
    size = (_GRAPHIC_SIDE,) * 2
    return decode_stored(data, ("L", 2 * _GRAPHIC_SIDE)).convert("L").resize(size, Image.Resampling.BILINEAR).tobytes()


def _compare(certain: bool, *greys: Image.Image) -> tuple[bool, int]:
    """Whether the middle of either image, at some scale or mirrored, lies in the other; and which is the crop."""
    if all(map(_is_graphic, greys)):
        return _same_graphic(*greys), -1
    wholes = [_outlines(grey, _SIDE) for grey in greys]
    best, cropped = max(_agreement(wholes[0], wholes[1]), _agreement(wholes[1], wholes[0])), -1
    for least, sides in _CROPPED_SIDES.items() if best < _PLAINLY_UNCROPPED else ():
        for part, side in product((0, 1), sides) if best >= least else ():
            if (agreement := _agreement(wholes[1 - part], _outlines(greys[part], side))) > best:
                best, cropped = agreement, part
    return (True, cropped) if best >= _SAME_OUTLINES else (certain, -1)


def _is_graphic(grey: Image.Image) -> bool:
    in_one_shade = np.convolve(grey.histogram(), np.ones(7)).max()
    return bool(in_one_shade >= _GRAPHIC_BACKGROUND * grey.width * grey.height)


def _same_graphic(*greys: Image.Image) -> bool:
    """Cards, slides and charts share a layout, and an embedding too. One word tells them apart, so all must agree."""
    first, second = (_outlines(grey, _GRAPHIC_SIDE) for grey in greys)
    tiles = (_GRAPHIC_SIDE // _TILE,) * 2
    for other in second, second[:, ::-1]:
        difference, detail = (
            cv2.resize(squares, tiles, interpolation=cv2.INTER_AREA)
            for squares in ((first - other) ** 2, first**2 + other**2)
        )
        if (difference <= (1 - _SAME_TILE) * detail + _NOISE).all():
            return True
    return False


def _agreement(whole: Floats, part: Floats) -> float:
    middle = part[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    if middle.std() <= 0.5:  # a blank template matches anything
        return 0
    return max(
        float(cv2.matchTemplate(whole, own, cv2.TM_CCOEFF_NORMED).max()) for own in (middle, cv2.flip(middle, 1))
    )


def _outlines(image: Image.Image, side: int) -> Floats:
    """Less the broad light and shade, which any two photos of sky over ground share."""
    small = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), np.float32)
    return np.asarray(cv2.GaussianBlur(small, (0, 0), 0.6) - cv2.GaussianBlur(small, (0, 0), 3), np.float32)
