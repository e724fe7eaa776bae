"""The fast path for SigLIP and SigLIP 2: timm's ViT with attention pooling, and a text tower with no mask."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.encoders.devices import Device
from pairsift.curation.encoders.fast import FastModel, PatchEmbedding, Tower, as_sequences, weight_shapes
from pairsift.curation.encoders.layers import Weights, layer_norm, linear
from pairsift.curation.encoders.preprocessing import CleanedCaptions
from pairsift.curation.encoders.transformer import Architecture, Transformer, by_head, stream_type
from pairsift.curation.images.decoding import Pixels

# timm's code, not a model's configuration, says these. A test holds them to it.
TIMM_TOWERS: dict[str, tuple[int, int, Literal["gelu", "gelu_tanh"]]] = {
    "vit_base_patch32_siglip_256": (12, 12, "gelu_tanh"),
    **{f"vit_base_patch16_siglip_{size}": (12, 12, "gelu") for size in (224, 256, 384, 512)},
    **{f"vit_large_patch16_siglip_{size}": (24, 16, "gelu") for size in (256, 384)},
    "vit_large_patch16_siglip_512": (24, 16, "gelu_tanh"),
    **{f"vit_so400m_patch14_siglip_{size}": (27, 16, "gelu") for size in (224, 378, 384)},
    **{f"vit_so400m_patch16_siglip_{size}": (27, 16, "gelu_tanh") for size in (256, 384, 512)},
    **{f"vit_giantopt_patch16_siglip_{size}": (40, 16, "gelu_tanh") for size in (256, 384)},
}
_EPS = 1e-6
# A model with any other setting takes the plain path.
_MODEL_KEYS = {"embed_dim", "init_logit_bias", "custom_text", "quick_gelu", "vision_cfg", "text_cfg"}
_VISION = {"timm_model_pretrained": False, "timm_pool": "map", "timm_proj": "none"}
_TEXT = {
    "no_causal_mask": True,
    "proj_bias": True,
    "pool_type": "last",
    "norm_kwargs": {"eps": _EPS},
    "tokenizer_kwargs": {"clean": "canonicalize"},
}
_TEXT_SIZES = {"context_length", "vocab_size", "hf_tokenizer_name", "width", "heads", "layers", "mlp_ratio"}
_TANH = {"act_kwargs": {"approximate": "tanh"}}
_OPEN_CLIP_NAMES = {
    "norm1.": "ln_1.",
    "norm2.": "ln_2.",
    "attn.qkv.": "attn.in_proj_",
    "attn.proj.": "attn.out_proj.",
    "mlp.fc1.": "mlp.c_fc.",
    "mlp.fc2.": "mlp.c_proj.",
}


def is_standard_siglip(checkpoint: Checkpoint) -> bool:
    config, steps = checkpoint.record.config, checkpoint.record.preprocessing
    vision, text = config["vision_cfg"], config["text_cfg"]
    tower = vision.get("timm_model_name")
    return (
        tower in TIMM_TOWERS
        and config.keys() <= _MODEL_KEYS
        and not config.get("quick_gelu")
        and vision == _VISION | {"timm_model_name": tower, "image_size": int(tower.rpartition("_")[2])}
        and {key: text[key] for key in text.keys() - _TEXT_SIZES} in (_TEXT, _TEXT | _TANH)
        and text.keys() >= _TEXT_SIZES - {"mlp_ratio"}
        and steps["resize_mode"] != "longest"  # whose padding colour is not recorded
        and {"visual.trunk.attn_pool.latent", "text.text_projection.bias"} <= weight_shapes(checkpoint).keys()
    )


class _VisionTower:
    def __init__(self, weights: Weights, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        trunk, pool = "visual.trunk", "visual.trunk.attn_pool"
        layers, self._heads, activation = TIMM_TOWERS[checkpoint.record.config["vision_cfg"]["timm_model_name"]]
        kernel, bias = (weights[f"{trunk}.patch_embed.proj.{part}"] for part in ("weight", "bias"))
        self._device, self._embed_patches = device, PatchEmbedding(kernel, bias, checkpoint, device)
        self._positions = weights[f"{trunk}.pos_embed"]
        timm_names = re.compile("|".join(map(re.escape, _OPEN_CLIP_NAMES)))
        renamed = {timm_names.sub(lambda name: _OPEN_CLIP_NAMES[name[0]], key): value for key, value in weights.items()}
        shape = Architecture(layers, self._heads, activation, causal=False, pooled=None, eps=_EPS)
        self._transformer = Transformer(renamed, f"{trunk}.blocks", shape, dtype)
        self._norm_out = layer_norm(weights, f"{trunk}.norm", stream_type(dtype), _EPS)
        latent, weight, bias = (weights[f"{pool}.{name}"].double() for name in ("latent", "q.weight", "q.bias"))
        self._query = functional.linear(latent[0], weight, bias).to(dtype)
        self._keys_and_values = linear(weights, f"{pool}.kv", dtype)
        self._project = linear(weights, f"{pool}.proj", torch.float32)
        self._norm_pooled = layer_norm(weights, f"{pool}.norm", torch.float32, _EPS)
        self._expand = linear(weights, f"{pool}.mlp.fc1", torch.float32, activation)
        self._contract = linear(weights, f"{pool}.mlp.fc2", torch.float32)

    def __call__(self, images: Sequence[Pixels]) -> Tensor:
        tokens = self._transformer(*as_sequences(self._embed_patches(images).add_(self._positions), self._device))
        shape = (len(images), tokens.shape[1], self._heads)
        (query,) = by_head(self._query.repeat(len(images), 1), *shape)
        keys, values = by_head(self._keys_and_values(self._norm_out(tokens)), *shape)
        pooled = self._project(functional.scaled_dot_product_attention(query, keys, values).flatten(1))
        return pooled + self._contract(self._expand(self._norm_pooled(pooled)))


class _TextTower:
    def __init__(
        self, weights: Weights, text: dict[str, Any], tokenizer: Any, device: Device, dtype: torch.dtype
    ) -> None:
        self._tokenizer, self._device = tokenizer, device
        self._vocabulary, self._positions = weights["text.token_embedding.weight"], weights["text.positional_embedding"]
        activation: Literal["gelu", "gelu_tanh"] = "gelu_tanh" if "act_kwargs" in text else "gelu"
        shape = Architecture(text["layers"], text["heads"], activation, causal=False, pooled="last", eps=_EPS)
        self._transformer = Transformer(weights, "text.transformer.resblocks", shape, dtype)
        self._norm_out = layer_norm(weights, "text.ln_final", torch.float32, _EPS)
        self._project = linear(weights, "text.text_projection", torch.float32)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Padding cannot be left out: the model attends to it, and pools the last place."""
        ids = np.array([encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(texts))])
        tokens = functional.embedding(self._device.upload(ids), self._vocabulary).add_(self._positions)
        return self._project(self._norm_out(self._transformer(*as_sequences(tokens, self._device))))


class Siglip(FastModel):
    def __init__(self, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        self._text = checkpoint.record.config["text_cfg"]
        super().__init__(checkpoint, device, dtype)
        self.tokenize = CleanedCaptions(self._text["context_length"], self._text["tokenizer_kwargs"]["clean"])
        self.image_tokens = self._weights["visual.trunk.pos_embed"].shape[1]

    @cached_property
    def _tokenizer(self) -> Any:
        """As open_clip loads it, since transformers amends tokenizer.json. Its backend frees the interpreter's lock."""
        from transformers import AutoTokenizer

        scheme, _, folder = self._checkpoint.open_clip_name.partition(":")
        loaded = AutoTokenizer.from_pretrained(folder if scheme == "local-dir" else self._text["hf_tokenizer_name"])
        backend, length = loaded.backend_tokenizer, self._text["context_length"]
        backend.enable_truncation(length)
        backend.enable_padding(length=length, pad_id=loaded.pad_token_id, pad_token=loaded.pad_token)
        return backend

    def _build(self, dtype: torch.dtype) -> tuple[Tower, Tower]:
        return (
            _VisionTower(self._weights, self._checkpoint, self._device, dtype),
            _TextTower(self._weights, self._text, self._tokenizer, self._device, dtype),
        )
