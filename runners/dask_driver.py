"""A process that runs pipelines on Dask, on a cluster that it starts on loopback unless it is given one.

It leads its own process group, and ends the whole group when its parent closes the pipe or dies.
"""

import logging
import os
import pickle
import signal
import sys
import threading
from queue import SimpleQueue
from typing import Any

from pairsift.runners.execution import run_with
from pairsift.runners.transforms import ForEach
from pairsift.runners.workers import Packed, Work, end_run
from pairsift.schemas.errors import PairsiftError, first_line, is_storage_error

# Each worker of our own cluster has this many threads, and a task takes as many as its stage's overlap leaves it.
_THREADS = 8


class _Cluster:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._own: Any = None

    def run(self, work: Work, tasks: list[Packed], overlap: int, is_last: bool) -> None:
        import dask
        from apache_beam.runners.dask.dask_runner import DaskRunner

        placement, transform = work.placement, ForEach(work, tasks, overlap)
        address = placement.scheduler or self._own_address(placement.workers)
        with dask.annotate(**({} if placement.scheduler else self._restrictions(placement.workers, overlap))):
            result = run_with(DaskRunner(), transform, [f"--dask_client_address={address}", "--dask_partition_size=1"])
        with result.client as client:  # Beam leaves it open
            if is_last:
                client.run(end_run, work.run, on_error="ignore")

    def _restrictions(self, workers: int, overlap: int) -> dict[str, Any]:
        fewer_tasks = {"resources": {"threads": _THREADS // overlap}} if overlap < _THREADS else {}
        return fewer_tasks | ({"workers": list(range(workers))} if workers < len(self._own.workers) else {})

    def _own_address(self, workers: int) -> str:
        if self._own is None:
            self._own = _local_cluster(workers, self._scratch)
        elif workers > len(self._own.workers):
            self._own.scale(workers)
            self._own.wait_for_workers(workers)
        return str(self._own.scheduler_address)


def _local_cluster(workers: int, scratch: str) -> Any:
    import dask
    from distributed import LocalCluster

    # A shard that only waited in a worker is blamed for its death too, so a few deaths must not end the run.
    settings: dict[str, Any] = {"worker-ttl": None, "worker-saturation": 1.0, "allowed-failures": 3 * _THREADS}
    settings["work-stealing-interval"] = "100ms"  # restricted tasks are dealt out at once, and then balanced
    dask.config.set({f"distributed.scheduler.{name}": value for name, value in settings.items()})
    # Dask's setting makes glibc return each batch's memory to the system, and fault it in again for the next.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=_THREADS,
        resources={"threads": _THREADS},
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        preload=["pairsift.runners.quiet_beam"],
        local_directory=scratch,
        silence_logs=logging.CRITICAL,
    )


def _listen(requests: SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os.killpg(0, signal.SIGTERM)  # Python's resource tracker outlives this, and frees the semaphores


def _problem_of(cluster: _Cluster, request: Any) -> PairsiftError | None:
    try:
        cluster.run(*request)
    except PairsiftError as error:
        return PairsiftError(str(error))
    except Exception as error:
        what = "A worker cannot reach or write its files" if is_storage_error(error) else "A worker failed"
        return PairsiftError(f"{what}: {first_line(error)}. Run the same command again to resume.")
    return None


def main() -> None:
    replies, requests = os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    os.dup2(2, 1)
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    cluster = _Cluster(sys.argv[1])
    while True:
        pickle.dump(_problem_of(cluster, requests.get()), replies)
        replies.flush()


if __name__ == "__main__":
    main()
