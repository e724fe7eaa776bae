"""Lists as they are published, saved and typed."""

import csv
import gzip
import io
import json

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift import PairsiftError
from pairsift.curation.io import text_lines
from pairsift.curation.io.errors import reading
from pairsift.curation.sources import delimited
from pairsift.curation.sources.discovery import open_sources
from pairsift.schemas.options import InputOptions
from tests.support.data import lay, small_jpeg, write_workbook

A, B, C = (f"http://a.test/{name}.jpg" for name in "abc")


def read(path, need_caption=True, **options):
    (source,) = open_sources([path], InputOptions(**options), need_caption)
    with reading(path):
        return [row for table in source.tables() for row in table.to_pylist()]


def pairs(rows):
    return [(row["url"], row["caption"]) for row in rows]


def saved(folder, text, name="list.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        f"url,caption\n{A},a cat\n{B},a dog\n",
        f"\ufeffURL;TEXT\r\n{A};a cat\r\n{B};a dog",
        f"Caption\tImage URL\ra cat\t{A}\ra dog\t{B}\r",
        f"My url list, June\n\nurl|alt\n\n{A}|a cat\n|\n{B}|a dog\n\n",
        f'sep=;\n"url";"caption";;\n"{A}";"a cat";;\n;;;\n" {B} ";"a dog";;\n',
        f'url, caption\n{A}, "a cat"\nurl, caption\n{B}, "a dog"\n',
        f"a cat\t{A}\na dog\t{B}\n",
        f"{A}\ta cat\n{B}\ta dog\n",
        f"{A},a cat\n{B},a dog\n",
        f"url, caption\n{A}, a cat\n{B}, a dog\n",
        f"Photos for June\t\t\na cat\t{A}\t\na dog\t{B}\t\n",
    ],
)
def test_the_same_list_saved_in_different_ways(tmp_path, text):
    expected = [(A, "a cat"), (B, "a dog")]
    assert pairs(read(saved(tmp_path, text))) == expected
    assert pairs(read(saved(tmp_path, gzip.compress(text.encode()), "LIST.TSV.GZ"))) == expected


@pytest.mark.parametrize("url_first", [True, False])
@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_never_move_a_caption(tmp_path, url_first, separator):
    rows = [(A, '"Big sale'), (B, "a dog"), (C, 'a TV of 55"'), (A, '"Hi" she said'), (B, '"')]
    text = "\n".join(separator.join(row if url_first else row[::-1]) for row in rows)
    assert pairs(read(saved(tmp_path, text))) == rows


captions = st.text(' ab,;\t"\né', min_size=1, max_size=12).filter(str.strip)


@given(st.lists(captions, min_size=1, max_size=8), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_properly_quoted_files_read_back(tmp_path_factory, texts, separator, url_first, quote_all):
    rows = [(f"http://a.test/w_1,h_{n}/x.jpg", text) for n, text in enumerate(texts)]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    writer.writerows(row if url_first else row[::-1] for row in [("url", "caption"), *rows])
    assert pairs(read(saved(tmp_path_factory.getbasetemp(), buffer.getvalue()))) == rows


@given(st.lists(st.text(' ab,"', max_size=8), min_size=1, max_size=8), st.booleans())
def test_every_line_of_an_unquoted_tsv_is_one_row(tmp_path_factory, texts, url_first):
    rows = [(f"http://a.test/{n}", text) for n, text in enumerate(texts)]
    text = "\n".join("\t".join(row if url_first else row[::-1]) for row in rows)
    found = pairs(read(saved(tmp_path_factory.getbasetemp(), text)))
    bare = lambda rows: [(url, (caption or "").replace('"', "").strip()) for url, caption in rows]  # noqa: E731
    assert bare(found) == bare(rows)


def test_a_cell_may_run_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "line_blocks", lambda path, size=50: text_lines.line_blocks(path, size))
    monkeypatch.setattr(delimited, "MAX_LINES_IN_ROW", 5)
    rows = [(f"http://a.test/{n}.jpg", f"one\ntwo, {n}\nthree") for n in range(50)]
    text = "A title\n" * 20 + "url,caption\n" + "".join(f'{url},"{caption}"\n' for url, caption in rows)
    assert pairs(read(saved(tmp_path, text))) == rows


def test_a_plain_list_keeps_its_commas(tmp_path):
    urls = ["http://a.test/w_100,h_100/a.jpg", "http://a.test/w_9,h_9/b;v=2"]
    assert pairs(read(saved(tmp_path, "\n".join(urls), "urls.txt"), need_caption=False)) == [
        (url, None) for url in urls
    ]


def test_cells_are_read_as_written(tmp_path):
    (row,) = read(saved(tmp_path, f"id,url,caption,Date,date,\n007,{A},NA,01/02/2024,x,\n"))
    assert (row["source_id"], row["caption"], row["source_date"], row["source_date_5"]) == (
        "007",
        "NA",
        "01/02/2024",
        "x",
    )


