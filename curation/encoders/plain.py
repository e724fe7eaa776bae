"""The plain path: any model, through open_clip's own modules and tokenizer."""

import threading
from collections.abc import Callable, Sequence

import open_clip
import torch
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.encoders.devices import Device
from pairsift.curation.encoders.preprocessing import Captions, Tokens, bound_word_cache
from pairsift.curation.images.decoding import Pixels
from pairsift.curation.images.resizing import Resize


class PlainModel:
    def __init__(self, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        self._device, self._dtype, self._tokenizing = device, dtype, threading.Lock()
        self._tokenizer = open_clip.get_tokenizer(checkpoint.open_clip_name)
        self._model = open_clip.create_model_from_pretrained(
            checkpoint.open_clip_name,
            checkpoint.pretrained,
            device=device.torch_device,
            return_transform=False,
            quick_gelu=checkpoint.record.config.get("quick_gelu", False),
            **{f"image_{step}": value for step, value in checkpoint.record.preprocessing.items() if step != "size"},
        ).eval()
        steps = self._model.visual.preprocess_cfg
        self.resize, self.tokenize = Resize.of(steps), Captions(self._tokenizer.context_length)
        self._mean, self._std = (
            torch.tensor(steps[name], device=device.torch_device).view(-1, 1, 1) for name in ("mean", "std")
        )
        self.image_tokens = self.resize.size[0] * self.resize.size[1] // 16**2  # a guess, for the batch's size

    def encode_images(self, images: Sequence[Pixels], exact: bool) -> Tensor:
        pixels = self._device.stack(images).permute(0, 3, 1, 2).contiguous()
        return self._run(self._model.encode_image, pixels.float().div_(255).sub_(self._mean).div_(self._std), exact)

    def encode_texts(self, texts: Sequence[Tokens], exact: bool) -> Tensor:
        with self._tokenizing:
            bound_word_cache(self._tokenizer)
            ids = self._tokenizer(list(texts))
        return self._run(self._model.encode_text, self._device.upload(ids.numpy()), exact)

    def _run(self, tower: Callable[[Tensor], Tensor], inputs: Tensor, exact: bool) -> Tensor:
        if exact or self._dtype == torch.float32:
            return tower(inputs)
        with torch.autocast(inputs.device.type, self._dtype):
            return tower(inputs)
