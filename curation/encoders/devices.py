"""Running a batch on a CPU or a GPU."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pairsift.schemas.errors import PairsiftError, first_line

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Cpu:
    """Each thread that calls it is a core's worth of work."""

    torch_device = torch.device("cpu")

    def upload(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array)

    def stack(self, arrays: Sequence[NDArray[Any]]) -> Tensor:
        return torch.stack([torch.from_numpy(array) for array in arrays])

    def run(self, compute: Callable[[], Tensor]) -> Tensor:
        with _strict_settings.applied(), torch.inference_mode():
            return compute()


class Gpu:
    """Threads take turns to queue a batch, and then wait apart. So one batch is sent while another computes."""

    def __init__(self, device: torch.device) -> None:
        self.torch_device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        self._copies = torch.cuda.Stream(self.torch_device)  # type: ignore[no-untyped-call]
        self._queueing = threading.Lock()

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Only a copy from pinned memory leaves the caller free to go on."""
        return torch.from_numpy(array).pin_memory().to(self.torch_device, non_blocking=True)

    def stack(self, arrays: Sequence[NDArray[Any]]) -> Tensor:
        parts = [torch.from_numpy(array) for array in arrays]
        pinned = torch.empty((len(parts), *parts[0].shape), dtype=parts[0].dtype, pin_memory=True)
        with torch.cuda.stream(self._copies):
            stacked = torch.stack(parts, out=pinned).to(self.torch_device, non_blocking=True)
        (computing := torch.cuda.current_stream()).wait_stream(self._copies)
        stacked.record_stream(computing)
        return stacked

    def run(self, compute: Callable[[], Tensor]) -> Tensor:
        done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]  # sleep, and leave the core to decoders
        with self._queueing, torch.cuda.device(self.torch_device), _strict_settings.applied(), torch.inference_mode():
            result = compute().to("cpu", non_blocking=True)
            done.record()
        done.synchronize()
        return torch.from_numpy(np.array(result.numpy()))  # out of pinned memory, which is scarce


Device = Cpu | Gpu


def open_device(name: str) -> Device:
    device = choose_device(name)
    try:
        return Gpu(device) if device.type == "cuda" else Cpu()
    except RuntimeError as error:
        raise PairsiftError(f"The GPU cannot be used ({first_line(error)}). Free it, or use --device cpu.") from None


class FittingBatches:
    """Runs inputs on a device in batches, which are halved for good when its memory runs out."""

    def __init__(self, device: Device) -> None:
        self._device, self._shrunk = device, dict[Hashable, int]()

    def __call__(
        self, compute: Callable[[Sequence[Any]], Tensor], inputs: Sequence[Any], size: int, kind: Hashable
    ) -> Tensor:
        """Each `kind` of work has a size of its own."""
        parts, start = [], 0
        while start < len(inputs):
            batch = inputs[start : start + self._shrunk.get(kind, size)]
            try:
                parts.append(self._device.run(partial(compute, batch)))
                start += len(batch)
            except RuntimeError as error:
                if not _is_gpu_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise PairsiftError(
                        "The GPU has too little free memory for this model. Free some, or use --device cpu."
                    ) from None
                self._shrunk[kind] = min(len(batch) // 2, self._shrunk.get(kind, size))
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def without_overflow(compute: Callable[[bool], Tensor], exact: bool) -> Tensor:
    """`compute` takes whether to work in float32. It must if half precision overflows, as it does in some models."""
    if (results := compute(exact)).isfinite().all():
        return results
    if exact:
        raise PairsiftError("The model gives results that are not numbers. Check its weights.")
    return without_overflow(compute, True)


def _is_gpu_out_of_memory(error: RuntimeError) -> bool:
    """cuBLAS and cuDNN allocate outside PyTorch, and say so in their own way."""
    return isinstance(error, torch.OutOfMemoryError) or "_ALLOC_FAILED" in str(error)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise PairsiftError(f"PyTorch finds no device {name}. Use --device cpu.")
    return device


def gpu_count(device: str) -> int:
    return torch.cuda.device_count() if device in ("auto", "cuda") else int(device != "cpu")


def worker_device(device: str, number: int) -> str:
    """A machine's nth worker takes its nth GPU."""
    return f"cuda:{number % gpus}" if (gpus := gpu_count(device)) > 1 else device


class _StrictSettings:
    """PyTorch's switches are global to the process, so ours hold only while one of our batches is under way."""

    def __init__(self) -> None:
        self._users, self._changing, self._undo = 0, threading.Lock(), ExitStack()

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self._changing:
            if not self._users:
                self._apply()
            self._users += 1
        try:
            yield
        finally:
            with self._changing:
                self._users -= 1
                if not self._users:
                    self._undo.close()

    def _apply(self) -> None:
        backends: Any = torch.backends
        # cuDNN's attention makes a plan for each shape, and batches come in many.
        self._undo.callback(backends.cuda.enable_cudnn_sdp, backends.cuda.cudnn_sdp_enabled())
        backends.cuda.enable_cudnn_sdp(False)
        # float32 must be real, though the host program may have allowed TF32 or bf16 in its place.
        for backend in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv):
            if backend.fp32_precision in ("tf32", "bf16"):
                self._undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"


_strict_settings = _StrictSettings()
