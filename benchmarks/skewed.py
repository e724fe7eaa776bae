"""`pairsift download` with its defaults beside img2dataset with 2,048 threads, on a web with skewed and slow hosts."""

import json

from benchmarks.harness import PAIRSIFT, arguments, fresh, peer, report, timed
from benchmarks.model_web import ModelWeb

SHAPES = {"model web": False, "half on one host": True}


def run(command, web, options):
    listed, output = web.write_list(options.work / "skewed.parquet"), fresh(options.work / "skewed")
    flags = ["--url_list", listed, "--output_folder", output, "--input_format", "parquet", "--caption_col", "caption"]
    with web.serving() as seen:
        timing = timed(
            [*command, *flags, "--output_format", "webdataset"], log=options.work / "log", env={"no_proxy": "*"}
        )
    kept = sum(json.loads(path.read_text())["successes"] for path in output.glob("*_stats.json"))
    figures = {"rows_a_second": round(len(web.rows) / timing.seconds), "kept": kept, "alive": web.alive}
    return timing._asdict() | figures | seen


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for shape in options.shapes:
        web = ModelWeb(options.data, options.rows, half_on_one_host=SHAPES[shape])
        for workers in options.workers:
            command = [PAIRSIFT, "download", "--allow-private-hosts", *(["--workers", workers] * (workers > 1))]
            report(f"{shape}, pairsift, {workers} worker(s)", **run(command, web, options))
        if not options.only_ours:
            command = [peer(options.peers, "img2dataset"), "--processes_count", 6, "--thread_count", 341]
            report(f"{shape}, img2dataset", **run(command, web, options))


if __name__ == "__main__":
    main()
