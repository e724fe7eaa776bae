"""`import`: plan existing embeddings' metadata like any list, and write each shard with its vectors."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.encoders.encoder import load_encoder
from pairsift.curation.io.errors import reading
from pairsift.curation.planning.plan_files import planned_rows
from pairsift.curation.planning.resuming import resume_or_start
from pairsift.curation.shards.importing import ImportTask, import_shard, unit_vectors
from pairsift.curation.sources.embeddings import EmbeddingSource, open_embeddings
from pairsift.curation.store.damage import generation_to_write, read_shard_states
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.source_columns import stored_schema
from pairsift.pipelines.derived import finish
from pairsift.pipelines.each import run_shard_work
from pairsift.pipelines.planning import plan
from pairsift.pipelines.progress import Progress, tracking_commits
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ImportOptions
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.summary import Summary


def import_embeddings(inputs: Sequence[str], output: Path, options: ImportOptions, progress: Progress) -> Summary:
    started, folder = time.monotonic(), OutputFolder(output, output)
    progress.stage("Loading the model")
    checkpoint = find_checkpoint(options.model)
    sources = open_embeddings(inputs, checkpoint.record.config["embed_dim"])
    _check_model(sources, checkpoint, options)
    settings = {"shard_size": options.shard_size, "repeats": "pair"}
    with folder.exclusive():
        manifest = resume_or_start(folder, Manifest(kind="imported", model=checkpoint.record, settings=settings))
        locations = plan(folder, manifest, sources, options, progress).locations
        by_location, schema = {source.location: source for source in sources}, stored_schema(manifest)
        tasks, states = [], read_shard_states(folder)[0]
        for position, record in enumerate(manifest.inputs):
            for shard in record.shards():
                if (generation := generation_to_write(states, shard)) is None:
                    continue
                if position not in locations:
                    raise PairsiftError(f"{record.name} has unfinished shards. Give it as an input again.")
                source = by_location[locations[position]]
                arrays = (source.images, source.texts)
                tasks.append(ImportTask(folder, shard, generation, options.shard_size, schema, record.name, *arrays))
        rows = planned_rows(folder, manifest, (task.shard for task in tasks))
        with tracking_commits(folder, "Writing shards", rows, len(tasks), progress):
            run_shard_work(import_shard, tasks, options)
        counts = finish(folder, options, progress)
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
