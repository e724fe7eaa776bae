"""One condition gives the same rows in every command that takes one."""

import duckdb
import pyarrow as pa
import pytest

import pairsift
from pairsift import PairsiftError
from tests.support.data import CAPTIONS, CAT, downloaded_rows, photo, table, write_list
from tests.support.embeddings import import_synthetic, synthetic, write_part

HEADER = ("path", "TEXT", "Stars", "width", "row_id", "my note")
ROWS = [(name, caption, n, 10 * n, 5 - n, "ab"[n % 2]) for n, (name, caption) in enumerate(CAPTIONS.items())]
# Each with the stars of the rows that meet it.
ON_THE_LIST = {
    "stars > 3": {4, 5},
    "STARS > 3 AND source_stars < 5 -- why": {4},
    "text LIKE '%cat%'": {1},
    "row_id = 5 OR source_width = 20": {0, 2},
    """"my note" = 'a'""": {0, 2, 4},
    "stars > (SELECT avg(stars) FROM pairs)": {3, 4, 5},
    "nullif(stars, 2) < 3": {0, 1},
}
ON_THE_DATASET = {"score(image_embedding, 'a cat') > 0.25": {1}, "width > 100 AND stars < 2": {0, 1}}


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos[1]")
    for name in CAPTIONS:
        (folder / name).write_bytes(photo(name))
    return write_list(folder / "list.csv", ROWS, HEADER)


@pytest.fixture(scope="module")
def dataset(listed):
    return pairsift.curate(listed, listed.with_name("run[2]"), threshold=None, shard_size=4).output


def stars(urls):
    return {list(CAPTIONS).index(str(url)) for url in urls}


@pytest.mark.parametrize(("condition", "expected"), (ON_THE_LIST | ON_THE_DATASET).items())
def test_select_search_sql_and_scan_agree(dataset, tmp_path, condition, expected):
    pairsift.select(dataset, tmp_path / "subset", where=condition)
    assert stars(row["url"] for row in table(tmp_path / "subset", "pairs")) == expected
    assert stars(hit["url"] for hit in pairsift.search(dataset, CAT, where=condition)) == expected
    assert stars(pairsift.sql(dataset, f"SELECT url FROM pairs WHERE {condition}")["url"]) == expected
    assert stars(pairsift.open(dataset).to_table(["url"], where=condition)["url"]) == expected


@pytest.mark.parametrize(("condition", "expected"), [*ON_THE_LIST.items(), ("width = 30", {3})])
def test_the_list_is_filtered_alike(listed, tmp_path, condition, expected):
    pairsift.download(listed, tmp_path / "out", where=condition)
    assert stars(row["url"] for row in downloaded_rows(tmp_path / "out") if not row["reason"]) == expected


def test_score_needs_embeddings(listed, tmp_path):
    with pytest.raises(PairsiftError, match=r"cannot use score\(\) before"):
        pairsift.download(listed, tmp_path / "out", where="score(image_embedding, 'a cat') > 0.2")


def test_own_names_do_not_change_a_query_that_has_no_need_of_them(dataset, tmp_path):
    assert "stars" not in pairsift.sql(dataset, "FROM pairs WHERE caption NOT LIKE '% stars %'").column_names
    joined = "SELECT max(stars) AS most FROM pairs JOIN (SELECT 'chelsea.png' AS url, 99 AS stars) USING (url)"
    assert pairsift.sql(dataset, joined).to_pylist() == [{"most": 99}]
    twice = "CREATE TEMP TABLE t AS SELECT 1 AS n; SELECT max(stars) AS most FROM pairs, t"
    assert pairsift.sql(dataset, twice).to_pylist() == [{"most": 5}]


@pytest.mark.parametrize("condition", ["starz > 1", "count(*) > 1", "true); SELECT (1", "url > 3"])
def test_a_mistake_names_the_columns(dataset, condition):
    with pytest.raises(PairsiftError, match=r"^--where does not work: .* stars, source_width, "):
        pairsift.search(dataset, CAT, where=condition)


def test_an_appended_inputs_columns_of_any_type_are_null_in_earlier_shards(tmp_path):
    columns = {
        "it's": pa.array([1.5], pa.float32()).cast(pa.float16()),
        "waited": pa.array([3], pa.duration("s")),
        "seen": pa.array([0], pa.timestamp("ms")),
        "boxes": [[[0.5, 1.0]]],
        "nothing": [[]],
        "owner": [{"Full name": "Ann", "tags": ["a"]}],
        "counts": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32())),
    }
    for number, own in enumerate([{}, columns]):
        import_synthetic(write_part(tmp_path / str(number), number, *synthetic(1, number), **own), tmp_path / "out")
    found = pairsift.sql(tmp_path / "out", "FROM pairs ORDER BY key")
    plain = duckdb.sql(f"FROM read_parquet('{tmp_path}/out/pairs/*.parquet', union_by_name = true) ORDER BY key")
    assert found.to_pylist() == plain.to_arrow_table().to_pylist()
    assert found["source_it's"].to_pylist() == [None, 1.5]
