"""A process that starts a Dask cluster on loopback, runs one pipeline on it, and reports how that went.

It leads its own process group, and ends the whole group when its parent closes the pipe or dies.
"""

import logging
import os
import pickle
import signal
import sys
import tempfile
import threading

from pairsift.runners.execution import run_with
from pairsift.schemas.errors import PairsiftError, first_line


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)  # Python's resource tracker outlives this, and frees the semaphores


def main() -> None:
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    transform, workers, overlap = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    import dask
    from apache_beam.runners.dask.dask_runner import DaskRunner
    from distributed import LocalCluster

    dask.config.set({"distributed.scheduler.worker-ttl": None, "distributed.scheduler.worker-saturation": 1.0})
    problem = None
    with tempfile.TemporaryDirectory(prefix="pairsift-dask-") as scratch:
        cluster = LocalCluster(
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
        try:
            flags = [f"--dask_client_address={cluster.scheduler_address}", "--dask_partition_size=1"]
            run_with(DaskRunner(), transform, flags)
        except PairsiftError as error:
            problem = PairsiftError(str(error))
        except Exception as error:
            problem = PairsiftError(f"A worker failed: {first_line(error)}. Run the same command again to resume.")
    pickle.dump(problem, reply)
    reply.flush()
    signal.pause()


if __name__ == "__main__":
    main()
