"""Importing, indexing and searching, on synthetic embeddings with exact search as the oracle."""

import re
import shutil
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairsift
from pairsift import Gallery, PairsiftError
from pairsift.curation.index import building, codec, encoding, filtering, parts
from pairsift.curation.store import column_cache
from tests.support.data import CAT, COFFEE, dataset_rows, outcomes, small_jpeg, table, write_list
from tests.support.embeddings import MODEL, import_synthetic, synthetic, write_part

COUNT = 8000
IMAGES, TEXTS = synthetic(COUNT, seed=1)
UNSEEN_IMAGES, UNSEEN_TEXTS = synthetic(1000, seed=2)


def numbers(hits):
    return [[int(hit["url"].rpartition("/")[2]) for hit in found] for found in hits]


def nearest(queries, vectors, k=10):
    unit = vectors.astype(np.float32) / np.linalg.norm(vectors.astype(np.float32), axis=1, keepdims=True)
    return np.argsort(-(queries.astype(np.float32) @ unit.T), axis=1)[:, :k].tolist()


def recall(hits, truth):
    return np.mean([len(set(found) & set(true)) / len(true) for found, true in zip(numbers(hits), truth, strict=True)])


@pytest.fixture(scope="module", autouse=True)
def small_datasets_get_codes_and_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "EXACT_UP_TO", 1000)
        patch.setattr(parts, "PAIRS_IN_PART", 2000)
        patch.setattr(encoding, "ITEMS_IN_FILE", 3000)
        yield


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    import_synthetic(write_part(folder / "given", 0, IMAGES, TEXTS, number=range(COUNT)), folder / "dataset")
    return folder / "dataset", pairsift.index(folder / "dataset")


@pytest.fixture
def dataset(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "dataset")


@pytest.mark.parametrize(
    ("among", "kind"), [("images", "captions"), ("captions", "images"), ("images", "images"), ("captions", "captions")]
)
def test_the_reported_recall_is_the_recall_of_unseen_queries(built, among, kind):
    dataset, reports = built
    queries, vectors = (
        {"captions": UNSEEN_TEXTS, "images": UNSEEN_IMAGES}[kind],
        {"captions": TEXTS, "images": IMAGES}[among],
    )
    gallery, truth, tuned = Gallery(dataset), nearest(queries, vectors), reports[among].tunings[kind]
    found = recall(gallery.search_vectors(queries, kind, among=among), truth)
    assert reports[among].kind == "ivf-pq"
    assert (reports[among].items, len(reports[among].parts), reports[among].code_files) == (COUNT, 3, 3)
    assert tuned.recall >= 0.95
    assert found == pytest.approx(tuned.recall, abs=0.01 if among != kind else 0.02)
    assert recall(gallery.search_vectors(queries, kind, among=among, exact=True), truth) > 0.995


def test_search_needs_no_index_and_a_condition_is_applied_first(dataset):
    gallery, queries = Gallery(dataset), UNSEEN_TEXTS[:20]
    wanted = gallery.search_vectors(
        queries, k=5, where="number % 1000 = 0 AND similarity > -1 AND scored_on = 'imported'"
    )
    assert numbers(wanted) == [[1000 * n for n in found] for found in nearest(queries, IMAGES[::1000], 5)]
    assert gallery.search_vectors(queries[0], where="false") == [[]]
    with pytest.raises(PairsiftError, match="--where"):
        gallery.search_vectors(queries[0], where="url IN (SELECT content FROM read_text('/etc/passwd'))")
    exact = gallery.search_vectors(queries, exact=True)
    shutil.rmtree(dataset / "index")
    assert numbers(gallery.search_vectors(queries)) == numbers(exact)


