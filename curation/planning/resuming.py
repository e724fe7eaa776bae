"""Whether a run may continue in a folder that an earlier run began."""

from typing import Any

from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.base import flag
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import Manifest, Step


def resume_or_start(folder: OutputFolder, wanted: Manifest) -> Manifest:
    """The manifest to go on with. A change to a setting that decides what rows mean is refused."""
    stored = folder.read_manifest()
    if stored is None or not stored.inputs:
        folder.write_manifest(wanted)  # from here on the folder is known to be ours
        return wanted
    if stored.kind != wanted.kind:
        raise PairsiftError(f"{folder.root} was made by another command. Use a new folder.")
    if _rules(stored) != _rules(wanted):
        raise PairsiftError(
            f"{folder.root} was made with other rules, or from a dataset that has changed. Use a new folder."
        )
    changes = changed_settings(stored.settings, wanted.settings)
    if stored.model and wanted.model and not stored.model.same_as(wanted.model):
        before, now = (f"{model.name} (weights {model.weights_sha256[:8]})" for model in (stored.model, wanted.model))
        changes.append(f"--model was {before} and is now {now}")
    refuse_changes(changes)
    return stored.model_copy(
        update={
            "threshold": wanted.threshold,
            "run_options": stored.run_options | wanted.run_options,
            "steps": wanted.steps,
        }
    )


def changed_settings(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    return [
        f"{flag(name)} was {stored.get(name)} and is now {value}"
        for name, value in wanted.items()
        if stored.get(name) != value
    ]


def refuse_changes(changes: list[str]) -> None:
    if changes:
        raise PairsiftError(
            f"Cannot continue in this folder: {'; '.join(changes)}. "
            "Repeat the first run's settings, or use a new folder."
        )


def _rules(manifest: Manifest) -> list[Step]:
    """An excluded dataset's digest is among the options."""
    return [step.model_copy(update={"excluded": {}, "merged": {}, "column_commands": {}}) for step in manifest.steps]
