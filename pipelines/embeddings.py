"""`import`: plan existing embeddings' metadata like any list, and write each shard with its vectors."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.encoders.encoder import load_encoder
from pairsift.curation.shards.importing import ImportTask, import_shard, unit_vectors
from pairsift.curation.sources.discovery import reading
from pairsift.curation.sources.embeddings import EmbeddingSource, open_embeddings
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.planning import plan_inputs
from pairsift.curation.store.resuming import begin
from pairsift.curation.store.source_columns import stored_schema
from pairsift.pipelines.each import run_each
from pairsift.pipelines.progress import Progress
from pairsift.runners.placement import place
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ImportOptions
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.summary import Summary

_CORES_PER_WORKER = 2


def import_embeddings(inputs: Sequence[str], output: Path, options: ImportOptions, progress: Progress) -> Summary:
    started, folder = time.monotonic(), OutputFolder(output, output)
    progress.stage("Loading the model")
    checkpoint = find_checkpoint(options.model)
    sources = open_embeddings(inputs, checkpoint.record.config["embed_dim"])
    _check_model(sources, checkpoint, options)
    settings = {"shard_size": options.shard_size, "repeats": "pair"}
    with folder.exclusive():
        manifest = begin(folder, Manifest(kind="imported", model=checkpoint.record, settings=settings))
        progress.stage("Reading the metadata")
        locations = plan_inputs(folder, manifest, sources, progress.advance)
        by_location, schema = {source.location: source for source in sources}, stored_schema(manifest)
        tasks = []
        for position, record in enumerate(manifest.inputs):
            for shard in record.shards():
                if done := folder.commit_of(shard, 0):
                    folder.publish(done)
                elif position not in locations:
                    raise PairsiftError(f"There is work left in {record.name}. Name it as an input again.")
                else:
                    source = by_location[locations[position]]
                    tasks.append(
                        ImportTask(folder, shard, options.shard_size, schema, record.name, source.images, source.texts)
                    )
        progress.stage("Writing shards")
        if tasks:
            placement = place(options, len(tasks), _CORES_PER_WORKER)
            run_each(import_shard, tasks, placement, overlap=min(placement.threads, _CORES_PER_WORKER))
        folder.clear_staging()
        counts = sum((Counter(commit.counts) for commit in folder.latest_commits()), Counter[str]())
    rows = sum(pq.read_metadata(folder.plan_path(task.shard)).num_rows for task in tasks)
    return Summary.of(output, counts, rows, None, time.monotonic() - started)


def _check_model(sources: Sequence[EmbeddingSource], checkpoint: Checkpoint, options: ImportOptions) -> None:
    """Embed a few captions again. Under the wrong model every search would quietly return nonsense."""
    source = next((source for source in sources if source.texts), None)
    if source is None or source.texts is None:
        return
    with reading(source.path):
        rows = [row for table in source.tables() for row in table[:1000].to_pylist()[:200] if row["caption"]][:16]
    if rows:
        ours = load_encoder(checkpoint, options.device, options.precision).embed_texts([row["caption"] for row in rows])
        theirs = unit_vectors(source.texts, np.array([row["offset"] for row in rows]))
        cosine = np.median(np.nan_to_num((ours * theirs).sum(axis=1), nan=1))
        if cosine < 0.9:
            raise PairsiftError(
                f"{checkpoint.record.name} did not make these embeddings: its caption vectors have cosine {cosine:.2f} "
                "to them. Check --model."
            )
