"""`curate` again on a large photo folder: unchanged, and with ten photos changed. The model is a tiny one."""

import json

from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.data import small_jpeg
from tests.support.models import local_model


def main():
    parser = arguments(__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    options = parser.parse_args()
    folder, log = fresh(options.work / "following"), options.work / "log"
    paths = [folder / "photos" / str(n // 1000) / f"IMG_{n % 1000:04d}.jpg" for n in range(options.photos)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(small_jpeg(number % 1000) + str(number).encode())
        if number % 2:
            path.with_suffix(".txt").write_text(f"photo {number}")
    command = [
        PAIRSIFT,
        "curate",
        folder / "photos",
        "-o",
        folder / "gallery",
        "--model",
        local_model(folder / "model"),
    ]

    def run(name):
        timing, text = timed([*command, "--json"], log=log), log.read_text()
        report(name, **timing._asdict(), **json.loads(text[text.index("{") :])["changes"])

    run("first run")
    run("unchanged")
    for path in paths[:: len(paths) // 10]:
        path.write_bytes(small_jpeg(1001) + path.name.encode() + path.parent.name.encode())
    run("ten edited, one in each shard")
    (folder / "photos/0").rename(folder / "photos/renamed")
    run("a subfolder renamed")


if __name__ == "__main__":
    main()
