"""From a pool to training data: near-copies, select's rules, split, merge, exports and recipes."""

import json
import random
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ImageOps

import pairsift
from pairsift import PairsiftError
from tests.support.commands import run
from tests.support.data import CAPTIONS, CAT, dataset_rows, encoded, lay, photo, pixels, stored_image, table, write_list
from tests.support.edits import EDITS, text_card
from tests.support.embeddings import dataset_of, synthetic
from tests.support.models import local_model
from tests.support.peers import captions_in_an_epoch_of_training
from tests.support.small_tasks import in_small_tasks

PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "camera.png"]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Four photos, each with a copy of every kind and an enlarged crop."""
    files, chance = {}, random.Random(0)
    for name in PHOTOS:
        image = pixels(photo(name)).convert("RGB")
        files |= {
            f"{name}/original.png": encoded(image.resize((image.width + 8, image.height + 8)), "PNG", compress_level=1)
        }
        files |= {f"{name}/{kind}.jpg": edit(image, chance) for kind, edit in EDITS.items()}
        files |= {f"{name}/enlarged.jpg": encoded(ImageOps.scale(ImageOps.crop(image, 16), 1.5))}
    folder = lay(tmp_path_factory.mktemp("pool"), files)
    rows = [(name, CAPTIONS[name.partition("/")[0]], ["CC0", "BY"][n % 2], n) for n, name in enumerate(files)]
    pairsift.curate(
        write_list(folder / "list.csv", rows, ("path", "caption", "Licence", "width")),
        folder / "pool",
        threshold=None,
        shard_size=10,
    )
    return folder / "pool"


@pytest.fixture(scope="module")
def web_pool(tmp_path_factory):
    urls = [f"http://{'abc'[min(n % 10, 2)]}.test/{n}" for n in range(1000)]
    return dataset_of(tmp_path_factory.mktemp("web"), *synthetic(1000, seed=0), url=urls, n=range(1000))


def urls(dataset):
    return sorted(row["url"] for row in table(dataset, "pairs"))


@pytest.mark.parametrize("model", ["the default", "one with random weights"])
def test_of_each_group_the_largest_uncropped_image_stays(pool, tmp_path, model):
    if model != "the default":
        pool = Path(pairsift.embed(pool, tmp_path / "other", model=local_model(tmp_path / "model")).output)
        pairsift.score(pool, "phash")
    pairsift.select(pool, tmp_path / "out", dedup=True)
    assert urls(tmp_path / "out") == sorted(f"{name}/original.png" for name in PHOTOS)
    stayed = {row["url"].partition("/")[0]: row["image_id"] for row in table(tmp_path / "out", "pairs")}
    assert all(
        row["detail"] == f"of image {stayed[row['url'].partition('/')[0]]}"
        for row in table(tmp_path / "out", "rejects")
    )


def test_exclude_and_split_let_no_copy_through(pool, tmp_path):
    pairsift.select(pool, tmp_path / "test", where="url = 'chelsea.png/original.png'")
    assert pairsift.select(pool, tmp_path / "train", exclude=tmp_path / "test").rejects == {"excluded": 7}
    parts = pairsift.split(pool, tmp_path / "parts", val=0.25, test=0.25)
    photos = {name: {url.partition("/")[0] for url in urls(own.output)} for name, own in parts.items()}
    assert {name: (len(photos[name]), own.kept) for name, own in parts.items()} == {
        "train": (2, 14),
        "val": (1, 7),
        "test": (1, 7),
    }
    assert set.union(*photos.values()) == set(PHOTOS)
    with pytest.raises(PairsiftError, match="too few different images"):
        pairsift.split(pool, tmp_path / "few", val=0.01)


def test_many_tasks_find_the_near_copies_that_one_does(pool, tmp_path):
    pairsift.select(pool, few := tmp_path / "few", where="url LIKE '%original%' AND source_width < 10")
    for number, rule in enumerate([{"dedup": True}, {"exclude": few}]):
        assert pairsift.select(pool, one := tmp_path / f"one-{number}", **rule).kept < 20
        in_small_tasks(pairsift.select, pool, many := tmp_path / f"many-{number}", **rule)
        assert table(many, "rejects") == table(one, "rejects")


def test_a_dry_run_shows_what_the_rules_then_do_and_each_reject_names_its_rule(web_pool, tmp_path, capsys):
    rules = ["--where", "n >= 100", "--where", "n % 2 = 0", "--top-fraction", 0.5, "--by=-n", "--cap-per", "host=60"]
    preview = json.loads(run(capsys, "select", web_pool, *rules, "--dry-run", "--json")[1])
    assert [list(each.values()) for each in preview["rules"]] == [
        ["--where n >= 100", 100, 100, 900],
        ["--where n % 2 = 0", 500, 450, 450],
        ["--top-fraction 0.5 --by -n", 500, 250, 200],
        ["--cap-per host=60", 820, 100, 100],
    ]
    run(capsys, "select", web_pool, *rules, "-o", tmp_path / "out")
    rejects = pairsift.sql(tmp_path / "out", "SELECT detail, count(*) AS n FROM rejects GROUP BY ALL").to_pylist()
    assert {row["detail"]: row["n"] for row in rejects} == {each["rule"]: each["in_turn"] for each in preview["rules"]}
    assert pairsift.sql(tmp_path / "out", "SELECT max(n) AS n FROM pairs WHERE host = 'c.test'")["n"].to_pylist() == [
        248
    ]
    for options, message in (
        ({"cap_per": "host"}, "COLUMN=N"),
        ({"cap_per": {"hots": 1}}, "--cap-per does not work"),
        ({"top_fraction": 0.1, "by": "url"}, "--by does not work"),
    ):
        with pytest.raises(PairsiftError, match=message):
            pairsift.select(web_pool, tmp_path / "typo", **options)
    assert not (tmp_path / "typo").exists()


def test_merge_keeps_each_pair_once_with_its_image_columns_and_takedowns(tmp_path):
    lay(tmp_path, {name: photo(name) for name in CAPTIONS})
    cat, *others = [(name, CAPTIONS[name]) for name in ("chelsea.png", "coffee.png", "rocket.jpg", "camera.png")]
    lists = {
        "a": [(1, 1, *cat, 5), (2, 2, *others[0], 4)],
        "b": [(1, 1, *cat, "x"), (2, 2, *others[1], "y"), (3, 3, *others[2], "z")],
    }
    for (name, rows), size in zip(lists.items(), (1, 100), strict=True):
        pairsift.curate(
            write_list(tmp_path / f"{name}.csv", rows, ("uid", "image_id", "path", "caption", name)),
            tmp_path / name,
            shard_size=size,
            threshold=None,
        )
        pairsift.score(tmp_path / name, "name", function=lambda url: url[:3])
    pairsift.remove(tmp_path / "a", lay(tmp_path, {"gone.txt": "camera.png"}) / "gone.txt", yes=True)
    summary = pairsift.merge([tmp_path / "a", tmp_path / "b"], out := tmp_path / "out")
    assert (summary.rows, summary.rejects) == (5, {"repeat": 1, "taken_down": 1})
    rows = pairsift.open(out).to_table().to_pylist()
    assert [(row["name"], row["source_a"], row["source_b"], row["image_id"][:2]) for row in rows] == [
        ("che", 5, None, "1"),
        ("cof", 4, None, "2"),
        ("roc", None, "y", "2~"),
    ]
    assert stored_image(out, rows[2]) == stored_image(tmp_path / "b", table(tmp_path / "b", "pairs")[1])
    assert len(dataset_rows(out)) == 5
    assert pairsift.check(out).ok
    assert pairsift.search(out, "a rocket", 1)[0]["key"] == rows[2]["key"]
    assert pairsift.export(out, tmp_path / "tars").pairs == 3
    assert pairsift.merge([tmp_path / "a", tmp_path / "b"], out).processed == 0


def test_exports_carry_every_column_and_new_captions(pool, tmp_path):
    import datasets

    pairsift.select(pool, own := tmp_path / "own", where="url LIKE '%/re%'")
    pairsift.join(own, pa.table({"url": ["chelsea.png/resized.jpg"], "new caption": ["a new cat"]}))
    options = {"where": "licence = 'BY'", "caption": "new caption", "shard_size": 2}
    tars = pairsift.export(own, tmp_path / "tars", **options)
    assert (tars.pairs, tars.files) == (4, 2)
    captions = [
        row["new caption"] or row["caption"] for row in pairsift.open(own).to_table(where=options["where"]).to_pylist()
    ]
    assert sorted(captions_in_an_epoch_of_training(tars.pattern, 4)) == sorted(
        caption.lower().replace("-", " - ") for caption in captions
    )
    with tarfile.open(tmp_path / "tars/00000000.tar") as tar:
        sample = json.load(tar.extractfile(tar.getmembers()[1]))
    assert sample["licence"] == "BY"
    assert {"source_width", "new caption", "original_caption"} < sample.keys()

    options["where"] = "url LIKE '%/resized.jpg'"
    assert pairsift.export(own, tmp_path / "hf", format="parquet", **options).original_captions == 3
    loaded = datasets.load_dataset(str(tmp_path / "hf"), cache_dir=str(tmp_path / "cache"))["train"]
    (cat,) = [row for row in loaded if row["original_caption"] == CAT]
    assert (len(loaded), cat["caption"], cat["similarity"]) == (4, "a new cat", None)
    assert cat["image"].size == (cat["width"], cat["height"])

    pairsift.export(own, tmp_path / "vectors", format="clip-retrieval", where="licence = 'CC0'")
    assert pq.read_table(tmp_path / "vectors/metadata")["licence"].to_pylist() == ["CC0"] * 4
    assert sum(len(np.load(path)) for path in tmp_path.glob("vectors/text_emb/*")) == 4
    pairsift.export(own, tmp_path / "subset.npy", format="datacomp", where="licence = 'CC0'")
    assert len(np.load(tmp_path / "subset.npy")) == 4


def test_a_card_is_a_recipe_that_makes_the_dataset_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(
        lay(tmp_path, {name: photo(name) for name in CAPTIONS} | {"mine.py": "size = lambda width: width"})
    )
    for name, rows in (("a", list(CAPTIONS.items())[:3]), ("b", list(CAPTIONS.items())[2:])):
        write_list(tmp_path / f"{name}.csv", rows, ("path", "caption"))
    write_list(tmp_path / "stars.csv", [(name, n) for n, name in enumerate(CAPTIONS)], ("url", "stars"))
    recipe = """# Two lists
        pairsift curate a.csv -o first/a --threshold none  # it's all kept
        pairsift curate b.csv -o first/b --threshold none
        pairsift merge first/a first/b -o first/pool
        pairsift join first/pool stars.csv
        pairsift score first/pool size --function mine.py:size
        pairsift select first/pool -o first/best --where "stars > 0 -- why" \\
            --where "caption != '#'" --top-fraction 0.9 --by=-size
        pairsift split first/best -o DATASET --val 0.3
    """
    assert run(capsys, "run", lay(tmp_path, {"recipe.sh": recipe}) / "recipe.sh", "-o", "first/parts")[0] == 0
    pairsift.score("first/parts/train", "contrast")
    steps = pairsift.run(pairsift.report("first/parts/train")["card"], "again")
    first, again = (
        pairsift.open(name).to_table(["uid", "stars", "size", "contrast"]) for name in ("first/parts/train", "again")
    )
    assert len(first) > 1
    assert again == first
    assert steps[-1].command == "pairsift score again contrast"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rm -r x", "no pairsift command"),
        ("pairsift select a -o b --where 'x", "open quote"),
        ("pairsift\xa0check a", "no-break space"),
        ("pairsift serve a", "can use only"),
        ("pairsift select a -o b --dedupe", "unrecognized arguments: --dedupe"),
        ("pairsift select a -o b --top-fraction 30", "--top-fraction 30"),
        ("pairsift curate a; touch x", "-o/--output"),
    ],
)
def test_a_recipe_is_checked_before_any_of_it_runs(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(lay(tmp_path, {"recipe": f"pairsift curate photos -o out\n{line}\n", "photos/a.png": photo()}))
    with pytest.raises(PairsiftError, match=message):
        pairsift.run("recipe")
    assert not (tmp_path / "out").exists()


def test_graphics_that_share_a_layout_are_not_copies(tmp_path):
    chance = random.Random(0)
    cards = {f"{number}.jpg": text_card(chance) for number in range(8)}
    copies = {f"{kind}.jpg": EDITS[kind](pixels(cards["0.jpg"]), chance) for kind in ("resized", "recompressed")}
    pairsift.curate(lay(tmp_path / "cards", cards | copies), tmp_path / "all")
    summary = pairsift.select(tmp_path / "all", tmp_path / "distinct", dedup=True)
    assert (summary.kept, summary.rejects) == (8, {"near_duplicate": 2})


def test_the_manuals_way_from_a_messy_pool_to_training_shards(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    chance, files, rows = random.Random(0), {}, []
    for name, caption in CAPTIONS.items():
        image = pixels(photo(name)).convert("RGB")
        files |= {f"{name}.jpg": encoded(image), f"{name}-marked.jpg": EDITS["watermarked"](image, chance)}
        files[f"{name}-small.jpg"] = EDITS["resized"](image, chance)
        rows += [(f"{name}{ending}.jpg", caption) for ending in ("", "-marked", "-small")]
    write_list(lay(Path(), files) / "list.csv", [*rows, ("gone.jpg", CAT)], ("path", "caption"))
    write_list(Path("watermarks.csv"), [(path, "marked" in path) for path, _ in rows], ("path", "label"))
    write_list(
        Path("licences.csv"), [(path, "NC" if "coffee" in path else "CC0") for path, _ in rows], ("path", "licence")
    )
    pairsift.curate(
        lay(Path("tests"), {"cat.jpg": EDITS["mirrored"](pixels(photo("chelsea.png")), chance)}), "benchmark"
    )
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    for line in re.findall(r"(?m)^pairsift (.+)", page):
        assert run(capsys, *shlex.split(line))[0] == 0, line
    train, val = (set(urls(Path("parts", part))) for part in ("train", "val"))
    assert train | val <= {f"{name}.jpg" for name in CAPTIONS} - {"chelsea.png.jpg", "coffee.png.jpg"}
    assert train
    assert not train & val
    assert all(Path("shards", part, "00000000.tar").exists() for part in ("train", "val"))
    for made in "pool", "clean", "benchmark":
        shutil.rmtree(made)
    pairsift.run("train-card.md", "again")
    assert set(urls("again")) == train