@pytest.mark.parametrize("passing", ["number % 2 = 0", "number % 10 = 3", "far from the queries"])
def test_a_filtered_search_of_the_codes_keeps_the_recall(dataset, monkeypatch, passing):
    monkeypatch.setattr(filtering, "EXACT_UP_TO", 100)
    gallery, queries = Gallery(dataset), UNSEEN_TEXTS[:100]
    if passing.startswith("far"):
        queries = UNSEEN_TEXTS[nearest(queries[:1], UNSEEN_TEXTS, 30)[0]]
        passing = f"number IN {tuple(nearest(-queries[:1], IMAGES, 2000)[0])}"
    allowed = pairsift.open(dataset).to_table("number", passing)["number"].to_numpy()
    found = [gallery.search_vectors(query, where=passing)[0] for query in queries]
    assert set(np.ravel(numbers(found))) <= set(allowed)
    assert recall(found, allowed[nearest(queries, IMAGES[allowed])].tolist()) >= 0.95


def test_a_new_threshold_on_a_column_reads_no_file_again(dataset, monkeypatch):
    gallery = Gallery(dataset)
    gallery.search_vectors(TEXTS[0], where="number < 100 AND host = 'a.test'")
    monkeypatch.setattr(column_cache, "open_views", None)
    monkeypatch.setattr(column_cache, "matching_row_ids", None)
    assert sorted(numbers(gallery.search_vectors(TEXTS[0], where=["NUMBER < 3", "host != ''"]))[0]) == [0, 1, 2]


@pytest.mark.parametrize("indexed_parts", [0, 1, 2])
def test_a_filtered_hit_is_the_first_pair_that_passes(tmp_path, indexed_parts):
    random, dataset = np.random.default_rng(0), tmp_path / "dataset"
    for part in range(2):
        own, texts = random.integers(60, size=100), TEXTS[100 * part :][:100].copy()
        texts[::7] = 0
        captions = [f"caption {part} {row}" if row % 7 else "" for row in range(100)]
        columns = {"url": [f"http://a.test/{n}" for n in own], "caption": captions, "lot": random.integers(5, size=100)}
        import_synthetic(write_part(tmp_path / f"{part}", part, IMAGES[own], texts, **columns), dataset, shard_size=30)
        if part < indexed_parts:
            pairsift.index(dataset)
    gallery = Gallery(dataset)
    for lot, (among, name) in product(range(5), [("images", "image"), ("captions", "text")]):
        firsts = {}
        for row in pairsift.open(dataset).to_table(where=f"lot = {lot} AND {name}_embedding NOT NULL").to_pylist():
            firsts.setdefault(row["image_id" if among == "images" else "caption_id"], row)
        rows = list(firsts.values())
        best = nearest(UNSEEN_TEXTS[:1], np.array([row[f"{name}_embedding"] for row in rows]))[0]
        hits = gallery.search_vectors(UNSEEN_TEXTS[0], among=among, where=f"lot = {lot}")[0]
        assert [hit["key"] for hit in hits] == [rows[position]["key"] for position in best]


def test_appended_shards_are_found_at_once_and_indexed_without_training(dataset, tmp_path, monkeypatch):
    gallery = Gallery(dataset)
    gallery.search_vectors(IMAGES[0])
    urls = ["http://a.test/0/0"] + [f"http://a.test/1/{COUNT + n}" for n in range(1, 1000)]
    images = np.concatenate([IMAGES[:1], UNSEEN_IMAGES[1:]])
    import_synthetic(write_part(tmp_path / "more", 1, images, UNSEEN_TEXTS, url=urls), dataset)
    monkeypatch.setattr(codec.Codec, "train", None)
    first_part = next(dataset.glob("index/images-*/codes.u8")).stat().st_ino
    for _ in range(2):
        found = numbers(gallery.search_vectors(images[:3], "images"))
        assert [hits[0] for hits in found] == [0, COUNT + 1, COUNT + 2]
        assert len(set(found[0])) == 10
        report = pairsift.index(dataset, only="images")["images"]
    assert (report.items, report.trained_on_items) == (COUNT + 999, COUNT)
    assert gallery.ranker.searcher("images").unindexed_shards == []
    assert [path.stat().st_ino for path in dataset.glob("index/images-*/codes.u8")] == [first_part]
    assert pairsift.check(dataset).ok


