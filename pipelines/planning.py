"""Planning on workers, for `curate`, `download` and `import`."""

from collections.abc import Sequence
from functools import partial

from pairsift.curation.planning.cutting import rows_cut
from pairsift.curation.planning.folder_changes import StoredHashes
from pairsift.curation.planning.planner import PlannedInputs, plan_inputs
from pairsift.curation.sources.source import Source
from pairsift.curation.store.folder import OutputFolder
from pairsift.pipelines.progress import Progress, polling
from pairsift.pipelines.shuffle import shuffling
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.options import RunOptions


def plan(
    folder: OutputFolder,
    manifest: Manifest,
    sources: Sequence[Source],
    options: RunOptions,
    progress: Progress,
    stored_hashes: StoredHashes = lambda _: {},
    prune: bool = False,
) -> PlannedInputs:
    progress.stage("Reading the input")
    with (
        shuffling(options, folder.shuffle_folder) as shuffler,
        polling(partial(rows_cut, shuffler, manifest.settings["shard_size"]), progress, 0.5),
    ):
        return plan_inputs(folder, manifest, sources, shuffler, stored_hashes, prune)
