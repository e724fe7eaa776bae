"""Verification batches: out to people, and back as labels."""

from collections.abc import Callable

from pairsift.calls import Inputs, names, showing_progress, user_errors
from pairsift.curation.io.files import expand, location
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import AnnotationOptions, AnswerOptions, BatchOptions, BatchRecord
from pairsift.schemas.verification_rows import ImportReport, ServedLinks
from pairsift.signatures import takes_options


@takes_options(BatchOptions)
def verify_export(datasets: Inputs, output: PathLike, options: BatchOptions) -> BatchRecord:
    """Write a batch of image-caption pairs for people to judge, pooled from the top hits of one or more models.

    Args:
        datasets: One dataset, or several with the same pairs embedded by different models.
        output: The batch's folder. Give annotators only its subfolder `for-annotators`.

    Returns:
        The numbers of pairs and tasks, and an estimate of the hours of work.

    Example:
        >>> pairsift.verify_export(["dataset", "dataset-siglip"], "batch", queries=50)
    """
    if not names(datasets):
        raise PairsiftError("Name a dataset.")
    with showing_progress() as progress:
        from pairsift.curation.store.snapshot import Snapshot
        from pairsift.pipelines.verification import export_batch

        opened = [Snapshot(path) for path in dict.fromkeys(map(location, names(datasets)))]
        return export_batch(opened, location(output), options, progress)


@takes_options(AnnotationOptions)
def verify_serve(
    batch: PathLike, on_ready: Callable[[str], object] | None = None, *, options: AnnotationOptions
) -> None:
    """Serve the page on which annotators answer a batch, and a page of their progress, until interrupted.

    Args:
        batch: A folder made by `verify_export`. The answers are saved in it, and all links in `key/links.json`.
        on_ready: Is called with the first annotator's link. By default, all the links are printed.

    Example:
        >>> pairsift.verify_serve("batch", annotator=["ann", "bo"], port=8000)
    """
    from pairsift.curation.verification.batch import Batch
    from pairsift.server.annotation_app import serve_batch

    with user_errors():
        serve_batch(Batch(location(batch)), options, (lambda links: on_ready(links["url"])) if on_ready else _announce)


def _announce(links: ServedLinks) -> None:
    lines = [f"Link for {name}: {link}" for name, link in links["annotators"].items()]
    lines += [f"Open link for participants: {links['open']}"] if links["open"] else []
    print(*lines, f"Progress, and more links (keep this one to yourself): {links['progress']}", sep="\n")
    print("The links stay valid after a restart. Ctrl-C stops the server.", flush=True)


@takes_options(AnswerOptions)
def verify_import(batch: PathLike, answers: Inputs = (), *, output: PathLike, options: AnswerOptions) -> ImportReport:
    """Turn annotators' answers into labels that `eval` can use.

    Args:
        batch: A folder made by `verify_export`. Answers given on the built-in page are always read from it.
        answers: Further files of answers: filled-in spreadsheets, or an annotation tool's exports.
        output: The folder for the labels. Answers from earlier imports into it are kept.

    Returns:
        A dict with the numbers of labels, the annotators' agreement and each one's record. If nobody can be
        trusted, `labelled` is 0.

    Example:
        >>> pairsift.verify_import("batch", ["ann.csv", "bo.csv"], output="labels")
        >>> pairsift.eval("dataset", positives="labels")
    """
    with showing_progress("Reading answers"):
        from pairsift.curation.verification.batch import Batch
        from pairsift.curation.verification.importing import import_answers

        files = [path for name in names(answers) for path in expand(name)]
        return import_answers(Batch(location(batch)), files, location(output), options)
