"""Linear layers and norms, in the fastest form that this PyTorch and this processor have."""

import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Weights = Mapping[str, Tensor]
Activation = Literal["none", "silu", "gelu", "gelu_tanh"]

# For each, its name and algorithm in oneDNN, and the function to call where it is not fused.
_ACTIVATIONS: dict[Activation, tuple[str, str, Callable[[Tensor], Tensor]]] = {
    "none": ("none", "", lambda x: x),
    "silu": ("swish", "", partial(functional.silu, inplace=True)),
    "gelu": ("gelu", "none", functional.gelu),
    "gelu_tanh": ("gelu", "tanh", partial(functional.gelu, approximate="tanh")),
}
# oneDNN and PyTorch each keep a kernel for every shape, and each batch of captions has another: 0.4 GB a thread.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "64")


class Linear:
    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: Activation = "none"
    ) -> None:
        self.dtype, (self._fused, self._algorithm, self._activate) = dtype, _ACTIVATIONS[activation]
        self._weight, self._bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
        # MKL, which PyTorch would call for float32, leaves AVX-512 unused on AMD processors.
        self._in_onednn = weight.is_cpu and dtype != torch.float16 and cpu_runs_bf16() and onednn_is_callable(dtype)
        if self._in_onednn and dtype == torch.bfloat16:  # or oneDNN would reorder the weights on every call
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 1024)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if not self._in_onednn:
            return self._activate(functional.linear(x, self._weight, self._bias))
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, self._fused, [], self._algorithm)
        return y


def linear(weights: Weights, name: str, dtype: torch.dtype, activation: Activation = "none") -> Linear:
    return Linear(weights[f"{name}.weight"], weights[f"{name}.bias"], dtype, activation)


def layer_norm(weights: Weights, name: str, dtype: torch.dtype, eps: float = 1e-5) -> Callable[[Tensor], Tensor]:
    weight, bias = weights[f"{name}.weight"].to(dtype), weights[f"{name}.bias"].to(dtype)
    return lambda x: functional.layer_norm(x.to(dtype), weight.shape, weight, bias, eps)


def attention(queries: Tensor, keys: Tensor, values: Tensor, causal: bool) -> Tensor:
    """Each is [sequence, head, token, feature]."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16 and cpu_runs_bf16()) or _cpu_has("amx_tile"):
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=causal)
    # Without AMX, PyTorch's fused kernel multiplies in MKL, which takes twice as long as oneDNN.
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.contiguous().mT
    if causal:
        scores += torch.full(scores.shape[-2:], -torch.inf, dtype=scores.dtype).triu_(1)
    return torch.matmul(scores.softmax(-1), values)


@cache
def cpu_runs_bf16() -> bool:
    """Whether the processor has bf16 instructions. Emulated bf16 is slower than float32."""
    return torch.backends.mkldnn.is_available() and _cpu_has("avx512_bf16")  # type: ignore[no-untyped-call]


def _cpu_has(instructions: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(instructions))


@cache
def onednn_is_callable(dtype: torch.dtype) -> bool:
    """These calls are private to PyTorch, so any version may lack or change them."""
    one = torch.ones(2, 2, dtype=dtype)
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(one, 1024)
        return all(
            torch.allclose(torch.ops.mkldnn._linear_pointwise(one, packed, None, name, [], how), same(one @ one), 0.02)
            for name, how, same in _ACTIVATIONS.values()
        )
    except AttributeError, RuntimeError, TypeError:
        return False
