"""The annotation page in a real browser, and a batch in a real Label Studio. The answers are simulated."""

import json
import os

import pytest
import requests
from playwright.sync_api import expect

import pairsift
from pairsift.curation.verification.answers import read_log
from pairsift.curation.verification.batch import Batch
from tests.app.test_gallery import make_dataset
from tests.support.browsers import chromium
from tests.support.cluster import background, free_port, is_listening
from tests.support.commands import serving
from tests.support.data import HOSTILE, wait_until

LABEL_STUDIO = os.environ.get("PAIRSIFT_LABEL_STUDIO")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def batch(dataset, tmp_path):
    pairsift.verify_export(dataset, tmp_path / "batch", judgements=1)
    return Batch(tmp_path / "batch")


def careful(item):
    return 1 if item["role"] == "positive" else 4


def test_the_page_in_chromium(batch, tmp_path):
    with serving("verify", "serve", batch.root) as (address, _), chromium() as browser:
        page, problems, shown = browser.new_page(), [], set()
        page.on("pageerror", problems.append)
        page.goto(address)
        page.fill("#name", "Simulated One")
        page.keyboard.press("Enter")

        def press(key, on):
            expect(page.locator("#counts")).to_contain_text(f"pair {on} of 20")
            expect(page.locator("body")).to_have_attribute("aria-busy", "false")
            shown.add(page.locator("#caption").text_content())
            page.keyboard.press(str(key))

        press(2, on=1)
        press("u", on=2)
        for task in batch.tasks.values():
            for number, item in enumerate(task, 1):
                press(careful(item), on=number)
        expect(page.locator("#status")).to_contain_text("nothing left")
        assert HOSTILE in shown
        assert page.title() == "pairsift verify"
        assert not problems
    report = pairsift.verify_import(batch.root, output=tmp_path / "labels")
    assert (report["labelled"], report["positive"], report["tasks_again"]) == (batch.record.candidates, 0, 0)


def test_annotators_get_different_tasks_and_a_kill_loses_no_acknowledged_answer(batch):
    def task(name):
        return requests.post(f"{address}api/task", params={"annotator": name}).json()["items"]

    def answer(name, items, choose):
        for item in items:
            given = {"annotator": name, "item": item["item"], "answer": choose(batch.items[item["item"]])}
            assert requests.post(f"{address}api/answer", json=given).ok

    with serving("verify", "serve", batch.root) as (address, server):
        first, second = task("a"), task("b")
        assert first != second
        assert task("c") == []
        assert first[0].keys() == {"item", "image", "caption", "answer"}
        assert requests.get(address + first[0]["image"]).content.startswith(b"\xff\xd8")
        for path in ("key/batch.json", "images/%2e%2e/%2e%2e/key/batch.json", "answers.jsonl"):
            assert requests.get(address + path).status_code == 404
        assert (
            requests.post(f"{address}api/task?annotator=x", headers={"Origin": "http://other.test"}).status_code == 403
        )
        answer("a", first[:7], careful)
        server.kill()
    with batch.log.open("a") as log:
        log.write('\n{"annotator": "a", "it')
    with serving("verify", "serve", batch.root) as (address, _):
        assert [bool(item["answer"]) for item in task("A")] == [True] * 7 + [False] * 13
        answer("a", first[7:], careful)
        answer("b", task("b"), lambda item: 5 - careful(item))
        assert len(read_log(batch.log)) == 40
        assert task("c") == second


@pytest.mark.skipif(not LABEL_STUDIO, reason="set PAIRSIFT_LABEL_STUDIO to the label-studio program")
def test_label_studio_shows_the_batch_and_its_export_imports(batch, tmp_path):
    settings = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(batch.public)}
    settings |= {"BASE_DATA_DIR": str(tmp_path / "studio"), "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
    settings |= dict.fromkeys(["COLLECT_ANALYTICS", "LATEST_VERSION_CHECK"], "false") | {
        "FEATURE_FLAGS_OFFLINE": "true"
    }
    environment = os.environ | settings | {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    address, login = f"http://127.0.0.1:{(port := free_port())}", ("simulated@example.test", "a long password")
    flags = [
        "--no-browser",
        "--internal-host",
        "127.0.0.1",
        "--port",
        port,
        "--username",
        login[0],
        "--password",
        login[1],
    ]
    with background(LABEL_STUDIO, "start", *flags, env=environment), chromium() as browser:
        wait_until(lambda: is_listening(port), seconds=300)
        page = browser.new_page()
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(f"{address}/user/login")
        page.fill("[name=email]", login[0])
        page.fill("[name=password]", login[1])
        with page.expect_navigation():
            page.keyboard.press("Enter")

        def post(path, body):
            response = page.request.post(f"{address}/api/{path}", data=body)
            assert response.ok, response.text()
            return response.json()

        project = post(
            "projects", {"title": "pairs", "label_config": (batch.public / "label-studio/config.xml").read_text()}
        )["id"]
        post("storages/localfiles/", {"project": project, "path": str(batch.public / "images")})
        post(f"projects/{project}/import", json.loads((batch.public / "label-studio/tasks-1.json").read_text()))
        page.goto(f"{address}/projects/{project}/data?task=1")
        page.wait_for_function("[...document.images].filter(i => i.naturalWidth > 100).length >= 20")
        assert page.locator("img[src=x]").count() == 0
        for number, item in enumerate(next(iter(batch.tasks.values()))):
            page.locator(f"input[name='{'1 fully yes' if careful(item) == 1 else '4 fully no'}']").nth(number).click()
        with page.expect_response(
            lambda response: "/annotations" in response.url and response.request.method == "POST"
        ):
            page.get_by_role("button", name="Submit").first.click()
        (tmp_path / "export.json").write_bytes(
            page.request.get(f"{address}/api/projects/{project}/export?exportType=JSON").body()
        )
    report = pairsift.verify_import(batch.root, tmp_path / "export.json", output=tmp_path / "labels")
    assert (report["answers"], report["labelled"], report["problems"]) == (20, 18, [])
