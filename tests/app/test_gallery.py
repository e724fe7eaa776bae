"""Search and the server, with real weights and real photos, and the page in a real browser."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from starlette.requests import HTTPConnection

import pairsift
from pairsift import Gallery, PairsiftError
from pairsift.server.guards import Guards
from tests.support.commands import run, serving
from tests.support.data import CAPTIONS, CAT, COFFEE, HOSTILE, photo, pixels, write_list


def make_dataset(folder):
    for name in CAPTIONS:
        (folder / name).write_bytes(photo(name))
    rows = [(name, HOSTILE if name == "camera.png" else text, name[-3:]) for name, text in CAPTIONS.items()]
    path = write_list(
        folder / "list.csv", [*rows, ("chelsea.png", "mortgage rates", "png")], ("path", "caption", "kind")
    )
    pairsift.curate(path, folder / "dataset", threshold=None, shard_size=4)
    return folder / "dataset"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("gallery"))


@pytest.fixture(scope="module")
def address(dataset):
    with serving("serve", dataset) as (url, _):
        yield url


def urls(hits):
    return [hit["url"] for hit in hits]


def test_each_direction_with_one_hit_per_image(dataset):
    gallery = Gallery(dataset)
    hits = gallery.search("a cat")
    assert urls(hits)[0] == "chelsea.png"
    assert sorted(urls(hits)) == sorted(CAPTIONS)
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
    assert gallery.search(photo("coffee.png"), among="captions")[0]["caption"] == COFFEE
    queries = [dataset.parent / "rocket.jpg", "espresso", pixels(photo())]
    assert [urls(hits) for hits in gallery.search_batch(queries, 1)] == [
        ["rocket.jpg"],
        ["coffee.png"],
        ["chelsea.png"],
    ]
    assert set(urls(gallery.search("a cat", where="kind = 'jpg'"))) == {"rocket.jpg", "hubble_deep_field.jpg"}


def test_an_index_of_revised_shards_returns_no_dropped_row(tmp_path):
    dataset = make_dataset(tmp_path)
    pairsift.index(dataset)
    gallery = Gallery(dataset)
    assert len(gallery.search("a cat", among="captions")) == 7
    pairsift.curate(tmp_path / "list.csv", dataset, threshold=0.28, shard_size=4)
    for _ in range(2):
        assert {hit["caption"] for hit in gallery.search("a cat", among="captions")} == set(CAPTIONS.values()) - {
            CAPTIONS["camera.png"]
        }
        pairsift.index(dataset)


def test_the_command_line(dataset, capsys):
    hits = json.loads(run(capsys, "search", dataset, "a cat", "-k", 2, "--json")[1])
    assert len(hits) == 2
    assert hits[0].keys() >= {"uid", "url", "caption", "score"}
    assert hits[0]["caption"] == CAT
    text = run(capsys, "search", dataset, "--image", dataset.parent / "camera.png", "--exact")[1]
    assert text.startswith("1.000  camera.png")
    assert "\x1b" not in text
    (dataset.parent / "queries.txt").write_text("\ufeffa cat\r\n\r\nrocket.jpg\r\n")
    batch = json.loads(
        run(capsys, "search", dataset, "--queries", dataset.parent / "queries.txt", "-k", 1, "--json")[1]
    )
    assert [(hit["query"], hit["url"]) for hit in batch] == [("a cat", "chelsea.png"), ("rocket.jpg", "rocket.jpg")]
    sheet = write_list(dataset.parent / "queries.csv", [(1, "a cat, asleep")], ("No.", "Query"))
    assert pairsift.search(dataset, queries=sheet, k=1)[0]["query"] == "a cat, asleep"
    assert "exact" in run(capsys, "index", dataset)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one of"),
        ({"text": " "}, "query is empty"),
        ({"text": "a", "k": 0}, "-k must be"),
        ({"image": __file__}, "is not a whole JPEG"),
        ({"image": "missing.jpg"}, "Cannot read missing.jpg"),
        ({"text": "a", "model": "hf-hub:timm/ViT-B-16-SigLIP"}, "other weights"),
    ],
)
def test_bad_searches(dataset, options, message):
    with pytest.raises(PairsiftError, match=message):
        pairsift.search(dataset, **options)


def test_concurrent_texts_each_get_their_own_answer(address):
    def best(text):
        return requests.get(f"{address}api/search", {"text": text, "k": 1}).json()[0]["url"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(best, list(CAPTIONS.values()) * 4)) == list(CAPTIONS) * 4


def knn(address, **fields):
    """As ClipClient sends it: every field, and no content type."""
    body = {"text": None, "image": None, "image_url": None, "modality": "image", "num_images": 2, "indice_name": "x"}
    return requests.post(f"{address}knn-service", json.dumps(body | {"use_safety_model": True} | fields))


def test_clip_retrievals_protocol(address, dataset):
    hits = knn(address, text="a cat").json()
    assert urls(hits)[0] == "chelsea.png"
    assert hits[0]["similarity"] > hits[1]["similarity"]
    assert knn(address, image=base64.b64encode(photo()).decode(), modality="text").json()[0]["caption"] == CAT
    assert urls(knn(address, embedding_input=Gallery(dataset).embed(["a cat"])[0].tolist()).json()) == urls(hits)
    assert requests.get(f"{address}indices-list").json() == ["dataset"]
    (found,) = requests.post(f"{address}metadata", json={"ids": [hits[0]["id"], 999, -1]}).json()
    assert found["metadata"]["caption"] == CAT
    for fields in [{}, {"image": "!é"}, {"embedding_input": [1.0]}, {"text": "a", "num_images": 10**9}]:
        assert knn(address, **fields).status_code == 400


def test_image_url_is_fetched_only_under_the_downloaders_guards(address, dataset, web):
    url = web.serve("/cat.png", photo())
    assert "private_address" in knn(address, image_url=url).json()["error"]
    assert web.seen == []
    assert "bad_url" in knn(address, image_url=f"file://{dataset.parent}/chelsea.png").json()["error"]
    with serving("serve", dataset, "--allow-private-hosts") as (trusting, _):
        assert urls(knn(trusting, image_url=url).json())[0] == "chelsea.png"


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.test"}, {"Origin": "null"}, {"Host": "rebound.test"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_other_sites_can_neither_read_nor_post(address, headers):
    assert requests.get(f"{address}api/info", headers=headers).status_code == 403
    assert requests.post(f"{address}knn-service", json={"text": "a"}, headers=headers).status_code == 403


def test_nothing_else_is_served_and_no_sql_is_run(address):
    for path in [
        "%2e%2e/guards.py",
        "api/images/..%2fmanifest.json",
        "api/images/999999",
        "api/images/-1",
        "manifest.json",
        "docs",
    ]:
        assert requests.get(address + path).status_code == 404
    assert len(requests.get(f"{address}api/search", {"text": "a cat", "where": "false"}).json()) == 6
    assert requests.post(f"{address}api/search", iter([b"no length"])).status_code == 413


@pytest.mark.parametrize(
    ("query", "header", "status"),
    [
        ("", None, 401),
        ("token=wrong", None, 401),
        ("token=right", None, 307),
        ("", (b"cookie", b"pairsift-token-80=right"), None),
        ("", (b"cookie", b"pairsift-token-81=right"), 401),
        ("", (b"authorization", b"Bearer right"), None),
    ],
)
def test_off_loopback_a_token_is_needed(query, header, status):
    headers = [(b"host", b"server.test"), *([header] if header else [])]
    request = HTTPConnection(
        {"type": "http", "server": ("::", 80), "path": "/", "query_string": query.encode(), "headers": headers}
    )
    assert getattr(Guards(None, "right")._objection(request), "status_code", None) == status
