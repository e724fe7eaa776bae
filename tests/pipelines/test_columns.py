"""`join` and `score`, and how added columns follow a dataset."""

import json
import pickle
import re
import shutil

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import safetensors.torch
import timm
import torch
from scipy.special import logsumexp

import pairsift
from pairsift import PairsiftError
from tests.support.commands import run, start
from tests.support.data import (
    CAPTIONS,
    CAT,
    bytes_in,
    lay,
    photo,
    pixels,
    small_jpeg,
    stored_image,
    table,
    write_list,
)
from tests.support.embeddings import dataset_of, import_synthetic, synthetic, write_part
from tests.support.models import local_model


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = lay(tmp_path_factory.mktemp("photos"), {name: photo(name) for name in CAPTIONS})
    rows = [(*row, n) for n, row in enumerate([*CAPTIONS.items(), ("chelsea.png", ""), ("gone.jpg", "nothing")])]
    pairsift.curate(
        write_list(folder / "list.csv", rows, ("path", "caption", "stars")),
        folder / "dataset",
        threshold=None,
        shard_size=4,
    )
    return folder / "dataset"


@pytest.fixture
def dataset(made, tmp_path):
    return shutil.copytree(made, tmp_path / "dataset")


def column(dataset, name):
    return pairsift.open(dataset).to_table([name])[name].to_pylist()


def stored_files(dataset):
    return {
        path: path.stat().st_mtime_ns for part in ("pairs", "images", "index") for path in (dataset / part).rglob("*")
    }


def test_join_reports_its_keys_and_every_reader_sees_the_columns(dataset, tmp_path, capsys):
    pairsift.index(dataset)
    before, gallery = stored_files(dataset), pairsift.Gallery(dataset)
    rows = [("chelsea.png", "CC0", "1.5", "x", "007"), ("rocket.jpg", "", "", "y", "8")] * 2
    rows += [("coffee.png", "BY", 1, "", 1), ("coffee.png", "NC", 1, "", 1), ("none.jpg", "BY", 2, "", 1)]
    listed = write_list(tmp_path / "t.csv", rows, ("URL", "Licence", "rank", "caption", "code"))
    summary = json.loads(run(capsys, "join", dataset, listed, "--json")[1])
    assert (summary["columns"], summary["skipped_columns"]) == (["licence", "rank", "code"], ["caption"])
    assert summary["keys"] == {
        "on": "url",
        "matched_pairs": 3,
        "unmatched_pairs": 4,
        "unmatched_keys": 1,
        "unmatched_examples": ["none.jpg"],
        "repeated_keys": 3,
        "conflicting_keys": 1,
        "conflicting_examples": ["coffee.png"],
    }
    assert column(dataset, "rank") == [None, 1.5, None, None, None, None, 1.5]
    assert set(column(dataset, "code")) == {None, "007", "8"}
    assert [hit["url"] for hit in gallery.search("a rocket", where="licence = 'CC0'")] == ["chelsea.png"]
    assert pairsift.sql(dataset, "SELECT count(licence) AS n FROM pairs WHERE stars < 3")["n"].to_pylist() == [1]
    assert pairsift.select(dataset, tmp_path / "out", where="rank > 1 OR stars = 3", dedup=True).kept == 3
    assert column(tmp_path / "out", "licence") == ["CC0", None, "CC0"]
    assert "already had licence" in run(capsys, "join", dataset, listed)[1]
    assert stored_files(dataset) == before

    other = pandas.DataFrame({"uid": column(dataset, "uid")[:1], "licence": ["MIT"]})
    for options, message in (
        ({}, "add --replace"),
        ({"replace": True}, "would lose code"),
        ({"on": "key"}, "needs a column key"),
    ):
        with pytest.raises(PairsiftError, match=message):
            pairsift.join(dataset, other, **options)
    pairsift.join(dataset, other, prefix="new_")
    assert column(dataset, "new_licence")[:2] == ["MIT", None]


def test_join_rounds_no_long_id(dataset, tmp_path):
    rows = [("chelsea.png", "1790000000000000001"), ("coffee.png", "7")]
    pairsift.join(dataset, write_list(tmp_path / "t.csv", rows, ("url", "post")))
    assert set(column(dataset, "post")) == {None, "1790000000000000001", "7"}


