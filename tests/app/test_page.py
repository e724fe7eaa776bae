"""The gallery's page in Chromium, against real servers."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import pairsift
from tests.support.browsers import DESKTOP, PHONE, chromium, fits_its_width, tab
from tests.support.commands import serving
from tests.support.data import CAPTIONS, CAT, COFFEE, HOSTILE, lay, photo, table
from tests.support.embeddings import dataset_of, synthetic
from tests.support.galleries import LONG, UNSAFE, messy_dataset
from tests.support.web import reply

IMAGES, PAIRS = 18, 19
both_sizes = pytest.mark.parametrize("page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, request):
    with tab(browser, getattr(request, "param", DESKTOP), permissions=["clipboard-read", "clipboard-write"]) as opened:
        yield opened
        assert fits_its_width(opened)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return messy_dataset(tmp_path_factory.mktemp("messy"))


@pytest.fixture(scope="module")
def address(dataset):
    with serving("serve", dataset) as (url, _):
        yield url


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with serving("serve", dataset_of(tmp_path_factory.mktemp("large"), *synthetic(1000, seed=1))) as (url, _):
        yield url


def captions(page, where="#results"):
    return page.locator(f"{where} .caption")


def card(page, caption, where="#results"):
    return page.locator(f"{where} .card").filter(has_text=caption).first


def search(page, text):
    page.fill("#query", text)
    page.press("#query", "Enter")
    expect(page.locator("#status")).to_contain_text(f"for “{text}”")


def open_filters(page, column):
    if not page.is_visible("#column"):
        page.click("#panel summary")
    page.select_option("#column", column)


def run_command(page, holder, folder):
    """In a real shell, as copied. Returns the subset's rows."""
    page.click(f"{holder} summary")
    page.click(f"{holder} .copy")
    expect(page.locator(f"{holder} .copy")).to_have_text("Copied")
    script = f"PATH={Path(sys.executable).parent}:$PATH\n{page.evaluate('navigator.clipboard.readText()')}"
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)
    return table(folder / "subset", "pairs")


@both_sizes
def test_a_result_opens_with_all_that_is_known_of_it(page, address):
    page.goto(address)
    assert page.locator("header").bounding_box()["height"] < 0.1 * page.viewport_size["height"]
    expect(captions(page)).to_have_count(IMAGES)
    card(page, CAT).locator(".open").click()
    for _ in range(2):
        expect(page.locator("#captions li > :first-child")).to_have_text([CAT, LONG])
        expect(captions(page, "#copies")).to_have_text(["the file same.png", "the file smaller.jpg"])
        expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 451)
        expect(page.locator(".stage img")).to_have_css("object-fit", "contain")
        assert {"uid", "similarity", "stars", "nsfw", "image_embedding"} <= set(page.locator("dt").all_text_contents())
        page.reload()
    page.click("dialog .copy")
    assert page.evaluate("navigator.clipboard.readText()") == "chelsea.png"
    page.click("dialog .primary")
    expect(page.locator("#results .score").first).to_have_text("1.000")
    page.go_back()
    expect(page.locator("dialog code")).to_have_text("chelsea.png")
    page.click("#close")
    expect(page.locator("dialog")).to_be_hidden()
    assert page.url == address
    assert all(url.startswith(address) for url in page.asked)


