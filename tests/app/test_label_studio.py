"""A batch in a real Label Studio, if one is installed. The answers are simulated."""

import json
import os

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import pairsift
from tests.support.annotators import photo_batch, right_answer
from tests.support.browsers import chromium
from tests.support.cluster import background, free_port, is_listening
from tests.support.data import wait_until

LABEL_STUDIO = os.environ.get("PAIRSIFT_LABEL_STUDIO")
_OFFLINE = {"SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": "", "COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false"}


def signed_up(browser, address, number):
    page = browser.new_page()
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.goto(f"{address}/user/signup")
    page.fill("[name=email]", f"simulated-{number}@example.test")
    page.fill("[name=password]", "a long password")
    with page.expect_navigation():
        page.evaluate("document.querySelector('form').submit()")
    return page


@pytest.mark.skipif(not LABEL_STUDIO, reason="set PAIRSIFT_LABEL_STUDIO to the label-studio program")
def test_the_free_edition_gives_three_judgements_of_each_pair(tmp_path):
    batch, port = photo_batch(tmp_path), free_port()
    settings = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(batch.public)}
    settings |= {"BASE_DATA_DIR": str(tmp_path / "studio"), "FEATURE_FLAGS_OFFLINE": "true"} | _OFFLINE
    environment = os.environ | settings | {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    address, folder = f"http://127.0.0.1:{port}", batch.public / "label-studio"
    flags = ["--no-browser", "--internal-host", "127.0.0.1", "--port", port]

    def post(page, path, body):
        response = page.request.post(f"{address}/api/{path}", data=body)
        assert response.ok, response.text()
        return response.json()

    with background(LABEL_STUDIO, "start", *flags, env=environment), chromium() as browser:
        wait_until(lambda: is_listening(port), seconds=300)
        for number in (1, 2, 3):
            page = signed_up(browser, address, number)
            project = post(
                page, "projects", {"title": f"person-{number}", "label_config": (folder / "config.xml").read_text()}
            )["id"]
            post(page, "storages/localfiles/", {"project": project, "path": str(batch.public / "images")})
            post(page, f"projects/{project}/import", json.loads((folder / f"person-{number}.json").read_text()))
            with page.expect_response(lambda response: "next_task" in response.url) as task:
                page.goto(f"{address}/projects/{project}/data?labeling=1")
            while task.value.ok:
                item = batch.items[task.value.json()["data"]["item_1"]]
                expect(page.locator("input[type=radio]:checked")).to_have_count(0)
                expect(page.get_by_alt_text("image").first).not_to_have_js_property("naturalWidth", 0)
                expect(page.get_by_text(item["caption"][:12]).first).to_be_visible()
                assert page.locator("img[src=x]").count() == 0
                page.locator(f"input[name^='{right_answer(item)} fully']").click()
                with page.expect_response(lambda response: "next_task" in response.url) as task:
                    page.get_by_role("button", name="Submit").first.click()
            export = page.request.get(f"{address}/api/projects/{project}/export?exportType=JSON")
            (tmp_path / f"export-{number}.json").write_bytes(export.body())
    report = pairsift.verify_import(batch.root, tmp_path / "export-*.json", output=tmp_path / "labels")
    assert (len(report["annotators"]), report["in_doubt"], report["problems"]) == (3, 0, [])
    assert set(map(len, pq.read_table(tmp_path / "labels/labels.parquet")["answers"].to_pylist())) == {3}
