"""How many processes a job gets, and how many threads each."""

from dataclasses import dataclass

from dask.system import cpu_count

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import RunOptions


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    on_dask: bool


def place(options: RunOptions, tasks: int, cores_per_worker: int) -> Placement:
    """Use every core. One process can keep `cores_per_worker` busy before Python's lock holds it back."""
    cores = cpu_count()  # honours affinity and container limits
    if options.runner == "local" and (options.workers or 1) > 1:
        raise PairsiftError("--runner local has one worker. Leave it out to use several.")
    wanted = options.workers or (1 if options.runner == "local" else -(-cores // cores_per_worker))
    workers = max(1, min(wanted, tasks))
    return Placement(workers, max(1, cores // workers), workers > 1 or options.runner == "dask")
