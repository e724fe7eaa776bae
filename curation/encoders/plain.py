"""The plain path: any model, through open_clip's own modules, transform and tokenizer."""

from collections.abc import Callable, Sequence

import open_clip
import torch
from PIL import Image
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint


class PlainModel:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self.tokenizer = open_clip.get_tokenizer(checkpoint.open_clip_name)
        self._model, self._transform = open_clip.create_model_from_pretrained(
            checkpoint.open_clip_name,
            checkpoint.pretrained,
            device=device,
            quick_gelu=checkpoint.record.config.get("quick_gelu", False),
            **{f"image_{step}": value for step, value in checkpoint.record.preprocessing.items() if step != "size"},
        )
        self._model.eval()

    def prepare(self, image: Image.Image) -> Tensor:
        pixels: Tensor = self._transform(image)
        return pixels

    def encode_images(self, prepared: Sequence[Tensor], exact: bool) -> Tensor:
        return self._run(self._model.encode_image, torch.stack(list(prepared)), exact)

    def encode_texts(self, ids: Tensor, exact: bool) -> Tensor:
        return self._run(self._model.encode_text, ids, exact)

    def _run(self, tower: Callable[[Tensor], Tensor], inputs: Tensor, exact: bool) -> Tensor:
        if not exact and self._dtype != torch.float32:
            with torch.autocast(self._device.type, self._dtype):
                return tower(inputs.to(self._device))
        if self._device.type == "cpu":
            return tower(inputs)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 is not float32
            return tower(inputs.to(self._device))
