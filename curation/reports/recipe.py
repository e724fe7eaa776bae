"""The commands that make a dataset again, when they are run in the folder that holds its inputs."""

import shlex
from collections.abc import Iterator
from itertools import count
from typing import Any

from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.base import flag
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.options import CurateOptions

MOST_INPUTS = 20


def recipe(dataset: Snapshot) -> list[str]:
    commands = list(_commands(dataset.manifest, "DATASET", taken={"DATASET"}))
    commands += _column_commands(dataset.column_commands, "DATASET")
    if (dataset.root / "takedowns.parquet").exists():
        commands.append(_command("remove", ["DATASET", "takedowns.parquet"], {"only_listed": True, "yes": True}))
    return commands


def _commands(manifest: Manifest, output: str, taken: set[str]) -> Iterator[str]:
    """`taken` has the names of the folders made so far, since two datasets can have had the same name."""
    assert manifest.model
    taken.update(record.name.partition("/")[0] for record in manifest.inputs)
    model, steps = manifest.model, manifest.steps
    merge, steps = (steps[0], steps[1:]) if steps and steps[0].command == "merge" else (None, steps)
    models = [*(step.parent_model for step in steps), model.name]
    models = [f"{name}@{model.revision}" if name == model.name and model.revision else name for name in models]
    names = [*(_unused(step.parent, taken) for step in steps), output]
    if merge:
        folders = {name: _unused(name, taken) for name in merge.merged}
        for name, folder in folders.items():
            yield from _commands(merge.merged[name], folder, taken)
            yield from _column_commands(merge.column_commands[name], folder)
        yield _command("merge", [*folders.values(), "-o", names[0]], {})
    else:
        yield _first_command(manifest, names[0], models[0], steps[0].parent_threshold if steps else manifest.threshold)
    for step, parent, name, model_name in zip(steps, names, names[1:], models[1:], strict=False):
        yield from _column_commands(step.column_commands.get(step.parent, []), parent)
        options: dict[str, Any] = {"model": model_name} if step.command == "embed" else dict(step.options)
        if "exclude" in options:
            options["exclude"] = [_unused(other, taken) for other in options["exclude"]]
            for other, folder in zip(step.options["exclude"], options["exclude"], strict=True):
                if other in step.excluded:
                    yield from _commands(step.excluded[other], folder, taken)
        if part := options.pop("part", None):
            yield _command("split", [parent, "-o", parts := _unused(f"{parent}-parts", taken)], options)
            parent, options = f"{parts}/{part}", {"where": "true"}  # a copy, under the name that the next step uses
        yield _command("embed" if step.command == "embed" else "select", [parent, "-o", name], options)


def _column_commands(commands: list[list[str]], dataset: str) -> list[str]:
    return [_command(name, [dataset, *words], {}) for name, *words in commands]


def _first_command(manifest: Manifest, output: str, model: str, threshold: float | None) -> str:
    inputs = [record.name for record in manifest.inputs] if len(manifest.inputs) <= MOST_INPUTS else ["INPUT..."]
    defaults = CurateOptions().identity()
    given = {"model": model} | {name: value for name, value in manifest.settings.items() if value != defaults[name]}
    if "encode_format" not in manifest.settings:
        folders = dict.fromkeys(name.partition("/metadata/")[0].replace(".parquet", ".npz") for name in inputs)
        return _command("import", [*folders, "-o", output], given)
    given["threshold"] = "none" if threshold is None else threshold
    for role in ("url", "caption"):
        columns = {record.columns.get(role, role) for record in manifest.inputs}
        given |= {f"{role}_col": columns.pop() or "none"} if len(columns) == 1 and role not in columns else {}
    return _command("curate", [*inputs, "-o", output], given | manifest.run_options)


def _unused(name: str, taken: set[str]) -> str:
    name = next(each for n in count(1) if (each := name if n == 1 else f"{name}-{n}") not in taken)
    taken.add(name)
    return name


def _command(name: str, words: list[str], options: dict[str, Any]) -> str:
    for option, value in options.items():
        if isinstance(value, bool):
            words.append(flag(option if value else f"no_{option}"))
            continue
        for each in value if isinstance(value, list) else [value]:
            text = str(int(each) if isinstance(each, float) and each.is_integer() else each)
            words += [f"{flag(option)}={text}"] if text.startswith("-") else [flag(option), text]
    return shlex.join(["pairsift", name, *words])
