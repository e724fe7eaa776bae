from pairsift.api import datasets
from pairsift.commands.flags import DatasetFolder, Json
from pairsift.commands.printing import print_json, print_table

_PROBLEMS_SHOWN = 50


def command(dataset: DatasetFolder, as_json: Json = False) -> None:
    findings = datasets.check(dataset)
    if as_json:
        print_json(findings)
    elif findings.ok:
        print(f"{dataset} is intact: {findings.rows:,} rows, {findings.pairs:,} pairs, {findings.shards:,} shards.")
    else:
        print_table(("file", "problem"), (problem.values() for problem in findings.problems[:_PROBLEMS_SHOWN]))
    if not findings.ok:
        raise SystemExit(f"Error: problems found: {len(findings.problems):,}. {' '.join(findings.remedies)}")