def test_join_reads_numbers_as_a_spreadsheet_or_r_saves_them(dataset, tmp_path):
    (path := tmp_path / "t.csv").write_text("url;rank;safe;land\nrocket.jpg;1,5;TRUE;NA\ncoffee.png;n/a;NA;DE\n")
    pairsift.join(dataset, path)
    found = [set(column(dataset, name)) - {None} for name in ("rank", "safe", "land")]
    assert found == [{1.5}, {True}, {"NA", "DE"}]


def test_a_function_reads_what_its_parameters_name(dataset, tmp_path):
    rows = table(dataset, "pairs")
    pairsift.score(dataset, "size", function=lambda image, stars: {"w": image.width, "more": stars + 0.5})
    pairsift.score(dataset, "cosine", function=lambda image_embedding, text_embedding: image_embedding @ text_embedding)
    (tmp_path / "mine.py").write_text("def twice(size_w: NotImported) -> int:\n    return 2 * size_w")
    pairsift.score(dataset, "twice", function=f"{tmp_path}/mine.py:twice")
    assert column(dataset, "size_more") == [n + 0.5 for n in range(7)]
    assert column(dataset, "cosine") == pytest.approx([row["similarity"] for row in rows], abs=1e-3)
    assert pairsift.open(dataset).to_table("twice")["twice"] == pa.chunked_array([[2 * row["width"] for row in rows]])
    for function, message in (
        (lambda captoin: 1, "no column 'captoin'"),
        (lambda stars: 1 / (stars - 5), "pair 000011: ZeroDivisionError"),
        (lambda stars: {"a": 1} if stars < 2 else 1, "for some rows only"),
        (lambda key: {"a": 1} if key < "00001" else 1, "for some rows only"),
    ):
        with pytest.raises(PairsiftError, match=message):
            pairsift.score(dataset, "bad", function=function, replace=True)


def test_a_function_is_known_by_its_code_and_the_values_that_it_uses(dataset):
    def scaled(factor):
        return lambda width: width * factor

    assert [pairsift.score(dataset, "x", function=scaled(2)).computed for _ in range(2)] == [7, 0]
    with pytest.raises(PairsiftError, match="made in another way"):
        pairsift.score(dataset, "x", function=scaled(3))
    pairsift.score(dataset, "x", function=scaled(3), replace=True)
    assert column(dataset, "x") == [3 * width for width in column(dataset, "width")]


class Area(pairsift.Signal):
    reads, writes, fingerprint = ("width", "height"), pa.schema({"area": pa.int32()}), "area"

    def __call__(self, batch):
        return pa.record_batch({"area": pc.multiply(batch["width"], batch["height"])})


def test_a_signal_of_ones_own_on_dask(dataset):
    pairsift.score(dataset, "area", function=Area(), workers=2)
    assert column(dataset, "area") == [row["width"] * row["height"] for row in table(dataset, "pairs")]


def test_a_column_follows_appends_revisions_damage_and_takedowns(tmp_path):
    photos, out = (
        lay(
            tmp_path / "photos",
            {f"{n}.{kind}": own for n in range(4) for kind, own in (("jpg", small_jpeg(n)), ("txt", f"cat{n}"))},
        ),
        tmp_path / "out",
    )
    shout = lambda: pairsift.score(out, "loud", function=lambda caption: caption.upper()).computed  # noqa: E731
    pairsift.curate(photos, out, shard_size=2)
    assert shout() == 4
    pairsift.curate(lay(photos, {"1.txt": "dog", "4.jpg": small_jpeg(4), "4.txt": "cat4"}), out, shard_size=2)
    assert column(out, "loud") == ["CAT0", None, "CAT2", "CAT3", None]
    with pytest.raises(PairsiftError, match="no value yet for 2 pairs"):
        pairsift.select(out, tmp_path / "subset", where="loud != ''")
    assert shout() == 2
    (out / "columns/loud/00001.parquet").write_bytes(b"cut")
    assert [problem["file"] for problem in pairsift.check(out).problems] == ["columns/loud/00001.parquet"]
    assert shout() == 2

    old = (out / "columns/loud/00001.parquet").read_bytes()
    pairsift.remove(out, lay(tmp_path, {"list.txt": "2.jpg\n4.jpg"}) / "list.txt", yes=True)
    assert column(out, "loud") == ["CAT0", "DOG", "CAT3"]
    assert not any(word in bytes_in(out) for word in (b"CAT2", b"CAT4"))
    assert (shout(), pairsift.check(out).ok) == (0, True)
    max((out / "columns/loud/commits").glob("00001-*")).unlink()  # as if the takedown had been killed
    (out / "columns/loud/00001.parquet").write_bytes(old)
    assert pairsift.check(out).problems == [
        {"file": "columns/loud/00001.parquet", "problem": "holds rows that were taken down"}
    ]


