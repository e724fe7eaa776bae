import json
from typing import Annotated, Any

import typer

from pairsift.api import verification
from pairsift.cli_text import printable
from pairsift.commands.flags import DatasetFolders, Destination, Json, flags_from
from pairsift.commands.parsing import with_example
from pairsift.commands.printing import print_json, print_table
from pairsift.curation.io.files import location
from pairsift.schemas.verification import AnnotationOptions, AnswerOptions, BatchOptions
from pairsift.schemas.verification_rows import ImportReport

BatchFolder = Annotated[str, typer.Argument(metavar="BATCH", help="A folder made by verify export.")]
group = typer.Typer(no_args_is_help=True)
_ANNOTATORS_SHOWN, _KNOWN_PAIRS_SHOWN = 30, 5


@group.command("export", **with_example("Write a batch of pairs to judge.", "verify export clip siglip -o batch"))
@flags_from(BatchOptions)
def export(datasets: DatasetFolders, output: Destination, as_json: Json = False, **options: Any) -> None:
    record = verification.verify_export(datasets, output, **options)
    if as_json:
        print_json(record)
        return
    print(f"{record.candidates:,} pairs in {record.tasks:,} tasks.", end=" ")
    print(f"Judged {record.judgements}× each, that is about {record.hours:,.1f} hours. The page asks for fewer.")
    print(f"Give annotators only {output}/for-annotators, or run: pairsift verify serve {output}")


@group.command("serve", **with_example("Serve the page on which a batch is answered.", "verify serve batch"))
@flags_from(AnnotationOptions)
def serve(batch: BatchFolder, as_json: Json = False, **options: Any) -> None:
    def print_links(_: str) -> None:
        print(json.dumps(json.loads((location(batch) / "key/links.json").read_text())), flush=True)

    verification.verify_serve(batch, print_links if as_json else None, **options)


@group.command("import", **with_example("Turn answers into labels.", "verify import batch ann.csv -o labels"))
@flags_from(AnswerOptions)
def import_answers(
    batch: BatchFolder,
    output: Destination,
    answers: Annotated[
        list[str] | None,
        typer.Argument(metavar="ANSWERS...", help="Files of answers. Those given on the page are always read."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    report = verification.verify_import(batch, answers or [], output=output, **options)
    print_json(report) if as_json else _print_import(report, output)
    if not report["labelled"]:
        raise typer.Exit(1)


def _print_import(report: ImportReport, output: str) -> None:
    records = sorted(report["annotators"], key=lambda row: (row["trusted"], -row["answers"]))
    rows = ((row["annotator"], row["answers"], row["status"], row["why"]) for row in records[:_ANNOTATORS_SHOWN])
    print_table(("annotator", "answers", "status", "why"), rows)
    if len(records) > _ANNOTATORS_SHOWN:
        print(f"{output}/report.json lists all {len(records):,}.")
    if report["answers_set_aside"]:
        print(f"{report['answers_set_aside']:,} answers do not count. To overrule that, add --trust NAME.")
    for item in report["arguable"][:_KNOWN_PAIRS_SHOWN]:
        print(
            f"Annotators contradict a known pair: {printable(item['image'])} with {printable(item['caption'][:80])!r}."
        )
    print(
        f"\n{report['labelled']:,} of {report['candidates']:,} pairs have a label; {report['positive']:,} are positive."
    )
    if (alpha := report["agreement"]["alpha"]) is not None:
        print(
            f"Two answers agree {report['agreement']['pairwise']:.0%} of the time (Krippendorff's alpha {alpha:.2f})."
        )
    if report["in_doubt"]:
        tied = f", and {report['tied']:,} of them have no label because their answers tie" if report["tied"] else ""
        print(f"{report['in_doubt']:,} pairs need a further person's judgement{tied}. They are in {output}/again.")
    if report["labelled"]:
        (_print_audit if "audit" in report else _print_bias)(report, output)
    for problem in report["problems"]:
        print(f"Note: {printable(problem)}")


def _print_audit(report: ImportReport, output: str) -> None:
    audit = report["audit"]
    if not audit["points"]:
        print("No pair with a high score has a label yet, so precision cannot be estimated.")
        return
    names = ("precision", "low", "high", "yield")
    print_table(
        (f"{audit['by']} at least", "precision", "low", "high", "kept"),
        ([point["threshold"], *(f"{point[name]:.1%}" for name in names)] for point in audit["points"]),
    )
    lowest = "No threshold" if audit["threshold"] is None else f"{audit['threshold']} is the lowest threshold that"
    print(f"{lowest} was shown to reach {audit['target']:.0%} precision. The plot is {output}/audit.svg")


def _print_bias(report: ImportReport, output: str) -> None:
    rows = (
        [row["proposer"], row["only_its_own"], f"{row['with']['map@r']:.1f}", f"{row['without']['map@r']:.1f}"]
        for row in report["bias"]
    )
    print_table(("proposer", "positives only it proposed", "mAP@R", "without those"), rows)
    print(f"Evaluate on the expanded labels with: pairsift eval DATASET --positives {output}")
