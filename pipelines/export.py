"""`export`: plan the files with DuckDB, and write each in a task."""

from functools import partial
from pathlib import Path

from pairsift.curation.evaluation.labels import positive_pairs
from pairsift.curation.io.files import location, remove_tree
from pairsift.curation.store.claims import claim_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.subsets import exporting
from pairsift.pipelines.each import run_shard_work
from pairsift.pipelines.progress import Progress
from pairsift.runners.workers import Closeable
from pairsift.schemas.dataset_options import ExportOptions, ExportSummary
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import RunOptions


def export(dataset: Snapshot, output: Path, options: ExportOptions, progress: Progress) -> ExportSummary:
    progress.stage("Exporting")
    dataset.require_pairs()
    if options.format == "datacomp" and output.suffix == ".npy":
        if output.exists():
            raise PairsiftError(f"{output} exists. Choose another name.")
        exporting.write_datacomp_subset(dataset, output)
        return ExportSummary(
            output=str(output), format=options.format, pairs=dataset.pairs, files=1, pattern=str(output)
        )
    if options.format == "webdataset":
        dataset.require_images()
    write = {"webdataset": _tars, "datacomp": _subset, "clip-retrieval": _embeddings, "negatives": _negatives}
    with claim_folder(
        output, dataset=dataset.digest, **options.model_dump(exclude={*RunOptions.model_fields, "positives"})
    ):
        count, pattern = write[options.format](dataset, output, options)
        remove_tree(output / ".staging")
    dataset.require_unchanged()
    return ExportSummary(
        output=str(output), format=options.format, pairs=dataset.pairs, files=count, pattern=f"{output}/{pattern}"
    )


def _tars(dataset: Snapshot, output: Path, options: ExportOptions) -> tuple[int, str]:
    tasks = list(exporting.plan_tars(dataset, output, options.shard_size, options.seed))
    run_shard_work(exporting.write_tar, tasks, options)
    if not all(task.target.exists() for task in tasks):
        raise PairsiftError("Some shards were not written. Run the same command again.")
    count = -(-dataset.pairs // options.shard_size)
    return count, f"{{{0:08d}..{count - 1:08d}}}.tar"


def _subset(dataset: Snapshot, output: Path, _: ExportOptions) -> tuple[int, str]:
    exporting.write_datacomp_subset(dataset, output / "subset.npy")
    return 1, "subset.npy"


def _has_captions(dataset: Snapshot) -> bool:
    with open_views(dataset) as connection:
        return bool(connection.execute("SELECT 1 FROM pairs WHERE similarity IS NOT NULL LIMIT 1").fetchall())


def _embeddings(dataset: Snapshot, output: Path, options: ExportOptions) -> tuple[int, str]:
    digits, texts = len(str(len(dataset.shards) - 1)), _has_captions(dataset)
    tasks = [
        exporting.EmbeddingsTask(dataset.stored(shard), output, f"{number:0{digits}d}", texts)
        for number, shard in enumerate(dataset.shards)
    ]
    run_shard_work(exporting.write_embeddings, tasks, options)
    return len(tasks) * (2 + texts), ""


def _negatives(dataset: Snapshot, output: Path, options: ExportOptions) -> tuple[int, str]:
    from pairsift.curation.subsets.negatives import CandidatesTask, write_candidates, write_negatives

    if not _has_captions(dataset):
        raise PairsiftError(f"{dataset.root} has no captions, so there are no negatives to find.")
    positives = positive_pairs(location(options.positives) if options.positives else None)
    tasks = [CandidatesTask(n, options.negatives, output / ".staging" / f"{n}.parquet") for n in dataset.shards]
    run_shard_work(write_candidates, tasks, options, setup=partial(_searchers, dataset.root))
    write_negatives(dataset, tasks, positives, output)
    return len(tasks), "*.parquet"


def _searchers(root: Path, _cores: int, _number: int) -> Closeable:
    from pairsift.curation.subsets.negatives import Searchers

    return Searchers(Snapshot(root))
