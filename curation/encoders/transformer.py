"""The transformer of CLIP's and SigLIP's towers, for inference only.

It computes what open_clip computes, less the work whose result nobody reads: sequences are packed with no
padding, and the last block carries only the pooled token past its keys and values.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pairsift.curation.encoders.devices import Device
from pairsift.curation.encoders.layers import Linear, Weights, attention, layer_norm, linear

_QUICK_GELU_SCALE = 1.702


@dataclass(frozen=True)
class Architecture:
    layers: int
    heads: int
    activation: Literal["quick_gelu", "gelu", "gelu_tanh"]
    causal: bool
    # Which token of a sequence is the tower's output. None for all of them.
    pooled: Literal["first", "last"] | None
    eps: float = 1e-5


def stream_type(dtype: torch.dtype) -> torch.dtype:
    """Of the residual stream and the norms. bf16 there would double the error, and fp16 has bits to spare."""
    return dtype if dtype == torch.float16 else torch.float32


class Sequences:
    """Where each sequence lies among packed tokens. It is worked out on the host, so nothing waits for a GPU."""

    def __init__(self, lengths: NDArray[np.int64], device: Device) -> None:
        self.count, self.lengths = len(lengths), lengths
        steps = np.arange(lengths.max())
        present = steps < lengths[:, None]
        self.visible: Tensor | None = None
        if not present.all():
            starts = lengths.cumsum() - lengths
            self.visible = device.upload(present)[:, None, None, :]
            self._ends = {"first": device.upload(starts), "last": device.upload(starts + lengths - 1)}
            self._to_padded = device.upload((starts[:, None] + steps * present).ravel())
            self._to_packed = device.upload(np.flatnonzero(present))

    def pad(self, packed: Tensor) -> Tensor:
        return packed if self.visible is None else packed.index_select(0, self._to_padded)

    def pack(self, padded: Tensor) -> Tensor:
        return padded if self.visible is None else padded.index_select(0, self._to_packed)

    def pick(self, packed: Tensor, end: Literal["first", "last"]) -> Tensor:
        if self.visible is None:
            return packed.view(self.count, -1, packed.shape[1])[:, 0 if end == "first" else -1].contiguous()
        return packed.index_select(0, self._ends[end])


def by_head(padded: Tensor, count: int, width: int, heads: int) -> tuple[Tensor, ...]:
    """Projected tokens as the queries, keys or values that lie side by side in them."""
    return padded.view(count, -1, padded.shape[1] // width, heads, width // heads).permute(2, 0, 3, 1, 4).unbind()


class Block:
    def __init__(self, weights: Weights, name: str, shape: Architecture, last: bool, dtype: torch.dtype) -> None:
        self._heads, self._causal, self._pooled = shape.heads, shape.causal, shape.pooled if last else None
        self._norm_1, self._norm_2 = (
            layer_norm(weights, f"{name}.ln_{number}", stream_type(dtype), shape.eps) for number in (1, 2)
        )
        weight, bias = weights[f"{name}.attn.in_proj_weight"], weights[f"{name}.attn.in_proj_bias"]
        self._width = width = weight.shape[1]
        if self._pooled:
            self._query = Linear(weight[:width], bias[:width], dtype)
            weight, bias = weight[width:], bias[width:]
        self._project_in = Linear(weight, bias, dtype)
        self._project_out = linear(weights, f"{name}.attn.out_proj", dtype)
        expand, contract = f"{name}.mlp.c_fc", f"{name}.mlp.c_proj"
        self._prescale = self._rescale = 1.0
        if shape.activation != "quick_gelu":
            self._expand = linear(weights, expand, dtype, shape.activation)
            self._contract = linear(weights, contract, dtype)
            return
        # x * sigmoid(a * x) is silu(a * x) / a, and silu is one pass or is fused. The result is scaled back.
        scale, self._rescale = _QUICK_GELU_SCALE, 1 / _QUICK_GELU_SCALE
        weight = weights[f"{expand}.weight"]
        if dtype == torch.float32:  # scaling the input instead leaves these weights mapped from their file
            self._prescale = scale
        else:
            weight = weight * scale
        self._expand = Linear(weight, weights[f"{expand}.bias"] * scale, dtype, "silu")
        self._contract = Linear(weights[f"{contract}.weight"], weights[f"{contract}.bias"] * scale, dtype)

    def __call__(self, x: Tensor, sequences: Sequences) -> Tensor:
        normed, shape = self._norm_1(x), (sequences.count, self._width, self._heads)
        parts = by_head(sequences.pad(self._project_in(normed)), *shape)
        if self._pooled:
            x = sequences.pick(x, self._pooled)
            (query,) = by_head(self._query(sequences.pick(normed, self._pooled)), *shape)
            attended = functional.scaled_dot_product_attention(query, parts[0], parts[1], sequences.visible).flatten(1)
        else:
            attended = attention(parts[0], parts[1], parts[2], self._causal)
            attended = sequences.pack(attended.transpose(1, 2).reshape(-1, self._width))
        x += self._project_out(attended)
        normed = self._norm_2(x)
        if self._prescale != 1:
            normed *= self._prescale
        return x.add_(self._contract(self._expand(normed)), alpha=self._rescale)


class Transformer:
    def __init__(self, weights: Weights, name: str, shape: Architecture, dtype: torch.dtype) -> None:
        self._stream_type = stream_type(dtype)
        self._blocks = [
            Block(weights, f"{name}.{layer}", shape, layer == shape.layers - 1, dtype) for layer in range(shape.layers)
        ]

    def penultimate(self, tokens: Tensor, sequences: Sequences) -> Tensor:
        """Every token's state before the last block, which was trained for the pooled token alone."""
        tokens = tokens.to(self._stream_type)
        for block in self._blocks[:-1]:
            tokens = block(tokens, sequences)
        return tokens

    def __call__(self, tokens: Tensor, sequences: Sequences) -> Tensor:
        """The final state of each pooled token. May overwrite `tokens`."""
        return self._blocks[-1](self.penultimate(tokens, sequences), sequences)
