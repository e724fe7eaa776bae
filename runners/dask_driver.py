"""A process that runs one pipeline on Dask, on a cluster that it starts on loopback unless it is given one.

It leads its own process group, and ends the whole group when its parent closes the pipe or dies.
"""

import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
from typing import Any

from pairsift.runners.execution import run_with
from pairsift.schemas.errors import PairsiftError, first_line, is_storage_error


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)  # Python's resource tracker outlives this, and frees the semaphores


def _local_cluster(workers: int, overlap: int, scratch: str) -> Any:
    import dask
    from distributed import LocalCluster

    # A shard that only waited in a worker is blamed for its death too, so a few deaths must not end the run.
    settings = {"worker-ttl": None, "worker-saturation": 1.0, "allowed-failures": 3 * overlap}
    dask.config.set({f"distributed.scheduler.{name}": value for name, value in settings.items()})
    # Dask's setting makes glibc return each batch's memory to the system, and fault it in again for the next.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=overlap,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        preload=["pairsift.runners.quiet_beam"],
        local_directory=scratch,
        silence_logs=logging.CRITICAL,
    )


def main() -> None:
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    transform, placement, overlap = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from apache_beam.runners.dask.dask_runner import DaskRunner

    problem = None
    with tempfile.TemporaryDirectory(prefix="pairsift-dask-") as scratch:
        cluster = None if placement.scheduler else _local_cluster(placement.workers, overlap, scratch)
        address = cluster.scheduler_address if cluster else placement.scheduler
        try:
            run_with(DaskRunner(), transform, [f"--dask_client_address={address}", "--dask_partition_size=1"])
        except PairsiftError as error:
            problem = PairsiftError(str(error))
        except Exception as error:
            what = "A worker cannot reach or write its files" if is_storage_error(error) else "A worker failed"
            problem = PairsiftError(f"{what}: {first_line(error)}. Run the same command again to resume.")
    pickle.dump(problem, reply)
    reply.flush()
    signal.pause()


if __name__ == "__main__":
    main()
