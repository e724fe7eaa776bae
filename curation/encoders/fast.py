"""The fast path: a standard ViT and a causal text tower, run straight from the weights file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.encoders.transformer import Linear, Sequences, Transformer, Weights, layer_norm
from pairsift.curation.partial_import import import_alone

# A model with any other setting takes the plain path.
_MODEL_KEYS = {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
_VISION_KEYS = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}
_TEXT_KEYS = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}


def is_standard(checkpoint: Checkpoint) -> bool:
    config, steps = checkpoint.record.config, checkpoint.record.preprocessing
    vision = config["vision_cfg"]
    if not (
        checkpoint.weights.suffix == ".safetensors"
        and config.keys() <= _MODEL_KEYS
        and vision.keys() <= _VISION_KEYS
        and config["text_cfg"].keys() <= _TEXT_KEYS
        and all(isinstance(value, int) for value in (steps["size"], vision.get("layers"), vision.get("patch_size")))
        and steps["size"] % vision["patch_size"] == 0
        and (steps["interpolation"], steps["resize_mode"]) == ("bicubic", "shortest")
    ):
        return False
    with safe_open(checkpoint.weights, "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    tokens = (steps["size"] // vision["patch_size"]) ** 2 + 1
    return "text_projection" in shapes and shapes.get("visual.positional_embedding", [0])[0] == tokens


class Tower(ABC):
    transformer: Transformer
    norm_out: Callable[[Tensor], Tensor]
    projection: Tensor

    @abstractmethod
    def embed(self, inputs: Tensor) -> tuple[Tensor, Sequences]: ...

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.norm_out(self.transformer.pooled(*self.embed(inputs))) @ self.projection

    def tokens(self, inputs: Tensor) -> list[Tensor]:
        """Each input's patches or words, less the class or start token, projected as its embedding is."""
        tokens, sequences = self.embed(inputs)
        states = self.norm_out(self.transformer.penultimate(tokens, sequences)) @ self.projection
        return [own[1:] for own in torch.split(states.cpu(), sequences.present.sum(1).tolist())]


class VisionTower(Tower):
    def __init__(self, weights: Weights, checkpoint: Checkpoint, dtype: torch.dtype) -> None:
        config, steps = checkpoint.record.config, checkpoint.record.preprocessing
        kernel = weights["visual.conv1.weight"]
        self.patch = kernel.shape[-1]
        self.mean = 255 * torch.tensor(steps["mean"], device=kernel.device).repeat(self.patch**2)
        self.std = 255 * torch.tensor(steps["std"], device=kernel.device).repeat(self.patch**2)
        # Always float32: a plain patch embeds as a small difference of large terms, which the norm then magnifies.
        self.embed_patches = Linear(kernel.permute(0, 2, 3, 1).flatten(1), None, torch.float32)
        self.class_token = weights["visual.class_embedding"]
        self.positions = weights["visual.positional_embedding"]
        self.norm_in, self.norm_out = (layer_norm(weights, "visual.ln_pre"), layer_norm(weights, "visual.ln_post"))
        self.projection = weights["visual.proj"]
        vision = config["vision_cfg"]
        heads = len(kernel) // vision.get("head_width", 64)
        quick_gelu = config.get("quick_gelu", False)
        self.transformer = Transformer(weights, "visual.transformer", vision["layers"], heads, quick_gelu, dtype)

    def embed(self, pixels: Tensor) -> tuple[Tensor, Sequences]:
        count, grid = len(pixels), pixels.shape[1] // self.patch
        patches = pixels.view(count, grid, self.patch, grid, -1).transpose(2, 3).reshape(count * grid**2, -1)
        embedded = self.embed_patches(patches.float().sub_(self.mean).div_(self.std)).view(count, grid**2, -1)
        tokens = torch.cat([self.class_token.expand(count, 1, -1), embedded], dim=1) + self.positions
        sequences = Sequences(torch.full((count,), grid**2 + 1), causal=False, device=pixels.device)
        return self.norm_in(tokens).flatten(0, 1), sequences


class TextTower(Tower):
    def __init__(self, weights: Weights, checkpoint: Checkpoint, dtype: torch.dtype) -> None:
        config = checkpoint.record.config
        text = config["text_cfg"]
        self.vocabulary, self.positions = weights["token_embedding.weight"], weights["positional_embedding"]
        self.norm_out, self.projection = layer_norm(weights, "ln_final"), weights["text_projection"]
        layers, heads = text.get("layers", 12), text.get("heads", 8)
        self.transformer = Transformer(weights, "transformer", layers, heads, config.get("quick_gelu", False), dtype)

    def embed(self, ids: Tensor) -> tuple[Tensor, Sequences]:
        # Under a causal mask nothing after the end token (the highest id) can reach it.
        lengths = ids.argmax(dim=1) + 1
        present = torch.arange(ids.shape[1]) < lengths[:, None]
        device = self.positions.device
        tokens = self.vocabulary[ids[present].to(device)] + self.positions[present.nonzero()[:, 1].to(device)]
        return tokens, Sequences(lengths, causal=True, device=device)


class FastModel:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        # On a CPU, float32 weights stay mapped from the file, so workers share them.
        weights = {name: tensor.to(device).float() for name, tensor in load_file(checkpoint.weights).items()}
        self._device, self._size = device, checkpoint.record.preprocessing["size"]
        self._arguments = (weights, checkpoint)
        self._vision, self._text = (VisionTower(weights, checkpoint, dtype), TextTower(weights, checkpoint, dtype))
        tokenizers = import_alone("open_clip", "tokenizer")
        self.tokenizer = tokenizers.SimpleTokenizer(context_length=len(self._text.positions))

    @cached_property
    def _exact_vision(self) -> VisionTower:
        return VisionTower(*self._arguments, torch.float32)

    @cached_property
    def _exact_text(self) -> TextTower:
        return TextTower(*self._arguments, torch.float32)

    def prepare(self, image: Image.Image) -> Tensor:
        """The bytes that torchvision's Resize and CenterCrop give, channels last."""
        size, shorter = self._size, min(image.size)
        width, height = (size if side == shorter else int(size * side / shorter) for side in image.size)
        left, top = round((width - size) / 2), round((height - size) / 2)
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(resized.crop((left, top, left + size, top + size))))

    def encode_images(self, prepared: Sequence[Tensor], exact: bool) -> Tensor:
        return (self._exact_vision if exact else self._vision)(torch.stack(list(prepared)).to(self._device))

    def encode_texts(self, ids: Tensor, exact: bool) -> Tensor:
        return (self._exact_text if exact else self._text)(ids)

    def patches(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        return self._vision.tokens(torch.stack(list(prepared)).to(self._device))

    def words(self, ids: Tensor) -> list[Tensor]:
        return self._text.tokens(ids)
