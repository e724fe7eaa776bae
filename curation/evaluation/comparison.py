"""Several models on the same pairs, and how far the metrics agree on their order."""

import math

from pairsift.curation.evaluation.labels import LabelFiles
from pairsift.curation.evaluation.metrics import RATES, total
from pairsift.curation.evaluation.retrieval import Evaluation
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import Comparison, EvalOptions


def compare(datasets: dict[str, Snapshot], files: LabelFiles, options: EvalOptions) -> Comparison:
    from scipy.stats import kendalltau

    evaluations = {name: Evaluation(dataset, files, options) for name, dataset in datasets.items()}
    first, *others = evaluations
    if odd := next((name for name in others if set(evaluations[name].rows) != set(evaluations[first].rows)), None):
        raise PairsiftError(f"{odd} and {first} hold different pairs. Make one from the other with `pairsift embed`.")
    results = {name: evaluation.run() for name, evaluation in evaluations.items()}
    columns = {metric: [total(result, [metric]) for result in results.values()] for metric in RATES}

    def tau(one: str, other: str) -> float | None:
        value = float(kendalltau(columns[one], columns[other]).statistic)
        return None if math.isnan(value) else value  # a metric on which all tie has no order

    return {"datasets": results, "kendall_tau": {one: {other: tau(one, other) for other in RATES} for one in RATES}}