def test_the_keyboard_alone_searches_filters_opens_and_marks(page, address):
    page.goto(address)
    expect(captions(page)).to_have_count(IMAGES)
    page.keyboard.type("a cup of coffee\n")
    expect(page.locator("#status")).to_contain_text("for “a cup of coffee”")
    second, third = captions(page).all_text_contents()[1:3]
    for key in ("ArrowDown", "ArrowRight", "y", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#captions [aria-current=true]")).to_contain_text(second)
    expect(page.locator("dialog .yes").first).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#captions [aria-current=true]")).to_contain_text(third)
    page.keyboard.press("Escape")
    expect(page.locator("#results .open").nth(2)).to_be_focused()
    page.keyboard.press("m")
    expect(captions(page).first).to_have_text(third)
    page.keyboard.press("f")
    page.keyboard.type("stars")
    expect(page.locator("#axis-low")).to_have_text("0")
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#chips")).to_contain_text("stars ≥ 2")
    expect(page.locator("#status")).to_contain_text(f"from {PAIRS - 2} of {PAIRS} pairs")
    page.go_back()
    expect(page.locator("#chips li")).to_have_count(0)


@both_sizes
def test_a_drag_shows_what_stays_and_the_command_keeps_just_that(page, address, dataset, tmp_path):
    page.goto(address)
    open_filters(page, "stars")
    expect(page.locator("#axis-high")).to_have_text("20")
    chart = page.locator("#bars").bounding_box()
    page.mouse.move(chart["x"] + 2, chart["y"] + 40)
    page.mouse.down()
    page.mouse.move(chart["x"] + chart["width"] / 2, chart["y"] + 40, steps=5)
    expect(page.locator("#staying")).to_contain_text(f"10 of {PAIRS} pairs stay")
    expect(page.locator("#below .facts")).to_have_text(["5", "6", "8", "9"])
    expect(page.locator("#above .facts")).to_have_text(["10", "11", "12", "13"])
    page.mouse.up()
    expect(page.locator("#chips")).to_contain_text("stars ≥ 10")
    open_filters(page, "licence")
    page.locator("#commonest .bar-row", has_text="$(free)").click()
    page.select_option("#sort", "stars")
    page.reload()
    expect(page.locator("#results .facts > :first-child")).to_have_text([f"stars {n}" for n in (19, 16, 13, 10)])
    assert [row["source_stars"] for row in run_command(page, "#pairs-command", tmp_path)] == ["10", "13", "16", "19"]
    search(page, "a cup of coffee")
    expect(captions(page)).to_have_count(4)
    expect(captions(page).first).to_have_text("the file cup-2.jpg")


@pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)
def test_marks_teach_a_filter_that_score_learns_again(page, dataset, tmp_path):
    with serving("serve", shutil.copytree(dataset, tmp_path / "copy")) as (address, _):
        page.goto(address)
        for name, mark in [("cat-0", "yes"), ("cup-0", "no")]:
            card(page, name).locator(f".{mark}").click()
        page.click("[data-view=teach]")
        expect(captions(page, "#ranking")).to_have_count(IMAGES - 2)
        expect(captions(page, "#doubtful")).to_have_count(6)
        for number in range(1, 5):
            for name, mark in [(f"cat-{number}", "yes"), (f"cup-{number}", "no")]:
                card(page, name, "#ranking").locator(f".{mark}").click()
                expect(card(page, name, "#marked")).to_be_visible()
        page.reload()
        expect(page.locator("#lesson")).to_contain_text("5 wanted and 5 not.")
        expect(captions(page, "#ranking").last).to_have_text(COFFEE)
        passing = int(re.search(r"keep (\d+)", page.inner_text("#lesson"))[1])
        shown = dict(
            zip(
                captions(page, "#ranking").all_text_contents(),
                page.locator("#ranking .score").all_text_contents(),
                strict=True,
            )
        )
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / download.value.suggested_filename)
        assert len(run_command(page, "#teach-command", tmp_path)) == passing
    scored = {row["caption"]: row["wanted"] for row in pairsift.open(tmp_path / "copy").to_table().to_pylist()}
    assert {text: scored[text] for text in shown} == pytest.approx(
        {text: float(own) for text, own in shown.items()}, abs=1e-3
    )


@both_sizes
def test_rejects_are_explained_and_copies_stand_side_by_side(page, address):
    page.goto(f"{address}?view=rejects")
    expect(page.locator("#reasons a")).to_have_count(3)
    for title, retry, example in [
        ("Connection failed", "A retry can help", "127.0.0"),
        ("Not an image", "cannot help", "page.jpg"),
    ]:
        page.click(f"#reasons :text('{title}')")
        expect(page.locator("#reason")).to_contain_text(retry)
        expect(page.locator(".reject")).to_contain_text(example)
    page.click("[data-view=duplicates]")
    expect(page.locator("#groups .group").first.locator(".badge")).to_have_text(["Best", "Copy", "Copy"])
    first, second = (page.locator("#groups .card").nth(n).bounding_box() for n in (0, 1))
    assert first["y"] == second["y"]
    page.go_back()
    expect(page.locator("#reason")).to_contain_text("Not an image")


def test_unsafe_and_unrated_images_are_blurred_until_clicked(page, address):
    page.goto(address)
    expect(page.locator("#results .blurred")).to_have_text([re.compile("May be unsafe"), re.compile("Not rated")])
    unsafe = card(page, CAPTIONS[UNSAFE])
    unsafe.locator(".like").click()
    expect(page.locator("#example .blurred img")).to_have_css("filter", re.compile("blur"))
    unsafe.locator(".open").dblclick()
    expect(unsafe.locator("img")).to_have_css("filter", "none")
    expect(page.locator("dialog")).to_be_hidden()


def test_each_upload_survives_reload_and_back(page, address, dataset, browser):
    page.goto(address)
    expect(captions(page)).to_have_count(IMAGES)
    for name, caption in [("camera.png", HOSTILE), ("coffee.png", COFFEE)]:
        page.set_input_files("#upload", dataset.parent / name)
        expect(captions(page).first).to_have_text(caption)
    page.reload()
    expect(captions(page).first).to_have_text(COFFEE)
    page.go_back()
    expect(captions(page).first).to_have_text(HOSTILE)
    assert page.title() == "dataset · pairsift"
    with tab(browser) as elsewhere:
        elsewhere.goto(page.url)
        expect(elsewhere.locator("#problem")).to_contain_text("Upload it again")
    page.set_input_files("#upload", dataset.parent / "list.csv")
    expect(page.locator("#problem-text")).to_have_text(
        re.compile("^The image cannot be used. The file is not a whole JPEG[^']*$")
    )
    expect(captions(page)).to_have_count(0)


