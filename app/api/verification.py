"""Verification batches: out to people, and back as labels."""

from collections.abc import Callable
from typing import Any

from pairsift.api.calls import Inputs, announce, names, showing_progress, user_errors
from pairsift.curation.io.files import PathLike, location
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ListenOptions
from pairsift.schemas.verification import AnswerOptions, BatchOptions, BatchRecord


def verify_export(datasets: Inputs, output: PathLike, **options: Any) -> BatchRecord:
    """Write a batch of tasks from what the datasets' models propose, or with `audit=True` from the dataset's pairs."""
    settings = BatchOptions.parse(options)
    if not names(datasets):
        raise PairsiftError("Name a dataset.")
    with showing_progress() as progress:
        from pairsift.curation.store.snapshot import Snapshot
        from pairsift.pipelines.verification import export_batch

        opened = [Snapshot(path) for path in dict.fromkeys(map(location, names(datasets)))]
        return export_batch(opened, location(output), settings, progress)


def verify_serve(batch: PathLike, on_ready: Callable[[str], object] = announce, **options: Any) -> None:
    """Serve the annotation page until interrupted. `on_ready` is called with its address."""
    settings = ListenOptions.parse(options)
    from pairsift.curation.verification.batch import Batch
    from pairsift.server.annotation_app import serve_batch

    with user_errors():
        serve_batch(Batch(location(batch)), settings, on_ready)


def verify_import(batch: PathLike, answers: Inputs = (), *, output: PathLike, **options: Any) -> dict[str, Any]:
    """Add files of answers, and those given on the page, to `output`. Writes labels there, and returns the report."""
    settings = AnswerOptions.parse(options)
    with showing_progress("Reading answers"):
        from pairsift.curation.io.files import expand
        from pairsift.curation.verification.batch import Batch
        from pairsift.curation.verification.importing import import_answers

        files = [path for name in names(answers) for path in expand(name)]
        return import_answers(Batch(location(batch)), files, location(output), settings)