def test_contrast_is_its_formula_and_keeps_its_bank(tmp_path):
    (images, texts), (their_images, their_texts) = (
        np.float32(synthetic(size, seed)) for seed, size in enumerate((600, 200))
    )
    ours, bank = (
        dataset_of(tmp_path / "a", images, texts),
        dataset_of(
            tmp_path / "b",
            their_images,
            their_texts,
            url=[f"http://b.test/{n}" for n in range(200)],
            caption=list(map(str, range(200))),
        ),
    )

    def expected(against_texts, against_images, mask):
        halves = (
            0.01 * logsumexp(each / 0.01, axis=1, b=mask / mask.sum(axis=1, keepdims=True))
            for each in (against_texts, against_images)
        )
        return pytest.approx((images * texts).sum(axis=1) - sum(halves) / 2, abs=1e-3)

    pairsift.score(ours, "contrast", bank=bank)
    assert column(ours, "contrast") == expected(images @ their_texts.T, texts @ their_images.T, np.ones((600, 200)))
    pairsift.score(ours, "contrast", replace=True)
    assert column(ours, "contrast") == expected(images @ texts.T, texts @ images.T, 1 - np.eye(600))
    import_synthetic(write_part(tmp_path / "more", 1, their_images, their_texts), ours)
    assert pairsift.score(ours, "contrast").computed == 200


def test_other_captions_need_no_image_and_another_model_agrees_with_embed(dataset, tmp_path):
    model = local_model(tmp_path / "model")
    pairsift.score(dataset, "other", model=model, precision="fp32")
    pairsift.embed(dataset, tmp_path / "embedded", model=model, precision="fp32")
    assert column(dataset, "other") == pytest.approx(column(tmp_path / "embedded", "similarity"), abs=1e-4)
    pairsift.join(dataset, pa.table({"url": ["chelsea.png", "rocket.jpg"], "new": [CAT, " "]}))
    shutil.rmtree(dataset / "images")
    pairsift.score(dataset, "new_score", caption="new")
    cat = pytest.approx(column(dataset, "similarity")[1], abs=0.005)
    assert column(dataset, "new_score") == [None, cat, None, None, None, None, cat]


def test_a_hub_classifier_gives_timms_probabilities(dataset):
    scoring = start("score", dataset, "kind", "--classifier", "timm/resnet18.a1_in1k")
    assert "leaked" not in scoring.communicate()[1]
    assert scoring.returncode == 0
    pairsift.score(dataset, "espresso", classifier="timm/resnet18.a1_in1k", label="Espresso")
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(
            torch.stack([prepare(pixels(stored_image(dataset, row))) for row in table(dataset, "pairs")])
        ).softmax(1)
    assert column(dataset, "kind")[2] == "espresso"
    assert column(dataset, "kind_probability") == pytest.approx(expected.amax(1).tolist(), abs=1e-4)
    assert column(dataset, "espresso") == pytest.approx(expected[:, 967].tolist(), abs=1e-4)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_transformers_classifier_with_an_nsfw_label(dataset, tmp_path, problem):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor, pipeline

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model, processor = (
        ViTForImageClassification(ViTConfig(id2label={0: "normal", 1: "NSFW"}, problem_type=problem, **sizes)).eval(),
        ViTImageProcessor(),
    )
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    pairsift.score(dataset, "nsfw", classifier=str(tmp_path / "model"))
    image = pixels(stored_image(dataset, table(dataset, "pairs")[0]))
    expected = pipeline("image-classification", model, image_processor=processor, device="cpu")(image)
    assert column(dataset, "nsfw")[0] == pytest.approx(
        {own["label"]: own["score"] for own in expected}["NSFW"], abs=1e-5
    )
    assert pairsift.score(dataset, "all", classifier=str(tmp_path / "model")).columns == ["all_normal", "all_nsfw"]


