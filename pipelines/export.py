"""`export`: plan the files with DuckDB, and write each in a task."""

import json
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from pairsift.curation.evaluation.labels import positive_pairs
from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.io.files import location, remove_tree
from pairsift.curation.store.claims import claim_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.subsets.exported_rows import ExportedRows
from pairsift.curation.subsets.exporting_embeddings import (
    EmbeddingsTask,
    OpenDataset,
    write_datacomp_subset,
    write_embeddings,
)
from pairsift.curation.subsets.exporting_samples import plan_samples, write_samples
from pairsift.pipelines.each import run_shard_work
from pairsift.pipelines.progress import Progress
from pairsift.pipelines.shuffle import CORES_FOR_VECTORS, shuffling
from pairsift.runners.workers import Closeable
from pairsift.schemas.dataset_options import ExportOptions, ExportSummary
from pairsift.schemas.errors import PairsiftError

_WITH_IMAGES = ("webdataset", "parquet")


def export(dataset: Snapshot, output: Path, options: ExportOptions, progress: Progress) -> ExportSummary:
    progress.stage("Exporting")
    if options.caption and options.format not in _WITH_IMAGES:
        raise PairsiftError("--caption is for the formats webdataset and parquet. Leave it out.")
    if options.where and options.format == "negatives":
        raise PairsiftError("Negatives are drawn from the whole dataset. Run `pairsift select` in place of --where.")
    if options.format in _WITH_IMAGES:
        dataset.require_images()
    write = dict.fromkeys(_WITH_IMAGES, _samples) | {
        "datacomp": _subset,
        "clip-retrieval": _embeddings,
        "negatives": _negatives,
    }
    with closing(ExportedRows(dataset.require_pairs(), options)) as rows:
        if options.format == "datacomp" and output.suffix == ".npy":
            if output.exists():
                raise PairsiftError(f"{output} exists. Choose another name.")
            write_datacomp_subset(rows, output)
            count, pattern = 1, str(output)
        else:
            with claim_folder(output, **_purpose(rows, options)):
                count, names = write[options.format](rows, output, options)
                remove_tree(output / ".staging")
            pattern = f"{output}/{names}"
    dataset.require_unchanged()
    exported = dataset.added.values() if options.format in (*_WITH_IMAGES, "clip-retrieval") else ()
    return ExportSummary(
        output=str(output),
        format=options.format,
        pairs=rows.count,
        files=count,
        pattern=pattern,
        original_captions=rows.original_captions,
        incomplete_columns=[name for own in exported if dataset.missing(own) for name in own.schema.names],
    )


def _purpose(rows: ExportedRows, options: ExportOptions) -> dict[str, object]:
    """All that a resumed export must have in common with the files that are there."""
    purpose = {"dataset": rows.dataset.digest} | options.model_dump(
        include={"format", "shard_size", "seed", "negatives"}
    )
    if options.where or options.caption:  # which can read other files
        purpose["rows"] = str(rows.connection.sql("SELECT sum(hash(row_id, new_caption)) FROM chosen").fetchall()[0][0])
    if added := rows.dataset.added.values():
        purpose["columns"] = [
            (own.record.fingerprint, sum(own.folder.generations().values()) + len(own.folder.generations()))
            for own in added
        ]
    return purpose


def _samples(rows: ExportedRows, output: Path, options: ExportOptions) -> tuple[int, str]:
    tasks, sizes = plan_samples(rows, output, options)
    rows.close()
    if options.format == "webdataset":
        atomic_write_text(output / "sizes.json", json.dumps(sizes, indent=2))  # open_clip reads this
    run_shard_work(write_samples, tasks, options)
    if not all(task.target.exists() for task in tasks):
        raise PairsiftError("Some shards were not written. Run the same command again.")
    return len(sizes), f"{{{0:08d}..{len(sizes) - 1:08d}}}.tar" if options.format == "webdataset" else "*.parquet"


def _subset(rows: ExportedRows, output: Path, _: ExportOptions) -> tuple[int, str]:
    write_datacomp_subset(rows, output / "subset.npy")
    return 1, "subset.npy"


def _has_captions(dataset: Snapshot) -> bool:
    with open_views(dataset) as connection:
        return bool(connection.execute("SELECT 1 FROM pairs WHERE similarity IS NOT NULL LIMIT 1").fetchall())


def _embeddings(rows: ExportedRows, output: Path, options: ExportOptions) -> tuple[int, str]:
    dataset = rows.dataset
    shards = [(shard, own) for shard, own in dataset.rows_by_shard(rows.row_ids()) if len(own)]
    digits, texts = len(str(len(shards) - 1)), _has_captions(dataset)
    masks = ((shard, np.packbits(np.isin(np.arange(dataset.sizes[shard]), own)).tobytes()) for shard, own in shards)
    tasks = [EmbeddingsTask(*mask, output, f"{number:0{digits}d}", texts) for number, mask in enumerate(masks)]
    run_shard_work(write_embeddings, tasks, options, setup=partial(OpenDataset, dataset.root))
    return len(tasks) * (2 + texts), ""


def _negatives(rows: ExportedRows, output: Path, options: ExportOptions) -> tuple[int, str]:
    from pairsift.curation.subsets.negatives import CandidatesTask, write_candidates, write_negatives

    if not _has_captions(dataset := rows.dataset):
        raise PairsiftError(f"{dataset.root} has no captions, so there are no negatives to find.")
    positives = positive_pairs(location(options.positives) if options.positives else None)
    tasks = [CandidatesTask(n, options.negatives, output / ".staging" / f"{n}.parquet") for n in dataset.shards]
    run_shard_work(write_candidates, tasks, options, setup=partial(_searchers, dataset.root))
    with shuffling(options, output / ".staging" / "shuffle", CORES_FOR_VECTORS) as shuffler:
        write_negatives(shuffler, dataset, tasks, positives, output)
    return len(tasks), "*.parquet"


def _searchers(root: Path, _cores: int, _number: int) -> Closeable:
    from pairsift.curation.subsets.negatives import Searchers

    return Searchers(Snapshot(root))
