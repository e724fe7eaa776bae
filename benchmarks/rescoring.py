"""The commands that run a model on a dataset's stored images, each beside a plain loop."""

import sys

import numpy as np

import pairsift
from benchmarks.corpus import local_list
from benchmarks.feeding import HAS_GPU, tiny_model
from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.schemas.options import DEFAULT_MODEL

MODELS = {"clip": DEFAULT_MODEL, "timm": "timm/resnet18.a1_in1k", "transformers": "microsoft/resnet-50"}


def compare(kind, options, dataset):
    model, log, saved = getattr(options, kind), options.work / "log", options.work / "plain.npy"
    if not options.only_ours:
        name = find_checkpoint(model).open_clip_name if kind == "clip" else model
        plain = timed([sys.executable, "-m", "benchmarks.plain_stored", kind, name, dataset, saved], log=log)
        report(f"{model}, plain loop", **plain._asdict())
    commands = {"score": ["score", dataset, "x", "--model" if kind == "clip" else "--classifier", model]}
    if kind == "clip":
        commands["embed"] = ["embed", dataset, "-o", fresh(options.work / "embedded"), "--model", model]
    fresh(dataset / "columns")
    for name, words in commands.items():
        figures = timed([PAIRSIFT, *words], log=log)._asdict()
        if not options.only_ours:
            errors = np.abs(_scores(name, options, dataset) - np.load(saved))
            figures |= {"times_plain": round(plain.seconds / figures["seconds"], 2), "worst": float(errors.max())}
        report(f"{model}, pairsift {name}", **figures)


def _scores(command, options, dataset):
    """The cosine, or the probability of the likeliest label."""
    if command == "embed":
        return pairsift.sql(options.work / "embedded", "SELECT similarity FROM pairs ORDER BY key")[0].to_numpy()
    columns = pairsift.sql(dataset, "SELECT COLUMNS('^x(_|$)') FROM pairs ORDER BY key").to_pandas()
    return columns.max(axis=1, numeric_only=True).to_numpy()


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pairs", type=int, default=40_000 if HAS_GPU else 1000)
    parser.add_argument("--kinds", nargs="+", choices=MODELS, default=list(MODELS))
    for kind, model in MODELS.items():
        parser.add_argument(f"--{kind}", default=model, metavar="MODEL")
    options = parser.parse_args()
    listed, dataset = local_list(options.data, options.work, options.pairs), options.work / f"stored-{options.pairs}"
    if not dataset.exists():
        pairsift.curate(listed, dataset, model=tiny_model(options.work / "tiny"), threshold=None)
    report("stored images", pairs=options.pairs, gpu=HAS_GPU)
    for kind in options.kinds:
        compare(kind, options, dataset)


if __name__ == "__main__":
    main()
