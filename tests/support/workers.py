"""Work that notes what its worker was given."""

import json
import os

import faiss
from threadpoolctl import threadpool_info


class Share:
    """What a worker was given."""

    def __init__(self, cores, number):
        self.cores, self.number = cores, number

    def close(self):
        pass


def note_worker(path, share):
    threads = {library["user_api"]: library["num_threads"] for library in threadpool_info()}
    threads["faiss"] = faiss.omp_get_max_threads()
    path.write_text(json.dumps({"pid": os.getpid(), "cores": share.cores, "number": share.number, **threads}))
