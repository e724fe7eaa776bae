from collections.abc import Iterator
from typing import Any

from pairsift.api import evaluation
from pairsift.commands.flags import DatasetFolders, Json, flags_from
from pairsift.commands.printing import print_json, print_table
from pairsift.schemas.evaluation import EvalOptions

_COLUMNS = {"r@1": "R@1", "r@5": "R@5", "r@10": "R@10", "median_rank": "median", "map@r": "mAP@R", "r_precision": "R-P"}


@flags_from(EvalOptions)
def command(datasets: DatasetFolders, as_json: Json = False, **options: Any) -> None:
    outcome: Any = evaluation.eval(datasets, **options)
    if as_json:
        print_json(outcome)
        return
    results = outcome["datasets"] if "datasets" in outcome else {datasets[0]: outcome}
    if options.get("sugarcrepe"):
        header, rows = ["dataset", "kind", "entries", "accuracy"], _sugarcrepe_rows(results)
    else:
        header, rows = ["dataset", "labels", "", *_COLUMNS.values(), "RSUM"], _rows(results)
    print_table(header[len(results) == 1 :], (row[len(results) == 1 :] for row in rows))
    print("± is half of a 95% interval.")
    if taus := outcome.get("kendall_tau"):
        print("\nKendall's τ between the metrics' orders of the datasets:")
        cells = (
            [_COLUMNS[name], *(None if tau is None else f"{tau:.2f}" for tau in row.values())]
            for name, row in taus.items()
        )
        print_table(("", *map(_COLUMNS.__getitem__, taus)), cells)
    for note in dict.fromkeys(note for result in results.values() for note in result["notes"]):
        print(f"Note: {note}")


def _rows(results: dict[str, Any]) -> Iterator[list[str]]:
    for labels in next(iter(results.values()))["benchmarks"]:
        for name, result in results.items():
            scores = result["benchmarks"][labels]
            for way in filter(scores.get, ("t2i", "i2t")):
                total = f"{scores['rsum']:.1f}" if way == "i2t" and scores["rsum"] is not None else ""
                yield [name, labels, way, *(_cell(scores[way], metric) for metric in _COLUMNS), total]


def _sugarcrepe_rows(results: dict[str, Any]) -> Iterator[list[str]]:
    for name, result in results.items():
        for kind, own in result["sugarcrepe"].items():
            low, high = own["interval"]
            yield [name, kind, f"{own['entries']:,}", f"{own['accuracy']:.1f}±{(high - low) / 2:.1f}"]
        yield [name, "mean", "", f"{result['mean']:.1f}"]


def _cell(metrics: dict[str, Any], name: str) -> str:
    low, high = metrics["intervals"][name]
    return f"{metrics[name]:g}" if name == "median_rank" else f"{metrics[name]:.1f}±{(high - low) / 2:.1f}"
