"""How many workers a job with a model gets."""

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.runners.machine import cpu_count
from pairsift.schemas.options import ModelOptions, RunOptions

# Cores that one Python process keeps busy: the model releases the interpreter's lock for long stretches.
_CORES_FOR_A_CPU_MODEL = 16


def cores_for_device(device: str, running: RunOptions) -> int:
    """Cores for each worker that runs a model, so that each GPU has one."""
    return -(-cpu_count() // gpus) if (gpus := _gpus_here(device, running)) else _CORES_FOR_A_CPU_MODEL


def cores_for_model(checkpoint: Checkpoint, options: ModelOptions, running: RunOptions) -> int:
    """Where the work is in this process, this also shows that the model loads."""
    is_one_worker = running.runner in (None, "local") and not running.scheduler and (running.workers or 1) == 1
    if is_one_worker and _gpus_here(options.device, running) <= 1:
        from pairsift.curation.encoders.encoder import load_encoder

        load_encoder(checkpoint, options.device, options.precision)
    return cores_for_device(options.device, running)


def _gpus_here(device: str, running: RunOptions) -> int:
    if running.scheduler or running.runner not in (None, "local", "dask"):
        return 0
    from pairsift.curation.encoders.devices import gpu_count

    return gpu_count(device)