def test_typed_text_stays_and_a_double_click_acts_once(page, address):
    page.goto(address)
    page.fill("#query", "whiskers")
    page.select_option("#among", "captions")
    expect(page.locator("#status")).to_contain_text("captions for “whiskers”")
    expect(page.locator("#query")).to_have_value("whiskers")
    entries = page.evaluate("history.length")
    page.locator("#results .like").nth(3).dblclick(delay=100)
    expect(page.locator("#status")).to_contain_text("like this image")
    assert page.evaluate("history.length") == entries + 1
    page.locator("#results .open").first.dblclick(delay=100)
    expect(page.locator("dialog code")).to_be_visible()


def test_more_results_survive_back_and_a_failure_and_their_end_is_told(page, large):
    page.goto(f"{large}?text=a+dog")
    for count in range(48, 240, 48):
        expect(captions(page)).to_have_count(count)
        page.click("#pairs-more button")
    page.locator("#results .like").nth(230).click()
    expect(captions(page)).to_have_count(48)
    # A scroll may end after Back, while the earlier list is still on its way.
    page.evaluate("addEventListener('popstate', () => dispatchEvent(new Event('scrollend')))")
    page.go_back()
    expect(page.locator("#results .card").nth(230)).to_be_in_viewport()
    expect(captions(page)).to_have_count(240)
    page.route("**/api/results*", lambda route: route.abort(), times=1)
    page.click("#pairs-more button")
    expect(page.locator("#problem")).to_contain_text("The server does not answer")
    expect(captions(page)).to_have_count(240)
    page.click("#retry")
    expect(captions(page)).to_have_count(288)
    page.goto(f"{large}?shown=960")
    expect(page.locator("#pairs-more")).to_contain_text("only the first 960")


def test_an_open_tab_follows_a_removal_and_another_dataset_on_the_port(page, dataset, tmp_path):
    copy, other = shutil.copytree(dataset, tmp_path / "copy"), tmp_path / "other"
    pairsift.curate(lay(tmp_path / "photos", {"a.jpg": photo("rocket.jpg")}), other)
    with serving("serve", copy) as (address, _):
        page.goto(address)
        card(page, COFFEE).locator(".open").click()
        source = page.locator(".stage img").get_attribute("src").partition("?")[0]
        page.click("dialog .primary")
        expect(page.locator("#status")).to_contain_text("like this image")
        search(page, "coffee")
        expect(card(page, COFFEE)).to_be_visible()
        pairsift.remove(copy, lay(tmp_path, {"takedowns.txt": "coffee.png"}) / "takedowns.txt", yes=True)
        expect(card(page, COFFEE)).to_have_count(0)
        for says in ("#problem", "dialog", None):
            page.go_back()
            expect(page.locator(says or "#status")).to_contain_text(
                "not in the dataset" if says else f"{PAIRS - 1} pairs"
            )
            expect(page.locator(f"img[src^='{source}']")).to_have_count(0)
        first = page.locator("#results img").first
        expect(first).not_to_have_js_property("naturalWidth", 0)
        old = first.evaluate("image => [image.src, image.naturalWidth]")
    with serving("serve", other, port=urlsplit(address).port):
        expect(captions(page)).to_have_text(["photos/a.jpg"])
        expect(first).to_have_js_property("naturalWidth", table(other, "pairs")[0]["width"])
        assert first.evaluate("image => image.naturalWidth") != old[1]
        assert page.request.get(old[0]).status == 404


def test_another_site_can_neither_read_nor_show_anything(page, address, web):
    page.goto(web.serve("/another-site", reply(b"<p>", headers={"Content-Type": "text/html"})))
    assert page.evaluate("url => fetch(url).then(() => 'read', () => 'refused')", f"{address}api/info") == "refused"
    embed = "src => Object.assign(new Image(), {src}).decode().then(() => 'shown', () => 'refused')"
    assert page.evaluate(embed, f"{address}api/images/000000") == "refused"


def test_the_report_is_readable_on_a_phone_in_the_dark(browser, dataset, tmp_path):
    pairsift.select(dataset, tmp_path / "subset", threshold=0.255)
    with tab(browser, PHONE, color_scheme="dark") as page:
        page.goto(Path(pairsift.report(tmp_path / "subset", tmp_path, thumbnails=True)["report"]).as_uri())
        assert fits_its_width(page)
        assert len(page.asked) == 1
        expect(page.locator("body")).to_have_css("background-color", "rgb(21, 22, 26)")
        expect(page.locator("svg text").first).to_have_css("fill", "rgb(236, 236, 240)")
        assert min(label.bounding_box()["height"] for label in page.locator("svg text").all()) >= 12
        headline = page.locator(".figures b").all_text_contents()
        assert page.locator("#thresholds .current td").all_text_contents()[1:3] == headline[1:3]
        scores = [row["similarity"] for row in table(dataset, "pairs")]
        for row in page.locator("#thresholds tr").all()[1:]:
            threshold, count, *_ = row.locator("td").all_text_contents()
            assert int(count) == sum(score >= float(threshold.split()[0]) for score in scores)
        expect(page.locator(".host")).to_contain_text("Connection failed: 1")
        expect(page.locator("img").first).to_have_css("object-fit", "contain")
        assert CAPTIONS[UNSAFE] not in page.locator("figcaption").all_text_contents()
