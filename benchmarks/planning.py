"""Time to the first download, and memory until then, on a large list with 1% repeats."""

import socket
from select import select

import duckdb

from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed

PORT = 18081
FORMATS = {"parquet": "(ROW_GROUP_SIZE 1000000)", "csv": "", "tsv.gz": "(DELIMITER '\t', COMPRESSION gzip)"}


def write(path, data, rows, how):
    duckdb.sql(f"""
        COPY (
            WITH captions AS (SELECT list(caption) AS texts FROM '{data}/web-captions.parquet'),
            ids AS (SELECT range AS id FROM range({rows.start}, {rows.stop})),
            numbers AS (SELECT id, if(id % 100 = 99, id // 2 - 1, id) AS n FROM ids)
            SELECT id AS SAMPLE_ID,
                format('http://127.0.0.1:{PORT}/uploads/2021/07/{{}}/photo-{{}}.jpg', md5(n::VARCHAR), n) AS URL,
                texts[1 + n % 8000] AS TEXT, 200 + n % 800 AS HEIGHT, 200 + n % 900 AS WIDTH, '?' AS LICENSE,
                'UNLIKELY' AS NSFW, 0.3 + n % 997 / 9970 AS similarity
            FROM numbers, captions
        ) TO '{path}' {how}""")


def until_first_request(words, log):
    with socket.create_server(("127.0.0.1", PORT)) as server:
        return timed([PAIRSIFT, *words, "--allow-private-hosts"], log=log, until=lambda: select([server], [], [], 0)[0])


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for suffix, how in FORMATS.items():
        path = options.work / f"list-{options.rows}.{suffix}"
        if not path.exists():
            write(path, options.data, range(options.rows), how)
        for command in ("download", "curate") if suffix == "parquet" else ("download",):
            timing = until_first_request([command, path, "-o", fresh(options.work / "planned")], options.work / "log")
            report(f"{command}, {suffix}", rows=options.rows, **timing._asdict())


if __name__ == "__main__":
    main()
