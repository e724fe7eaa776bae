"""Small inputs made from real photos, and readers for what a run wrote."""

import csv
import io
import json
import tarfile
import time
import zipfile
from functools import cache
from pathlib import Path

import duckdb
import openpyxl
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from pairsift.sample import PAIRS, photo_folder

CAPTIONS = dict(PAIRS[:6])
CAT, COFFEE = CAPTIONS["chelsea.png"], CAPTIONS["coffee.png"]
HOSTILE = '=1+1 <img src=x onerror="document.title=1"> "quoted", ${item_1} \x1b[31m 🐈'
SHARED = Path(__file__).parents[3] / "shared" / "data"


@cache
def photo(name="chelsea.png"):
    return (photo_folder() / name).read_bytes()


def pixels(data):
    return Image.open(io.BytesIO(data))


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@cache
def small_jpeg(number=0):
    """A crop of a real photo, different for each number."""
    left, top = number % 100, number // 100
    return encoded(pixels(photo()).crop((left, top, left + 120, top + 90)))


def unavailable_card():
    card = Image.new("RGB", (200, 150), "#dddddd")
    ImageDraw.Draw(card).text((40, 70), "Image unavailable", fill="#555555")
    return encoded(card, "PNG")


def write_list(path, rows, header=("url", "caption")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def table(folder, part):
    """As a user reads it: a plain DuckDB query."""
    query = f"SELECT * FROM read_parquet('{folder}/{part}/*.parquet') ORDER BY key"
    return duckdb.connect().sql(query).to_arrow_table().to_pylist()


def dataset_rows(folder):
    """Every row in input order, after checking that each is there exactly once."""
    rows = sorted(table(folder, "pairs") + table(folder, "rejects"), key=lambda row: row["key"])
    _check_accounting(rows, folder)
    return rows


def downloaded_rows(folder):
    rows = [row for path in folder.glob("*.parquet") for row in pq.read_table(path).to_pylist()]
    _check_accounting(rows, folder / ".pairsift")
    return sorted(rows, key=lambda row: row["key"])


def _check_accounting(rows, state):
    rows_in = sum(record["rows"] for record in json.loads((state / "manifest.json").read_text())["inputs"])
    assert len(rows) == len({row["key"] for row in rows}) == rows_in


def outcomes(rows):
    return [row.get("reason") or "kept" for row in rows]


def stored_image(folder, row):
    with (folder / row["image_tar"]).open("rb") as file:
        file.seek(row["image_offset"])
        return file.read(row["image_length"])


def bytes_in(folder):
    """Everything in a folder, with Parquet's compression undone."""
    parts = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return b"".join([*parts, *(repr(pq.read_table(path).to_pydict()).encode() for path in folder.rglob("*.parquet"))])


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def lay(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def pack(path, members):
    """A tar or a zip of names with their contents, in that order."""
    members = [(name, content if isinstance(content, bytes) else content.encode()) for name, content in members]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members:
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path
