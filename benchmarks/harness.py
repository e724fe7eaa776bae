"""What the benchmarks share: timing whole processes, the peers' environment, and the report."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PAIRSIFT = shutil.which("pairsift", path=Path(sys.executable).parent) or "pairsift"
PEER_PACKAGES = ["clip-retrieval==2.45.0", "img2dataset==1.47.0", "setuptools==79.0.1", "faiss-cpu==1.12.0"]
# They pin NumPy 1 and PyArrow 15, which have no builds for later Pythons.
PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.12")
CORES = len(os.sched_getaffinity(0))
os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled", "HF_HUB_DISABLE_TELEMETRY": "1"}
# The peers do not cap a time-out that overflows, as pairsift does.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"


class Timing(NamedTuple):
    seconds: float
    # The largest resident set of any one process, mapped weights included.
    peak_gb: float
    # The sum of all the processes' peaks.
    total_gb: float


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="folder described in docs/benchmarks.md")
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="scratch folder, reused between runs")
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="the peers' virtual environment")
    parser.add_argument("--only-ours", action="store_true", help="skip the peers, for profiling")
    return parser


def peer(venv, program):
    if not (venv / "bin" / program).exists():
        if not shutil.which(PEER_PYTHON) or subprocess.run([PEER_PYTHON, "-m", "venv", venv]).returncode:
            sys.exit("The programs for comparison need Python 3.11 or 3.12. Set PEER_PYTHON to one.")
        subprocess.run([venv / "bin/pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    return str(venv.absolute() / "bin" / program)


def peer_inference(venv):
    """clip-retrieval crashes on captions beside images in a folder, and on fewer tars than loader processes."""
    flags = "--clip_model open_clip:ViT-B-32-quickgelu/openai --input_format webdataset --num_prepro_workers 1"
    return [peer(venv, "clip-retrieval"), "inference", *flags.split()]


def fresh(path):
    shutil.rmtree(path, ignore_errors=True)
    return path


def timed(*commands, log, env=None, until=lambda: False):
    """Run the commands side by side, from start-up to exit, or until `until()` holds."""
    started, peaks = time.monotonic(), {0: 0}
    with log.open("w") as output:
        running = [
            psutil.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {}))
            for command in commands
        ]
        while any(process.poll() is None for process in running) and not until():
            with suppress(psutil.Error):
                for process in running:
                    for each in [process, *process.children(recursive=True)]:
                        peaks[each.pid] = _peak_bytes(each) or peaks.get(each.pid, 0)
            if b"Traceback" in log.read_bytes():  # clip-retrieval hangs after a crash
                for process in running:
                    _kill(process)
                sys.exit(f"{commands[0]} failed: see {log}")
            time.sleep(min(0.2, 0.02 + (time.monotonic() - started) / 100))
    seconds = time.monotonic() - started
    for process in running:
        if process.poll() is None:
            _kill(process)
        elif process.returncode:
            sys.exit(f"{process.args} failed: see {log}")
    return Timing(round(seconds, 1), round(max(peaks.values()) / 1e9, 2), round(sum(peaks.values()) / 1e9, 2))


def _kill(process):
    """Its helpers too, or they would still be sending requests during the next measurement."""
    everyone = [*process.children(recursive=True), process]
    for each in everyone:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    psutil.wait_procs(everyone, timeout=1)


def _peak_bytes(process):
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def report(name, **figures):
    print(f"{name}: {json.dumps(figures)}", flush=True)
