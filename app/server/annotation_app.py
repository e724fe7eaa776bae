"""`verify serve`: the annotation page. It sends nothing from the batch's key but what annotators may see."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import FastAPI, Query
from fastapi.staticfiles import StaticFiles

from pairsift.curation.io.files import is_remote
from pairsift.curation.store.locking import lock
from pairsift.curation.verification.answers import LogEntry
from pairsift.curation.verification.batch import Batch
from pairsift.curation.verification.task_queue import TaskQueue
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ListenOptions
from pairsift.schemas.verification import QUESTION, SCALE
from pairsift.server.running import run


def serve_batch(batch: Batch, options: ListenOptions, on_ready: Callable[[str], object]) -> None:
    if is_remote(batch.root):
        raise PairsiftError(f"Copy {batch.root} to this machine first: answers are appended to a file in it.")
    if (
        not all(item["image"].startswith("images/") for item in batch.items.values())
        or not (batch.public / "images").is_dir()
    ):
        raise PairsiftError(f"{batch.root} has no stored images, which this page needs. Use Label Studio instead.")
    with lock(batch.root, batch.root):
        app, queue = FastAPI(openapi_url=None), TaskQueue(batch)

        @app.post("/api/task")
        def task(annotator: Annotated[str, Query(max_length=100, pattern=r"\S")]) -> dict[str, Any]:
            return {**queue.next_task(annotator), "question": QUESTION, "scale": list(SCALE.values())}

        @app.post("/api/answer")
        def answer(entry: LogEntry) -> dict[str, bool]:
            queue.record(entry)
            return {"saved": True}

        app.mount("/images", StaticFiles(directory=batch.public / "images"))
        run(app, "annotate.html", options, on_ready)
