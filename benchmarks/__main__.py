"""Every benchmark in turn. Each step's figures are saved, and a step that has them is not run again."""

import signal
import subprocess
import sys
import time

from benchmarks.harness import arguments

_BIG_MODEL = "feeding --pairs 300 --kept tenth --parts speed accuracy --model hf-hub:timm/"
STEPS = {
    "dedup-workers": "cluster --parts dedup",
    "commands-demo": "commands --rows 0",
    "commands-100k": "commands --rows 100000",
    "commands-1m": "commands --rows 1000000",
    "planning": "planning",
    "browsing": "browsing",
    "curate": "curate",
    "download": "download",
    "skewed": "skewed",
    "index-real": "index --vectors 2500",
    "index-1m": "index --vectors 1000000",
    "scale": "scale",
    "following": "following",
    "evaluate": "evaluate",
    "signals": "signals",
    "feeding": "feeding",
    "feeding-siglip": f"{_BIG_MODEL}ViT-B-16-SigLIP2",
    "feeding-large": f"{_BIG_MODEL}vit_large_patch14_clip_224.openai",
    "rescoring": "rescoring",
    "curate-memory": "curate --pairs 20000 --memory-only",
    "remote": "remote",
    "duplicates": "duplicates",
    "searches": "searches",
    "annotation": "annotation",
    "ranking": "ranking",
    "extract": "extract",
    "index-unseen": "index --vectors 300000 --unseen --recalls 0.99 0.95 --only-hnsw",
    "many-shards": "commands --rows 200000 --shards 10000 --only sql check index search serve",
    "index-workers": "cluster --parts index",
    "planning-workers": "cluster --parts planning",
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--steps", nargs="*", choices=STEPS, help="by default, all")
    options = parser.parse_args()
    (results := options.work / "results").mkdir(parents=True, exist_ok=True)
    shared = ["--data", options.data, "--work", options.work, "--peers", options.peers]
    # A background job ignores Ctrl-C and passes that on, but the benchmarks stop their servers with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    failed = []
    for name in options.steps or STEPS:
        if not (saved := results / f"{name}{'-ours' * options.only_ours}.txt").exists():
            started, (module, *flags) = time.monotonic(), STEPS[name].split()
            command = [sys.executable, "-m", f"benchmarks.{module}", *flags, *shared]
            with (draft := saved.with_suffix(".draft")).open("w") as file:
                if subprocess.run(command + ["--only-ours"] * options.only_ours, stdout=file).returncode:
                    failed.append(name)
                    continue
                print(f"This step took {time.monotonic() - started:.0f} s.", file=file)
            draft.rename(saved)
        print(f"# {name}\n{saved.read_text()}", flush=True)
    sys.exit(f"These steps failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
