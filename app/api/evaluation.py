"""Measuring retrieval, and fitting adapters."""

from typing import Any

from pairsift.api.calls import Inputs, names, showing_progress
from pairsift.curation.io.files import PathLike, is_occupied, location
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import AdapterRecord, AdaptOptions, EvalOptions


def eval(datasets: Inputs, **options: Any) -> dict[str, Any]:
    """`t2i`, `i2t` and `rsum` for one dataset. For several: `datasets`, with each one's, and `kendall_tau`."""
    settings = EvalOptions.parse(options)
    with showing_progress("Ranking"):
        from pairsift.curation.evaluation.comparison import compare
        from pairsift.curation.evaluation.labels import LabelFiles, read_labels
        from pairsift.curation.evaluation.retrieval import Evaluation
        from pairsift.curation.store.snapshot import Snapshot

        files = read_labels(location(settings.positives)) if settings.positives else LabelFiles({}, [], None)
        opened = {name: Snapshot(location(name)) for name in names(datasets)}
        if not opened:
            raise PairsiftError("Name a dataset.")
        return (
            compare(opened, files, settings)
            if len(opened) > 1
            else Evaluation(opened.popitem()[1], settings).run(files)
        )


def adapt(dataset: PathLike, output: PathLike, **options: Any) -> AdapterRecord:
    """Fit an adapter to the dataset's pairs, for `rerank=output`. Raises PairsiftError if it does not help."""
    settings, folder = AdaptOptions.parse(options), location(output)
    with showing_progress("Fitting"):
        from pairsift.curation.ranking.training import fit
        from pairsift.curation.store.snapshot import Snapshot

        if folder.is_file() or is_occupied(folder):
            raise PairsiftError(f"{folder} is not empty. Choose a new folder.")
        return fit(Snapshot(location(dataset)).require_pairs(), folder, settings)