def test_an_index_of_other_shards_is_not_used(dataset, tmp_path):
    import_synthetic(write_part(tmp_path / "other", 0, UNSEEN_IMAGES), tmp_path / "second")
    shutil.copytree(dataset / "index", tmp_path / "second/index")
    assert numbers(Gallery(tmp_path / "second").search_vectors(UNSEEN_IMAGES[7], "images", 1)) == [[7]]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("pairs/00001.parquet", "missing"),
        ("index/images-*/vectors.f16", "--rebuild"),
        ("index/images-*/index-2.faiss", "--rebuild"),
    ],
)
def test_a_missing_file_is_an_error_and_never_wrong_rows(dataset, pattern, message):
    next(dataset.glob(pattern)).unlink()
    with pytest.raises(PairsiftError, match=message):
        Gallery(dataset).search_vectors(IMAGES[0])


@pytest.mark.parametrize("name", ["index-2.faiss", "codes-1.u8", "vectors-1.f16"])
def test_an_index_with_a_cut_file_is_not_called_current(dataset, name):
    path = next(dataset.glob(f"index/images-*/{name}"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(PairsiftError, match="--rebuild"):
        pairsift.index(dataset, only="images")


def test_an_impossible_budget_names_one_that_works(dataset):
    before = (dataset / "index/images.json").read_text()
    with pytest.raises(PairsiftError, match="cannot reach recall") as error:
        pairsift.index(dataset, memory="10KB", only="images")
    assert (dataset / "index/images.json").read_text() == before
    assert len(list(dataset.glob("index/images-*"))) == 1
    budget = re.search(r"--memory (\S+)", str(error.value))[1]
    report = pairsift.index(dataset, memory=budget, only="images")["images"]
    assert report.index_bytes <= report.memory_budget < 2_000_000
    assert report.tunings["captions"].recall >= 0.95


def test_recall_one_is_exact_search(dataset):
    assert pairsift.index(dataset, recall=1, only="images")["images"].kind == "exact"


def test_plain_ivf_and_encoding_on_dask_workers(dataset, monkeypatch):
    monkeypatch.setattr(building, "index_specs", lambda *size: codec.index_specs(*size)[-1:])
    assert pairsift.index(dataset, only="images", rebuild=True, workers=2)["images"].kind == "ivf"
    assert recall(Gallery(dataset).search_vectors(UNSEEN_TEXTS), nearest(UNSEEN_TEXTS, IMAGES)) >= 0.94


def test_a_gallery_with_no_captions_tunes_on_built_in_or_supplied_queries(tmp_path):
    import_synthetic(write_part(tmp_path / "given", 0, IMAGES[:2000]), tmp_path / "dataset")
    reports = pairsift.index(tmp_path / "dataset", recall=0.8)
    assert list(reports) == ["images"]
    assert reports["images"].tuned_on == "built-in queries"
    (tmp_path / "queries.txt").write_text("\n".join(map(str, range(300))))
    assert (
        pairsift.index(tmp_path / "dataset", recall=0.8, queries=tmp_path / "queries.txt")["images"].tuned_on
        == "supplied queries"
    )


def test_datacomps_npz_keeps_uids_and_accounts_for_every_row(tmp_path):
    images = IMAGES[:4].copy()
    images[2] = 0
    metadata = {
        "uid": ["a", "b", "c", "a"],
        "url": [f"http://a.test/{n}" for n in range(4)],
        "text": ["w", "x", "y", "z"],
    }
    pq.write_table(pa.table(metadata), tmp_path / "part.parquet")
    np.savez(tmp_path / "part.npz", b32_img=images, b32_txt=TEXTS[:4], l14_img=np.ones((4, 768)))
    assert import_synthetic(tmp_path, tmp_path / "dataset").processed == 4
    rows = dataset_rows(tmp_path / "dataset")
    assert [row["uid"] for row in rows] == metadata["uid"]
    assert outcomes(rows) == [
        "kept",
        "kept",
        "malformed_row",
        "repeat",
    ]
    assert rows[1]["similarity"] == pytest.approx(float(IMAGES[1].astype(float) @ TEXTS[1]), abs=1e-3)
    assert import_synthetic(tmp_path, tmp_path / "dataset").processed == 0


def test_import_checks_the_model_and_that_the_files_belong_together(built, tmp_path):
    def attempt(images, texts, **options):
        given = write_part(tmp_path / "given", 0, images, texts, caption=[CAT, COFFEE])
        return pairsift.import_embeddings(given, tmp_path / "dataset", **{"model": MODEL} | options)

    real = Gallery(built[0]).embed([CAT, COFFEE])
    with pytest.raises(PairsiftError, match="did not make these embeddings"):
        attempt(IMAGES[:2], TEXTS[:2])
    with pytest.raises(PairsiftError, match="call for 2 vectors of 512"):
        attempt(IMAGES[:2], real[:1])
    assert attempt(IMAGES[:2], real).kept == 2
    (tmp_path / "given/metadata/metadata_0.parquet").unlink()
    with pytest.raises(PairsiftError, match="metadata_0"):
        pairsift.import_embeddings(tmp_path / "given", tmp_path / "other", model=MODEL)


def test_an_images_rows_may_have_a_url_or_a_key_each(tmp_path):
    images, texts = IMAGES[[0, 0, 1, 1]], TEXTS[:4]
    write_part(tmp_path / "urls", 0, images, texts, image_id=[1, 1, 2, 2])
    for folder, number in [("a", 0), ("a", 1), ("b", 0)]:
        write_part(
            tmp_path / folder,
            number,
            images if folder == "a" else -images,
            texts,
            image_id=[1, 1, 2, 2],
            url=[f"{number}{n}" for n in range(4)],
        )
    for folders, distinct in [(["urls"], 2), (["a"], 2), (["a", "b"], 4)]:
        import_synthetic([tmp_path / name for name in folders], out := tmp_path / "".join([*folders, "-out"]))
        assert len({row["image_id"] for row in table(out, "pairs")}) == distinct


@pytest.mark.parametrize("kind", ["urls", "files"])
@pytest.mark.parametrize("together", [True, False])
def test_two_lists_that_each_count_from_one(web, tmp_path, kind, together):
    def listed(name, numbers):
        (folder := tmp_path / name).mkdir()
        rows = []
        for own, number in enumerate(numbers, 1):
            (folder / f"{own}.jpg").write_bytes(small_jpeg(9 * number))
            place = web.serve(f"/{number}", small_jpeg(9 * number)) if kind == "urls" else f"{own}.jpg"
            rows += [(place, f"{word} {number}", own, f"{own}{word}", f"{word}{own}") for word in ("cat", "fur")]
        return write_list(folder / f"{name}.csv", rows, ("url", "caption", "image_id", "caption_id", "uid"))

    lists, out = [listed("a", [0, 1, 2]), listed("b", [0, 3, 4]), listed("c", [5, 3])], tmp_path / "out"
    for inputs in [lists] if together else lists:
        summary = pairsift.curate(inputs, out, threshold=None, shard_size=4, allow_private_hosts=True)
    assert (summary.kept, summary.rejects) == (12, {"repeat": 4})
    pairs = table(out, "pairs")
    assert [row["image_id"].partition("~")[0] for row in pairs[::2]] == list("123231")
    assert [row["image_id"] for row in pairs[:6]] == list("112233")
    assert len({row["uid"] for row in pairs}) == 12
    assert {name: report.items for name, report in pairsift.index(out).items()} == {"images": 6, "captions": 12}