def test_a_head_is_its_network_and_its_file_runs_no_code(dataset, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    network = torch.nn.Sequential(
        torch.nn.Linear(512, 9), torch.nn.GELU(), *[torch.nn.Identity()] * 8, torch.nn.Linear(9, 1)
    )
    expected = network(torch.tensor(column(dataset, "image_embedding")))[:, 0].tolist()
    torch.save(network.state_dict(), tmp_path / "a.pth")
    safetensors.torch.save_file(network.state_dict(), tmp_path / "a.safetensors")
    for kind in ("pth", "safetensors"):
        pairsift.score(dataset, kind, head=tmp_path / f"a.{kind}", activation="gelu")
        assert column(dataset, kind) == pytest.approx(expected, abs=1e-5)
    np.savez(tmp_path / "wide.npz", weight=np.ones((1, 768)))
    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    (tmp_path / "trap.npz").write_bytes(pickle.dumps(Trap()))
    for name, message in (
        ("a.pth", "--activation"),
        ("wide.npz", "on 512 numbers"),
        ("trap.pth", "plain weights"),
        ("trap.npz", "plain weights"),
    ):
        with pytest.raises(PairsiftError, match=message):
            pairsift.score(dataset, "x", head=tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_probe_learns_a_direction_and_reports_what_it_is_worth(tmp_path):
    images, texts = synthetic(600, seed=0)
    wanted, noise = np.random.default_rng(0).random((2, 600)) < [[0.3], [0.5]]
    ours = dataset_of(tmp_path, images + 0.02 * np.outer(wanted, np.arange(512) % 3 - 1), texts)
    uids = column(ours, "uid")[:100]
    labels = write_list(
        tmp_path / "labels.csv", zip(uids, np.where(wanted, "Yes", "no"), strict=False), ("uid", "label")
    )
    assert pairsift.score(ours, "wanted", examples=labels).quality.auc > 0.95
    assert ((np.array(column(ours, "wanted")) > 0.5) == wanted)[100:].mean() > 0.9
    assert pairsift.score(ours, "noise", examples=pa.table({"uid": uids, "label": noise[:100]})).quality.auc < 0.7
    with pytest.raises(PairsiftError, match="5 images of each kind"):
        pairsift.score(ours, "few", examples=pa.table({"uid": uids, "label": [True] * 100}))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sharpness", {}, "not one of the built-in"),
        ("width", {"function": lambda url: 1}, "in use"),
        ("../x", {"function": lambda url: 1}, "cannot name a column"),
        ("x", {"head": "a.pth", "label": "cat"}, "--label does not go with --head"),
        ("x", {"head": "missing.pth"}, "Cannot read"),
    ],
)
def test_a_mistake_adds_nothing(dataset, name, options, message):
    with pytest.raises(PairsiftError, match=message):
        pairsift.score(dataset, name, **options)
    assert not (dataset / "columns").exists()


class Above:
    def __init__(self, least):
        self.least = least

    def __call__(self, similarity):
        return similarity > self.least


@pytest.mark.parametrize(
    "make",
    [
        Above,
        lambda n: Above(n).__call__,
        lambda n: lambda url, pattern=re.compile("a" * 300 + str(n)): bool(pattern.match(url)),
        lambda n: lambda url, frame=pandas.DataFrame({"a": ["x"], "b": [n]}): int(frame.b[0]),  # noqa: B008
        lambda n: lambda url, weights=torch.tensor([n]): float(weights[0]),  # noqa: B008
    ],
    ids=["object", "method", "pattern", "frame", "tensor"],
)
def test_a_change_inside_an_object_is_noticed(dataset, make):
    pairsift.score(dataset, "mine", function=make(0))
    assert pairsift.score(dataset, "mine", function=make(0)).computed == 0
    with pytest.raises(PairsiftError, match="made in another way"):
        pairsift.score(dataset, "mine", function=make(1))


def test_replacing_a_column_empties_those_that_were_computed_from_it(dataset, tmp_path):
    later = {"second": lambda first: first + 1, "third": lambda second: second + 1}
    for name, function in ({"first": lambda url: 1} | later).items():
        pairsift.score(dataset, name, function=function)
    with pytest.raises(PairsiftError, match="third was computed from"):
        pairsift.score(dataset, "first", function=lambda third: third, replace=True)
    pairsift.score(dataset, "first", function=lambda url: 10, replace=True)
    with pytest.raises(PairsiftError, match="third has no value yet"):
        pairsift.select(dataset, tmp_path / "stale", where="third > 0")
    assert "third" in pairsift.export(dataset, tmp_path / "gaps", format="clip-retrieval").incomplete_columns
    for name, function in later.items():
        pairsift.score(dataset, name, function=function)
    assert set(column(dataset, "third")) == {12}
    assert pairsift.check(dataset).ok