def test_an_ambiguous_row_is_kept_with_its_cause(tmp_path):
    rows = read(saved(tmp_path, f"url,caption\n{A},a cat, asleep\n{B}\n{C},a dog\n"))
    assert [row["reason"] for row in rows] == ["malformed_row", None, None]
    assert "3 cells where 2 are expected" in rows[0]["detail"]
    assert "a cat, asleep" in rows[0]["detail"]


@pytest.mark.parametrize(
    "record",
    [
        {"SAMPLE_ID": 1.0, "URL": A, "TEXT": "a cat", "HEIGHT": 9, "WIDTH": 9, "NSFW": "UNLIKELY", "similarity": 0.3},
        {"url": A, "caption": "a cat", "original_width": None, "key": "1", "hash": -5, "status": "success"},
        {"id": 4, "url": A, "text": "a cat", "image_phash": "ff"},
        {"uid": "0" * 32, "url": A, "text": "a cat", "face_bboxes": [[0.1, 0.1, 0.2, 0.2]], "sha256": "ab"},
    ],
    ids=["laion", "relaion", "coyo", "datacomp"],
)
def test_published_lists(tmp_path, record):
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "part.snappy.parquet")
    saved(tmp_path, json.dumps(record) + "\n\n", "list.jsonl")
    saved(tmp_path, json.dumps([record], indent=2), "list.json")
    for path in tmp_path.iterdir():
        (row,) = read(path)
        assert (row["url"], row["caption"], row["uid"]) == (A, "a cat", record.get("uid"))
        others = {
            name: value for name, value in record.items() if name.lower() not in ("url", "text", "caption", "uid")
        }
        assert {name: row[f"source_{name.lower()}"] for name in others} == others


def test_json_lines_with_bad_lines_and_shifting_types(tmp_path):
    lines = [
        {"url": A, "caption": ["one", "two"], "n": 1},
        "{oops",
        {"url": B, "caption": [], "n": "x", "meta": {"a": 1}},
    ]
    rows = read(
        saved(tmp_path, "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines), "a.jsonl")
    )
    assert pairs(rows) == [(A, "one"), (A, "two"), (None, None), (B, None)]
    assert [row["reason"] for row in rows] == [None, None, "malformed_row", None]
    assert (rows[0]["source_n"], rows[3]["source_meta"]) == ("1", '{"a": 1}')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "url,caption\n", "has no rows"),
        ("a.csv", f"where,what\n{A},a cat\n", "no URL or path column; its columns are 'where', 'what'.*--url-col"),
        ("a.csv", f"url,words\n{A},a cat\n", "no caption column.*--caption-col"),
        ("a.csv", f"{A},a cat,7\n", "3 columns and no header"),
        ("a.csv", f"url,caption\n{A},café\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", f"url,caption\n{A},a cat\n".encode("utf-16"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(b"url,caption\n" * 999, mtime=0)[:-20], "Cannot read"),
        ("a.parquet", "not parquet", "Cannot read"),
        ("a.tar", "not a tar", "Cannot read"),
        ("a.json", '{"images": [', "Cannot read"),
        ("a.json", f'// a note\n{{"url": "{A}"}}', "as JSON: expected value at line 1"),
        ("a.xlsx", "PK", "save it as CSV"),
    ],
)
def test_a_bad_list_gets_one_line_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(PairsiftError, match=message) as error:
        read(saved(tmp_path, content, name))
    assert "\n" not in str(error.value)


PAIRS = [(A, "a cat"), (B, "a dog")]
RECORDS = [{"url": url, "caption": caption} for url, caption in PAIRS]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "content",
    [
        {"image_urls": [A, B], "user_ids": [1, 2], "captions": ["a cat", "a dog"]},
        {"url": {"7": A, "3": B}, "caption": {"3": "a dog", "7": "a cat"}},
        {"columns": ["url", "text"], "index": [0, 1], "data": PAIRS},
        {"0": RECORDS[0], "1": RECORDS[1]},
        {"info": {"url": C}, "url": C, "licences": [{"name": "x"}], "annotations": RECORDS},
        {"images": RECORDS},
        {"rows": [record | {"score": float("nan")} for record in RECORDS]},
        {"train": RECORDS[:1], "test": RECORDS[1:]},
        {A: "a cat", B: {"caption": "a dog"}},
        [{"url": C, "image_url": url, "title": caption} for url, caption in PAIRS],
        [{"image": {"src": A, "width": 9}, "sentences": [{"raw": "a cat"}]}, {"image": B, "sentences": ["a dog"]}],
        [
            {"url": [url], "conversations": [{"from": "human", "value": "What?"}, {"from": "gpt", "value": caption}]}
            for url, caption in PAIRS
        ],
    ],
)
def test_the_same_list_in_each_json_layout(tmp_path, content, indent):
    assert pairs(read(saved(tmp_path, json.dumps(content, indent=indent), "list.json"))) == PAIRS


