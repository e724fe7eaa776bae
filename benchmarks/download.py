"""`pairsift download` beside img2dataset, with the same flags, size and quality."""

import io
import json
import tarfile

import numpy as np
from PIL import Image

from benchmarks import web
from benchmarks.corpus import make_pairs
from benchmarks.harness import CORES, PAIRSIFT, arguments, fresh, peer, peer_inference, report, timed

CASES = {"http": ("http", False), "https": ("https", False), "https, 10% of hosts slow or dead": ("https", True)}


def run(program, listed, output, options, env):
    flags = f"""--input_format parquet --caption_col caption --output_format webdataset --image_size 256
    --encode_quality 95 --number_sample_per_shard {options.urls // 10} --processes_count {CORES} --thread_count 32"""
    command = [*program, "--url_list", listed, "--output_folder", fresh(output), *flags.split()]
    timing = timed(command, log=options.work / "log", env=env)
    successes = sum(json.loads(path.read_text())["successes"] for path in output.glob("*_stats.json"))
    megabytes = round(sum(path.stat().st_size for path in output.glob("*.tar")) / 1e6)
    return timing._asdict() | {"successes": successes, "tar_mb": megabytes}


def psnr(first, second):
    """How alike the two programs' images are, in dB, over the first shard's first 200 rows."""
    errors = []
    with tarfile.open(first / "00000.tar") as ours, tarfile.open(second / "00000.tar") as theirs:
        for name in sorted(name for name in ours.getnames() if name.endswith(".jpg"))[:200]:
            a, b = (np.asarray(Image.open(io.BytesIO(tar.extractfile(name).read())), float) for tar in (ours, theirs))
            errors.append(((a - b) ** 2).mean())
    return round(10 * np.log10(255**2 / max(np.mean(errors), 1e-9)), 1)


def clip_retrieval_reads(options, shard):
    output = fresh(options.work / "embeddings")
    command = [*peer_inference(options.peers), "--input_dataset", shard, "--output_folder", output]
    command += ["--batch_size", 10, "--enable_metadata", True]
    timed(command, log=options.work / "log")
    return sum(len(np.load(path)) for path in output.rglob("text_emb_*.npy"))


def main():
    parser = arguments(__doc__)
    parser.add_argument("--urls", type=int, default=10_000)
    options = parser.parse_args()
    pairs = make_pairs(options.data, options.work, options.urls)
    ours, theirs = options.work / "ours", options.work / "theirs"
    for name, (scheme, trouble) in CASES.items():
        listed = web.write_list(pairs, scheme, options.work / "download.parquet")
        with web.serving(options.work, trouble) as env:
            figures = {"pairsift": run([PAIRSIFT, "download", "--allow-private-hosts"], listed, ours, options, env)}
            if not options.only_ours:
                figures["img2dataset"] = run([peer(options.peers, "img2dataset")], listed, theirs, options, env)
                figures["times"] = round(figures["img2dataset"]["seconds"] / figures["pairsift"]["seconds"], 2)
                figures["psnr"] = psnr(ours, theirs)
        report(name, **figures)
    if not options.only_ours:
        listed = web.write_list(pairs[:20], "http", options.work / "download.parquet")
        with web.serving(options.work) as env:
            for command, shard, extra in [
                ("download", "00000.tar", []),
                ("curate", "images/00000.tar", ["--threshold=none"]),
            ]:
                timed(
                    [PAIRSIFT, command, listed, "-o", fresh(ours), "--allow-private-hosts", *extra],
                    log=options.work / "log",
                    env=env,
                )
                report(
                    f"clip-retrieval reads {command}'s 20 pairs", embedded=clip_retrieval_reads(options, ours / shard)
                )


if __name__ == "__main__":
    main()
