"""The transformer of standard CLIP towers, for inference only.

It computes what open_clip computes, less the work whose result nobody reads: sequences are packed with
no padding, and the last block carries only the pooled token past its keys and values. Matrix products
run in `dtype`; the residual stream and the norms stay in float32, which halves the error.
"""

import os
from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Weights = Mapping[str, Tensor]
QUICK_GELU_SCALE = 1.702
# oneDNN and PyTorch each keep a kernel for every shape, and each batch of captions has another: 0.4 GB a thread.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "64")


class Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, fused: str = "none") -> None:
        self.dtype, self._fused = dtype, fused
        self.weight = weight.to(dtype)
        self.bias = None if bias is None else bias.to(dtype)
        self.packed = _is_worth_packing(self.weight)
        if self.packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), 1024)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        # MKL, which PyTorch would call for float32, leaves AVX-512 unused on AMD processors.
        if self.packed or (x.is_cpu and self.dtype == torch.float32 and cpu_runs_bf16()):
            fused = self._fused if self.packed else "none"
            result: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, fused, [], "")
            return result
        return functional.linear(x, self.weight, self.bias)


class QuickGeluLinear(Linear):
    """A linear layer and then x * sigmoid(a * x), left a times too large: that is silu(a * x), which oneDNN fuses."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        scale = QUICK_GELU_SCALE if _is_worth_packing(weight.to(dtype)) else None
        super().__init__(weight * scale if scale else weight, bias * scale if scale else bias, dtype, "swish")

    def __call__(self, x: Tensor) -> Tensor:
        hidden = super().__call__(x)
        return hidden if self.packed else functional.silu(hidden.mul_(QUICK_GELU_SCALE), inplace=True)


def _is_worth_packing(weight: Tensor) -> bool:
    """bf16 runs in oneDNN, which would otherwise reorder the weights on every call."""
    return weight.is_cpu and weight.dtype == torch.bfloat16 and cpu_runs_bf16()


@cache
def cpu_runs_bf16() -> bool:
    """Whether the processor has bf16 instructions. Emulated bf16 is slower than float32."""
    return torch._C._has_mkldnn and torch.cpu._is_avx512_bf16_supported()


def layer_norm(weights: Weights, name: str) -> Callable[[Tensor], Tensor]:
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return lambda x: functional.layer_norm(x, weight.shape, weight, bias)


class Sequences:
    """Where each sequence lies among packed tokens, and which of its tokens is pooled."""

    def __init__(self, lengths: Tensor, causal: bool, device: torch.device) -> None:
        starts = lengths.cumsum(0) - lengths
        steps = torch.arange(int(lengths.max()))
        present = steps < lengths[:, None]
        self.count, self.causal = len(lengths), causal
        self.ragged = not bool(present.all())
        self.pooled = (starts + lengths - 1 if causal else starts).to(device)
        self.present = present.to(device)
        self._to_padded = (starts[:, None] + steps * present).flatten().to(device)
        self._to_packed = present.flatten().nonzero().flatten().to(device)

    def pad(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self._to_padded) if self.ragged else packed

    def pack(self, padded: Tensor) -> Tensor:
        return padded.index_select(0, self._to_packed) if self.ragged else padded


class Block:
    def __init__(
        self, weights: Weights, name: str, heads: int, quick_gelu: bool, last: bool, dtype: torch.dtype
    ) -> None:
        def linear(part: str, bias_scale: float = 1) -> Linear:
            return Linear(weights[f"{name}.{part}.weight"], weights[f"{name}.{part}.bias"] * bias_scale, dtype)

        self.heads, self.quick_gelu, self.last = heads, quick_gelu, last
        self.norm_1, self.norm_2 = layer_norm(weights, f"{name}.ln_1"), layer_norm(weights, f"{name}.ln_2")
        weight, bias = weights[f"{name}.attn.in_proj_weight"], weights[f"{name}.attn.in_proj_bias"]
        self.width = width = weight.shape[1]
        if last:
            self.query = Linear(weight[:width], bias[:width], dtype)
            weight, bias = weight[width:], bias[width:]
        self.project_in = Linear(weight, bias, dtype)
        self.project_out = linear("attn.out_proj")
        expanding = QuickGeluLinear if quick_gelu else Linear
        self.expand = expanding(weights[f"{name}.mlp.c_fc.weight"], weights[f"{name}.mlp.c_fc.bias"], dtype)
        self.contract = linear("mlp.c_proj", QUICK_GELU_SCALE if quick_gelu else 1)  # scaled back with its result

    def __call__(self, x: Tensor, sequences: Sequences) -> Tensor:
        normed = self.norm_1(x)
        parts = self._by_head(sequences.pad(self.project_in(normed)), sequences.count)
        if self.last:
            x = x[sequences.pooled]
            (query,) = self._by_head(self.query(normed[sequences.pooled]), sequences.count)
            visible = sequences.present[:, None, None, :] if sequences.ragged else None
            attended = functional.scaled_dot_product_attention(query, parts[0], parts[1], visible).flatten(1)
        else:
            attended = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], is_causal=sequences.causal)
            attended = sequences.pack(attended.transpose(1, 2).reshape(-1, self.width))
        x += self.project_out(attended)
        hidden = self.expand(self.norm_2(x))
        if self.quick_gelu:
            return x.add_(self.contract(hidden), alpha=1 / QUICK_GELU_SCALE)
        return x.add_(self.contract(functional.gelu(hidden)))

    def _by_head(self, padded: Tensor, count: int) -> tuple[Tensor, ...]:
        parts = padded.shape[1] // self.width
        return padded.view(count, -1, parts, self.heads, self.width // self.heads).permute(2, 0, 3, 1, 4).unbind()


class Transformer:
    def __init__(
        self, weights: Weights, name: str, layers: int, heads: int, quick_gelu: bool, dtype: torch.dtype
    ) -> None:
        self.blocks = [
            Block(weights, f"{name}.resblocks.{layer}", heads, quick_gelu, layer == layers - 1, dtype)
            for layer in range(layers)
        ]

    def penultimate(self, tokens: Tensor, sequences: Sequences) -> Tensor:
        """Every token's state before the last block, which was trained for the pooled token alone."""
        for block in self.blocks[:-1]:
            tokens = block(tokens, sequences)
        return tokens

    def pooled(self, tokens: Tensor, sequences: Sequences) -> Tensor:
        """The final state of each sequence's pooled token. Overwrites `tokens`."""
        return self.blocks[-1](self.penultimate(tokens, sequences), sequences)
