"""The annotation page in Chromium, behind an HTTPS proxy too. The answers are simulated."""

import json
import re
import shutil
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import requests
import trustme
from playwright.sync_api import expect

import pairsift
from pairsift.curation.verification.answers import read_log
from pairsift.curation.verification.batch import Batch
from tests.support.annotators import photo_batch, right_answer
from tests.support.browsers import DESKTOP, PHONE, chromium, fits_its_width, tab
from tests.support.cluster import free_port
from tests.support.commands import serving
from tests.support.data import HOSTILE
from tests.support.web import proxying, secure_web


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return photo_batch(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def batch(original, tmp_path):
    return Batch(shutil.copytree(original.root, tmp_path / "batch"))


def begin(page, link):
    page.goto(link)
    expect(page.locator("#instructions")).to_contain_text("known answer")
    expect(page.locator("#instructions")).to_be_visible()
    page.click("#begin")
    return page


def on_screen(page, batch):
    """The item, once it can be judged."""
    expect(page.locator("#scale")).to_have_attribute("aria-disabled", "false")
    seen = page.get_attribute("#stage img", "src").partition("?")[0], page.text_content("#caption")
    return next(item for item in batch.distinct if (item["image"], item["caption"]) == seen)


def done(page, count):
    expect(page.locator("#counts")).to_contain_text(re.compile(rf"\b{count} done"))


def test_three_annotators_at_once_with_a_restart_and_a_phone(browser, batch, tmp_path):
    command = ["verify", "serve", batch.root, *(word for name in ("Ann", "Bo", "Cy") for word in ("--annotator", name))]
    port, seen = free_port(), {"Ann": [], "Bo": [], "Cy": []}

    def take_turns(count):
        for _ in range(count):
            for name, page in pages.items():
                if page.is_visible("#pair"):
                    seen[name].append(item := on_screen(page, batch))
                    button = page.locator("#scale button").nth(right_answer(item) - 1)
                    if name == "Cy":
                        expect(page.locator("#scale button").last).to_be_in_viewport(ratio=1)
                        expect(page.locator("#counts")).to_be_in_viewport()
                        is_cut = page.evaluate("caption.scrollHeight > caption.clientHeight + 2")
                        assert (fits_its_width(page), page.is_visible("#unread")) == (True, is_cut)
                    button.tap() if name == "Cy" else page.keyboard.press(str(right_answer(item)))
                    done(page, len(seen[name]))

    with ExitStack() as tabs:
        with serving(*command, port=port) as (_, server):
            links = json.loads(batch.links.read_text())
            pages = {
                name: begin(tabs.enter_context(tab(browser, PHONE if name == "Cy" else DESKTOP)), link)
                for name, link in links["annotators"].items()
            }
            take_turns(3)
            server.kill()
        phone = pages["Cy"]
        seen["Cy"].append(item := on_screen(phone, batch))
        phone.locator("#scale button").nth(right_answer(item) - 1).tap()
        expect(phone.locator("#status")).to_contain_text("Not saved")
        expect(phone.locator("#status")).to_be_in_viewport(ratio=1)
        with serving(*command, port=port):
            done(phone, 4)
            progress = tabs.enter_context(tab(browser))
            progress.goto(links["progress"])
            deadline = time.monotonic() + 200
            while not all("finished" in page.inner_text("main") for page in pages.values()):
                assert time.monotonic() < deadline
                take_turns(1)
            expect(progress.locator("#remaining")).to_contain_text("Every pair is settled")
            expect(progress.locator("#annotators .trusted")).to_have_count(3)
            progress.locator("#annotators select").first.select_option("false")
            expect(progress.locator("#annotators")).to_contain_text("your decision")
            progress.fill("#name", "Di")
            progress.press("#name", "Enter")
            on_screen(begin(tabs.enter_context(tab(browser)), progress.inner_text("#link code")), batch)
    assert all(len({item["item"] for item in own}) == len(own) for own in seen.values())
    assert HOSTILE in {item["caption"] for own in seen.values() for item in own}
    report = pairsift.verify_import(batch.root, output=tmp_path / "labels", trust=["ann", "bo", "cy"])
    assert (report["labelled"], report["in_doubt"]) == (batch.record.candidates, 0)
    assert report["answers"] - sum(row["known_right"] for row in report["annotators"]) == 2 * batch.record.candidates


def test_hasty_presses_slowness_undo_and_a_stale_tab(browser, batch):
    with serving("verify", "serve", batch.root) as (link, _), tab(browser) as page:
        begin(page, link)
        # Timed in the page, as the machine may be busy.
        twice = """async gap => { const [button] = scale.querySelectorAll('button');
            button.click(); await new Promise(go => setTimeout(go, gap)); button.click(); }"""
        for count, gap in enumerate([80, 150, 220], 1):
            on_screen(page, batch)
            page.evaluate(twice, gap)
            on_screen(page, batch)
            done(page, count)
        page.locator("#scale button").last.focus()
        fourth = on_screen(page, batch)
        for _ in range(4):
            on_screen(page, batch)
            page.keyboard.down("Enter")
        page.keyboard.up("Enter")
        done(page, 4)
        page.reload()
        on_screen(page, batch)
        page.keyboard.press("u")
        done(page, 3)
        assert on_screen(page, batch) == fourth
        (stale := page.context.new_page()).goto(link)
        assert on_screen(stale, batch) == fourth
        waiting = []
        page.route("**/api/answer*", lambda route: waiting.append(route), times=1)
        page.keyboard.press("2")
        expect(page.locator("#status")).to_have_text("Saving…")
        page.keyboard.press("3")
        expect(page.locator("#status")).to_contain_text("not counted")
        waiting[0].continue_()
        done(page, 4)
        stale.keyboard.press("4")
        expect(stale.locator("#status")).to_contain_text("another tab")
    assert read_log(batch.log)["me", fourth["item"]][0] == 2
    assert len(read_log(batch.log)) == 4


def test_a_missing_or_broken_image_blocks_nobody(browser, batch):
    missing, *rest = sorted((batch.public / "images").iterdir())
    missing.unlink()
    whole = {path: path.read_bytes() for path in rest}
    for path in rest:
        path.write_bytes(b"broken")
    with serving("verify", "serve", batch.root) as (link, _), tab(browser, PHONE) as page:
        begin(page, link)
        expect(page.locator("#stage")).to_contain_text("did not load")
        with page.expect_response("**/api/skip*"):
            page.tap("#skip")
        expect(page.locator("#stage")).to_contain_text("did not load")
        for path, data in whole.items():
            path.write_bytes(data)
        page.tap("text=Try again")
        on_screen(page, batch)
        assert not any(missing.name in url for url in page.asked)


def test_a_participant_behind_an_https_proxy_ends_with_the_code(browser, batch):
    web, port = secure_web(trustme.CA()), free_port()
    web.routes = proxying("/study/", f"http://127.0.0.1:{port}/")
    flags = ["--completion-code", "C0DE", "--quota", 10, "--public-url", web.url("/study")]
    with (
        serving("verify", "serve", batch.root, *flags, port=port) as (link, _),
        tab(browser, PHONE, ignore_https_errors=True) as page,
    ):
        assert link.startswith(web.url("/study/?token="))
        page.goto(link)
        page.fill("#participant", "typed")
        page.press("#participant", "Enter")
        done(page, 0)
        begin(page, link.replace("{{%PROLIFIC_PID%}}", "5f3a") + "&STUDY_ID=1")
        for count in range(1, 11):
            assert "C0DE" not in page.content()
            page.keyboard.press(str(right_answer(on_screen(page, batch))))
            done(page, count)
        page.reload()
        expect(page.locator("#rest code")).to_have_text("C0DE")
    web.stop()
    assert {name for name, _ in read_log(batch.log)} == {"participant:5f3a"}


def test_each_token_opens_only_its_own_door(batch, original, tmp_path):
    other = Batch(shutil.copytree(original.root, tmp_path / "other"))
    with serving("verify", "serve", batch.root) as (link, _), serving("verify", "serve", other.root) as (foreign, _):
        base, own = link.split("?")
        researcher = urlsplit(json.loads(batch.links.read_text())["progress"]).query
        (item, *_) = (answer := requests.post(f"{base}api/work?{own}")).json()["items"]
        assert (item.keys(), dict(answer.cookies)) == ({"item", "image", "caption"}, {})
        assert requests.get(f"{base}{item['image']}?{own}").content.startswith(b"\xff\xd8")
        for query in ("", own.replace("=me", "=you"), urlsplit(foreign).query, researcher, "token=é"):
            assert requests.post(f"{base}api/work?{query}").status_code == 401
            assert requests.get(f"{base}{item['image']}?{query}").status_code == 401
        assert requests.get(f"{base}api/progress?{own}").status_code == 401
        for path in ("key/secret", "images/%2e%2e%2f%2e%2e%2fkey%2fsecret", "answers.jsonl"):
            assert requests.get(f"{base}{path}?{own}").status_code == 404
    assert batch.secret.stat().st_mode & 0o777 == batch.links.stat().st_mode & 0o777 == 0o600