def test_a_cell_with_several_urls(tmp_path):
    nested = f"http://a.test/w_1,{C}?u=x,{A}".replace(".jpg?", "?")
    path = saved(tmp_path, f'Name,Images\none,"{A}, {B}|{C}"\ntwo,"{nested}"\n')
    assert pairs(read(path, url_col="Images", caption_col="Name")) == [
        (A, "one"),
        (B, "one"),
        (C, "one"),
        (nested, "two"),
    ]
    unclear = [{"url": [A, B], "caption": ["one", "two"]}, {"url": A, "caption": {"en": "one", "de": "eins"}}]
    assert [row["reason"] for row in read(saved(tmp_path, json.dumps(unclear), "a.json"))] == ["malformed_row"] * 2


@given(
    st.lists(
        st.lists(st.sampled_from([A, "\n", ",", ";", '"', "a", " "]), max_size=8).map("".join), min_size=1, max_size=6
    ),
    st.sampled_from(",;"),
)
def test_valid_csv_is_read_as_csv_though_captions_look_like_rows(tmp_path_factory, texts, separator):
    rows = [(f"http://a.test/{n}.jpg", f"see{text}") for n, text in enumerate(texts)]
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows([("url", "caption"), *rows])
    assert pairs(read(saved(tmp_path_factory.getbasetemp(), buffer.getvalue()))) == rows


@pytest.mark.parametrize(
    "text",
    [
        "1.jpg#0\ta cat\n1.jpg#1\ta pet, asleep\n",
        "image_name| comment_number| comment\n1.jpg| 0| a cat\n1.jpg| 1| a pet, asleep\n",
    ],
)
def test_flickrs_caption_files_find_their_images(tmp_path, text):
    lay(tmp_path, {"Images/1.jpg": small_jpeg()})
    rows = read(saved(tmp_path, text, "results.token"))
    assert pairs(rows) == [("1.jpg", "a cat"), ("1.jpg", "a pet, asleep")]
    assert all(row["mark"] for row in rows)


def test_a_header_above_rows_that_end_in_empty_cells(tmp_path):
    with pytest.raises(PairsiftError, match=r"its columns are 'Handle', 'Title', 'Photo', 'Note'.*--url-col"):
        read(saved(tmp_path, f"Handle,Title,Photo,Note\nmug,a cat,{A},\n"))


def test_arrow_feather_and_excel(tmp_path):
    table = pa.Table.from_pylist(RECORDS)
    polars.from_arrow(table).with_columns(polars.col("caption").cast(polars.Categorical)).write_ipc(
        tmp_path / "a.feather"
    )
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    write_workbook(tmp_path / "a.xlsx", [["My list"], [], ["URL", "Caption", "n"], [*PAIRS[0], 1.0], PAIRS[1]])
    for path in tmp_path.iterdir():
        assert pairs(read(path)) == PAIRS
    assert read(tmp_path / "a.xlsx")[0]["source_n"] == "1"
    with pytest.raises(PairsiftError, match="several sheets"):
        read(write_workbook(tmp_path / "b.xlsx", PAIRS, PAIRS))


@given(
    st.lists(st.sampled_from([*',;\t"\n{}[] \0é', A, "url", "caption", "a.jpg"]), max_size=30),
    st.sampled_from(["a.csv", "a.jsonl", "a.json"]),
)
def test_any_text_gives_rows_or_a_clear_error(tmp_path_factory, pieces, name):
    try:
        assert read(saved(tmp_path_factory.getbasetemp(), "".join(pieces), name), need_caption=False)
    except PairsiftError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("separator", "cells", "stored", "is_numeric"),
    [
        (";", ["0,31", "1,500", "-2"], ["0.31", "1.500", "-2"], True),
        (";", ["1,5E-3", "NA", "#N/A"], ["1.5E-3", "NA", "#N/A"], True),
        (";", ["1,500", "2,300", "12,000"], None, False),
        (";", ["1,5", "red", "blue"], None, False),
        ("\t", ["3,7", "0,1", "2,4"], None, False),
    ],
)
def test_a_semicolon_files_decimal_commas_become_points(tmp_path, separator, cells, stored, is_numeric):
    rows = [("url", "caption", "x"), *((A, "1,5", cell) for cell in cells)]
    path = saved(tmp_path, "\n".join(map(separator.join, rows)))
    assert [(row["caption"], row["source_x"]) for row in read(path)] == [("1,5", cell) for cell in stored or cells]
    assert open_sources([path], InputOptions(), True)[0].numeric_text_columns == ["source_x"] * is_numeric
