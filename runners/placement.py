"""Where a job runs: on which runner, in how many processes, and with how many cores each."""

from collections import Counter
from dataclasses import dataclass, field

from pairsift.runners.machine import cpu_count
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.options import RunOptions

_SECONDS_TO_FIND_WORKERS = 15


@dataclass(frozen=True)
class Placement:
    runner: str
    workers: int
    # None where only the worker knows.
    cores: int | None
    scheduler: str | None = None
    flags: tuple[str, ...] = ()
    # For each address of the user's cluster, the worker's number on its machine.
    numbers: dict[str, int] = field(default_factory=dict)


def choose_placement(options: RunOptions, tasks: int, cores_per_worker: int) -> Placement:
    """Use every core. One process can keep `cores_per_worker` busy before Python's lock holds it back."""
    if options.runner not in (None, "dask") and options.scheduler:
        raise PairsiftError("--scheduler is used only with --runner dask.")
    if options.runner not in (None, "local", "dask"):
        return Placement(options.runner or "", options.workers or 1, None, flags=tuple(options.beam_option))
    if options.beam_option:
        raise PairsiftError("--beam-option is for other Beam runners. Name one with --runner.")
    if options.scheduler:
        numbers = _workers_of(options.scheduler)
        return Placement("dask", max(len(numbers), options.workers or 1), None, options.scheduler, numbers=numbers)
    cores = cpu_count()
    if options.runner == "local" and (options.workers or 1) > 1:
        raise PairsiftError("--runner local has one worker. Leave it out to use several.")
    wanted = options.workers or (1 if options.runner == "local" else -(-cores // cores_per_worker))
    workers = max(1, min(wanted, tasks))
    return Placement("dask" if workers > 1 else options.runner or "local", workers, max(1, cores // workers))


def _workers_of(scheduler: str) -> dict[str, int]:
    from distributed import Client

    try:
        with Client(scheduler, timeout=_SECONDS_TO_FIND_WORKERS, set_as_default=False) as client:
            client.wait_for_workers(1, _SECONDS_TO_FIND_WORKERS)
            addresses = sorted(client.nthreads())
    except (OSError, ValueError) as error:
        raise PairsiftError(
            f"No Dask worker answers through {scheduler} ({first_line(error)}). Start the scheduler and its workers."
        ) from None
    numbers, seen = {}, Counter[str]()
    for address in addresses:
        numbers[address] = seen[machine := address.rpartition(":")[0]]
        seen[machine] += 1
    return numbers
