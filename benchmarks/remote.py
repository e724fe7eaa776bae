"""The bytes that each command fetches from S3, beside the bytes that it cannot do without."""

import os
import tarfile
from itertools import count

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import s3fs
from huggingface_hub.constants import HF_HOME

import pairsift
from benchmarks.corpus import make_pairs
from benchmarks.feeding import tiny_model
from benchmarks.harness import arguments, fresh, report
from pairsift.curation.io.files import location, remove_tree
from pairsift.schemas.hits import HIT_COLUMNS
from tests.support.cluster import free_port, relay, s3_environment, s3_server

_MATCHED = ["uid", "image_id", "key", "url", "caption", "md5", "sha1", "sha256", "reason"]


class Sizes:
    """Of a local copy of the dataset."""

    def __init__(self, root):
        self.root = root

    def files(self, *patterns):
        return sum(path.stat().st_size for each in patterns for path in self.root.glob(each) if path.is_file())

    def columns(self, *names, part="pairs"):
        query = (
            "SELECT sum(total_compressed_size) FROM parquet_metadata($1) WHERE split_part(path_in_schema, ',', 1) IN $2"
        )
        return duckdb.execute(query, [f"{self.root}/{part}/*.parquet", list(names)]).fetchone()[0] or 0


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="measure just the commands that start with these")
    parser.add_argument("--pairs", type=int, default=6000)
    options = parser.parse_args()
    work, numbers = options.work.absolute(), count()
    rows = [{"path": f"www/{file}", "caption": text} for file, text in make_pairs(options.data, work, options.pairs)]
    pq.write_table(pa.Table.from_pylist(rows), listed := work / "remote.parquet")
    pairsift.curate(
        listed, local := work / f"remote-{options.pairs}", threshold=None, shard_size=options.pairs // 2, image_size=96
    )
    sizes, scratch, dataset = Sizes(local), fresh(work / "remote-outputs"), "s3://bucket/dataset"
    tables, tars = sizes.files("pairs/*", "rejects/*"), sizes.files("images/*")
    vectors, hits = sizes.columns("image_embedding", "text_embedding"), sizes.columns(*HIT_COLUMNS)

    def out():
        return scratch / str(next(numbers))

    def measure(name, call, needed):
        if not name.startswith(tuple(options.only)):
            return
        before, result = sent(), call()
        fetched, needed = sent() - before, needed(result) if callable(needed) else needed
        report(name, mb=round(fetched / 1e6, 2), needed=round(needed / 1e6, 2), times=round(fetched / needed, 2))

    with s3_server() as target, relay(port := free_port(), target) as sent:
        os.environ |= s3_environment(port) | {"XDG_CACHE_HOME": str(scratch / "cache"), "HF_HOME": HF_HOME}
        (store := s3fs.S3FileSystem()).mkdir("bucket")
        store.put(f"{local}/", "bucket/dataset/", recursive=True)
        measure("sql, one column", lambda: pairsift.sql(dataset, "SELECT sha256 FROM pairs"), sizes.columns("sha256"))
        measure("check", lambda: pairsift.check(dataset), tables + tars + sizes.files("plan/*"))
        measure(
            "report",
            lambda: pairsift.report(dataset, out()),
            sizes.columns("similarity", "image_id", "sha256", "url", "caption"),
        )
        measure("search", lambda: pairsift.search(dataset, "a cat"), hits + sizes.columns("image_embedding"))
        measure("select, 1%", lambda: pairsift.select(dataset, out(), sample=0.01), tables + tars / 100)
        measure(
            "select --dedup",
            lambda: pairsift.select(dataset, out(), dedup=True),
            tables + tars,  # every image is hashed
        )
        measure(
            "export",
            lambda: pairsift.export(dataset, out(), shard_size=options.pairs // 2),
            tars + sizes.columns("key", "uid"),
        )
        measure(
            "export clip-retrieval", lambda: pairsift.export(dataset, out(), format="clip-retrieval"), vectors + hits
        )
        measure("export datacomp", lambda: pairsift.export(dataset, out(), format="datacomp"), sizes.columns("uid"))
        measure("embed", lambda: pairsift.embed(dataset, out(), model=tiny_model(work / "tiny")), tables + tars)
        measure("eval", lambda: pairsift.eval(dataset), vectors + hits)
        measure("export negatives", lambda: pairsift.export(dataset, out(), format="negatives"), vectors + hits)
        measure(
            "verify export",
            lambda: pairsift.verify_export(dataset, one := out(), queries=20) and one,
            lambda one: vectors + hits + Sizes(one).files("**/*.jpg"),
        )
        measure("index", lambda: pairsift.index(dataset), vectors + hits)
        fresh(scratch / "cache")
        built = sum(
            store.du("bucket/dataset/index", total=False)[name]
            for name in store.glob("bucket/dataset/index/images-*/*")
        )
        measure("search, first time with an index", lambda: pairsift.search(dataset, "a cat"), built)
        remove_tree(location(f"{dataset}/index"))
        (takedown := scratch / "takedown.txt").write_text(rows[0]["path"])
        matched = sizes.columns(*_MATCHED)
        measure("remove --dry-run", lambda: pairsift.remove(dataset, takedown), matched)
        measure("remove", lambda: pairsift.remove(dataset, takedown, yes=True), matched + sizes.files("*/00000.*"))
        refused = pa.table(
            {
                "url": [f"ftp://a.test/{n}" for n in range(100_000)],
                "caption": [row["caption"] for row in rows[:1000]] * 100,
            }
        )
        pyarrow.csv.write_csv(refused, scratch / "list.csv")
        store.put(str(scratch / "list.csv"), "bucket/list.csv")
        measure(
            "download from a list",
            lambda: pairsift.download("s3://bucket/list.csv", out()),
            (scratch / "list.csv").stat().st_size,
        )
        with tarfile.open(scratch / "input.tar", "w") as tar, tarfile.open(local / "images/00000.tar") as source:
            for member in source.getmembers()[:900]:
                tar.addfile(member, source.extractfile(member))
        store.put(str(scratch / "input.tar"), "bucket/input.tar")
        measure(
            "download from a tar",
            lambda: pairsift.download("s3://bucket/input.tar", out()),
            (scratch / "input.tar").stat().st_size,
        )


if __name__ == "__main__":
    main()
