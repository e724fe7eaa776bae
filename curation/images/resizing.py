"""An image resized and cropped for a model, as open_clip's transforms do it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

from pairsift.curation.images.decoding import Pixels

# Width and height.
Size = tuple[int, int]
# Left, top, width and height.
Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class Resize:
    size: Size
    # shortest, longest or squash.
    mode: str
    bilinear: bool
    fill: Any = 0
    # The size to scale to, where only its centre is kept.
    before_crop: Size | None = None

    @classmethod
    def of(cls, preprocessing: dict[str, Any]) -> Self:
        """From open_clip's `preprocess_cfg`."""
        size = preprocessing["size"]
        height, width = (size, size) if isinstance(size, int) else size
        bilinear = preprocessing["interpolation"] == "bilinear"
        return cls((width, height), preprocessing["resize_mode"], bilinear, preprocessing.get("fill_color") or 0)

    def __call__(self, pixels: Pixels, exact: bool = True) -> Pixels:
        """With `exact`, the very bytes that open_clip gets from Pillow. Without, a few in 1,000 are a level off."""
        scaled = self._scaled(pixels.shape[1], pixels.shape[0])
        width, height = map(min, scaled, self.size, strict=True)
        window = (round((scaled[0] - width) / 2), round((scaled[1] - height) / 2), width, height)
        # Newer Pillows round a tall image in another order, which moves scores by up to 0.01.
        is_tall = pixels.shape[0] - scaled[1] > 2 * max(0, pixels.shape[1] - scaled[0])
        resized = (self._with_pillow if exact or is_tall else self._with_simd)(pixels, scaled, window)
        if (width, height) == self.size:
            return resized
        padded = np.full((self.size[1], self.size[0], 3), self.fill, np.uint8)
        left, top = (self.size[0] - width) // 2, (self.size[1] - height) // 2
        padded[top : top + height, left : left + width] = resized
        return padded

    def _scaled(self, width: int, height: int) -> Size:
        size = self.before_crop or self.size
        if self.mode == "squash":
            return size
        if self.mode == "shortest" and size[0] == size[1]:  # torchvision rounds down, and open_clip to even
            return int(size[0] * width / min(width, height)), int(size[0] * height / min(width, height))
        ratio = (min if self.mode == "shortest" else max)(width / size[0], height / size[1])
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def _with_pillow(self, pixels: Pixels, scaled: Size, window: Window) -> Pixels:
        left, top, width, height = window
        resampling = Image.Resampling.BILINEAR if self.bilinear else Image.Resampling.BICUBIC
        return np.array(
            Image.fromarray(pixels).resize(scaled, resampling).crop((left, top, left + width, top + height))
        )

    def _with_simd(self, pixels: Pixels, scaled: Size, window: Window) -> Pixels:
        """Across and then down, as Pillow goes. Left to itself the library goes down first, and rounds otherwise."""
        left, top, width, height = window
        rows, columns = pixels.shape[:2]
        x, x_end = (min(columns, edge * columns / scaled[0]) for edge in (left, left + width))
        y, y_end = (min(rows, edge * rows / scaled[1]) for edge in (top, top + height))
        reach = 2 * max(1, rows / scaled[1]) + 1
        first = max(0, math.floor(y - reach))
        pixels = pixels[first : math.ceil(y_end + reach)]
        image = ImageData(columns, len(pixels), PixelType.U8x3, pixels.tobytes())
        image = self._convolved(image, CropBox(x, 0, x_end - x, len(pixels)), width, len(pixels))
        image = self._convolved(image, CropBox(0, y - first, width, y_end - y), width, height)
        return np.frombuffer(bytearray(image.get_buffer()), np.uint8).reshape(height, width, 3)

    def _convolved(self, image: ImageData, box: CropBox, width: int, height: int) -> ImageData:
        result = ImageData(width, height, PixelType.U8x3)
        algorithm = ResizeAlg.convolution(FilterType.bilinear if self.bilinear else FilterType.catmull_rom)
        Resizer().resize(image, result, ResizeOptions(algorithm, use_alpha=False, crop_box=box))
        return result
