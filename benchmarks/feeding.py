"""How well `curate` feeds a model from local files, beside a plain open_clip loop.

With a GPU the model is ViT-B/32. Without one it is so small that it costs nothing, as if a GPU ran it.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import duckdb
import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks import web
from benchmarks.corpus import local_list, make_pairs
from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.schemas.options import DEFAULT_MODEL

PARTS = ("speed", "lock", "urls", "accuracy", "memory")
HAS_GPU = bool(shutil.which("nvidia-smi"))
TINY = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 224, "layers": 1, "width": 16, "head_width": 16, "patch_size": 32},
    "text_cfg": {"context_length": 77, "width": 16, "heads": 1, "layers": 1},
}
_SAMPLES_A_SECOND = 200


def tiny_model(folder):
    if not folder.exists():
        import open_clip
        from safetensors.torch import save_file

        folder.mkdir(parents=True)
        save_file(open_clip.CLIP(**TINY).state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    return str(folder)


@contextmanager
def gpu_busy(seconds_at_end):
    """Yields a dict, which is given the share of the last seconds in which the device ran a kernel."""
    figures, query = {}, ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    if not HAS_GPU:
        yield figures
        return
    with subprocess.Popen([*query, "--loop-ms=200"], stdout=subprocess.PIPE) as sampler:
        try:
            yield figures
        finally:
            sampler.terminate()
        samples = list(map(int, sampler.stdout.read().split()))
    figures["gpu_busy"] = round(np.mean(samples[-max(1, round(5 * seconds_at_end())) :]) / 100, 2)


class Watch:
    """Follows a run from outside: when its first shard opened, and its memory as the rows went by."""

    def __init__(self, output, with_memory):
        self._output, self._with_memory, self._started, self.memory = output, with_memory, None, {}

    def __call__(self):
        self._ended = time.monotonic()
        with suppress(OSError, ValueError, psutil.Error):
            if not self._started and any(self._output.glob("staging/[0-9]*")):
                self._started = time.monotonic()
            if self._with_memory and self._started:
                rows = sum(json.loads(path.read_text())["rows"] for path in self._output.glob("staging/progress-*/*"))
                ours = [each for each in psutil.Process().children(recursive=True) if each.name() != "nvidia-smi"]
                sizes = [each.memory_full_info() for each in ours]
                now = (max(size.rss for size in sizes), sum(size.pss for size in sizes))
                tranche = 20_000 * (1 + rows // 20_000)
                self.memory[tranche] = tuple(map(max, now, self.memory.get(tranche, now), strict=True))
                time.sleep(0.5)

    def working_seconds(self):
        return self._ended - (self._started or self._ended)


class Comparison:
    def __init__(self, options, model):
        self.options, self.model, self.log = options, model, options.work / "log"
        self.listed, self.output = options.work / "local.parquet", options.work / "local"
        self.checkpoint, self.is_tiny = find_checkpoint(model), Path(model).name == "tiny"
        # Half precision takes the path that a GPU takes, with its faster resizing and its close calls.
        self.flags = ["--model", model, *(["--precision", "bf16"] if self.is_tiny and not HAS_GPU else [])]
        self.tenth = None

    def command(self, threshold):
        return [PAIRSIFT, "curate", self.listed, "-o", fresh(self.output), "--threshold", threshold, *self.flags]

    def rows(self):
        query = " UNION ALL ".join(
            f"SELECT input_row, similarity, {part == 'pairs'} AS kept FROM '{self.output}/{part}/*.parquet'"
            for part in ("pairs", "rejects")
        )
        return duckdb.sql(f"{query} ORDER BY input_row").fetchnumpy()

    def rates(self, timing, working):
        pairs = self.options.pairs
        return timing._asdict() | {"pairs_a_second": round(pairs / timing.seconds), "working": round(pairs / working)}

    def plain(self):
        precision = "full" if self.is_tiny and not HAS_GPU else "half"
        command = [
            sys.executable,
            "-m",
            "benchmarks.plain_loop",
            self.checkpoint.open_clip_name,
            self.listed,
            precision,
        ]
        with gpu_busy(working := lambda: float(self.log.read_text().split()[-1])) as busy:
            timing = timed(command, log=self.log)
        report("plain loop", **(rates := self.rates(timing, working())), **busy)
        return rates

    def ours(self, name, threshold, plain):
        watch = Watch(self.output, with_memory=False)
        with gpu_busy(watch.working_seconds) as busy:
            timing = timed(self.command(threshold), log=self.log, until=watch)
        rates, stages = self.rates(timing, watch.working_seconds()), Counter()
        if plain:
            rates["times_plain"] = round(plain["seconds"] / timing.seconds, 2)
            rates["times_plain_working"] = round(rates["working"] / plain["working"], 2)
        for path in self.output.glob("commits/*.json"):
            stages.update(json.loads(path.read_text())["seconds"])
        report(f"pairsift, {name}", threshold=threshold, **rates, **busy)
        report("  ms a pair", **{stage: round(1e3 * spent / self.options.pairs, 3) for stage, spent in stages.items()})

    def speed(self):
        plain = None if self.options.only_ours else self.plain()
        self.ours("none kept", 1, plain)
        self.tenth = round(float(np.quantile(self.rows()["similarity"], 0.9)), 5)
        for share, threshold in {"tenth": self.tenth, "all": "none"}.items():
            if share in self.options.kept:
                self.ours(f"{share} kept", threshold, plain)

    def lock(self):
        """Samples of the main process in which a thread held Python's lock, less those of imports."""
        stacks, spy = self.options.work / "stacks.txt", shutil.which("py-spy", path=Path(PAIRSIFT).parent) or "py-spy"
        flags = ["--gil", "--nonblocking", "--rate", _SAMPLES_A_SECOND, "--format", "raw", "--output", stacks]
        command = [spy, "record", *flags, "--", sys.executable, "-m", "pairsift", *self.command(1)[1:]]
        subprocess.run(list(map(str, command)), capture_output=True)  # py-spy's exit status is unreliable
        assert len(self.rows()["kept"]) == self.options.pairs
        samples = sum(int(line.split()[-1]) for line in stacks.read_text().splitlines() if "importlib" not in line)
        report("under the lock, none kept", ms_a_pair=round(1e3 * samples / _SAMPLES_A_SECOND / self.options.pairs, 3))

    def urls(self):
        """The same pairs from nginx on loopback."""
        fetched = Comparison(self.options, self.model)
        pairs = make_pairs(self.options.data, self.options.work, self.options.pairs)
        fetched.listed = web.write_list(pairs, "http", self.options.work / "urls.parquet")
        fetched.flags.append("--allow-private-hosts")
        with web.serving(self.options.work) as env, mock.patch.dict(os.environ, env):
            fetched.ours("URLs, none kept", 1, None)
            fetched.lock()

    def accuracy(self):
        if self.is_tiny:  # sixteen numbers in half precision say nothing of a real model's
            return
        from benchmarks.plain_loop import plain_scores

        reference = plain_scores(self.checkpoint.open_clip_name, self.listed, half=False, rows=2000)[0]
        few = Comparison(self.options, self.model)
        pq.write_table(pq.read_table(self.listed)[:2000], listed := self.listed.with_name("few.parquet"))
        few.listed, threshold = listed, round(float(np.quantile(reference, 0.9)), 4)
        timed(few.command(threshold), log=self.log)
        errors, kept = np.abs(few.rows()["similarity"] - reference), few.rows()["kept"]
        report(
            "against open_clip in float32",
            rows_that_differ=int(((reference >= threshold) != kept).sum()),
            mean=float(errors.mean()),
            worst=float(errors.max()),
            worst_close_call=float(errors[np.abs(reference - threshold) < 0.002].max(initial=0)),
        )

    def memory(self):
        watch = Watch(self.output, with_memory=True)
        timing = timed(self.command(self.options.threshold or self.tenth), log=self.log, until=watch)
        series = {rows: [round(size / 1e9, 2) for size in sizes] for rows, sizes in watch.memory.items()}
        report("memory", **timing._asdict(), kept=int(self.rows()["kept"].sum()), largest_and_all_by_row=series)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pairs", type=int, default=40_000 if HAS_GPU else 20_000)
    parser.add_argument("--model", default=DEFAULT_MODEL if HAS_GPU else "tiny")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--kept", nargs="*", choices=["tenth", "all"], default=["tenth", "all"])
    parser.add_argument("--threshold", help="for `memory`, if `speed` has not found the one that keeps a tenth")
    options = parser.parse_args()
    local_list(options.data, options.work, options.pairs)
    comparison = Comparison(options, tiny_model(options.work / "tiny") if options.model == "tiny" else options.model)
    report(comparison.checkpoint.record.name, pairs=options.pairs, gpu=HAS_GPU)
    for part in options.parts:
        getattr(comparison, part)()


if __name__ == "__main__":
    main()
