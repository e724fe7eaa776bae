"""Measuring retrieval, and training adapters."""

from pairsift.calls import Inputs, names, showing_progress
from pairsift.curation.io.files import is_occupied, location
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import (
    AdapterRecord,
    AdaptOptions,
    Comparison,
    EvalOptions,
    EvalResult,
    SugarCrepeComparison,
    SugarCrepeResult,
)
from pairsift.signatures import takes_options


@takes_options(EvalOptions)
def eval(datasets: Inputs, options: EvalOptions) -> EvalResult | Comparison | SugarCrepeResult | SugarCrepeComparison:
    """Measure text-to-image and image-to-text retrieval on a dataset's pairs.

    Args:
        datasets: One dataset, or several with the same pairs embedded by different models.

    Returns:
        For one dataset, a dict with the metrics under `t2i` and `i2t`, and their `rsum`. For several, a dict with
        each one's result under `datasets`, and the agreement between the metrics under `kendall_tau`. With
        `sugarcrepe`, a result has the accuracy for each kind under that name, and their `mean`.

    Example:
        >>> print(pairsift.eval("dataset")["t2i"]["r@1"])
    """
    with showing_progress("Ranking"):
        from pairsift.curation.evaluation import sugarcrepe
        from pairsift.curation.evaluation.comparison import compare
        from pairsift.curation.evaluation.labels import LabelFiles, read_labels
        from pairsift.curation.evaluation.retrieval import Evaluation
        from pairsift.curation.store.snapshot import Snapshot

        files = read_labels(location(options.positives)) if options.positives else LabelFiles({}, [], None)
        opened = {name: Snapshot(location(name)) for name in names(datasets)}
        if not opened:
            raise PairsiftError("Name a dataset.")
        if options.sugarcrepe:
            cases = sugarcrepe.read_cases(location(options.sugarcrepe))
            results = {name: sugarcrepe.evaluate(dataset, cases, options) for name, dataset in opened.items()}
            return SugarCrepeComparison(datasets=results) if len(results) > 1 else results.popitem()[1]
        if len(opened) > 1:
            return compare(opened, files, options)
        return Evaluation(opened.popitem()[1], files, options).run()


@takes_options(AdaptOptions)
def adapt(dataset: PathLike, output: PathLike, options: AdaptOptions) -> AdapterRecord:
    """Train a small reranker on a dataset's pairs. The CLIP model itself stays frozen.

    Args:
        dataset: A dataset with at least 100 captioned images.
        output: A new folder for the adapter. Pass it as `rerank` when you search or evaluate.

    Returns:
        The mean reciprocal rank on held-out images, `before` and `after`.

    Raises:
        PairsiftError: If the adapter gives no significant gain. It is then not saved.

    Example:
        >>> pairsift.adapt("train", "adapter")
        >>> pairsift.eval("test", rerank="adapter")
    """
    folder = location(output)
    with showing_progress("Training"):
        from pairsift.curation.ranking.training import fit
        from pairsift.curation.store.snapshot import Snapshot

        if folder.is_file() or is_occupied(folder):
            raise PairsiftError(f"{folder} is not empty. Choose a new folder.")
        return fit(Snapshot(location(dataset)).require_pairs(), folder, options)
