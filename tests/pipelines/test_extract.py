"""`extract`, on WAT and WARC files that are made here."""

import gzip
import json
import random
import re
from collections import Counter
from itertools import count, pairwise

import pyarrow.parquet as pq
import pytest
import trustme
from aiohttp.web import Response, StreamResponse

import pairsift
from pairsift import PairsiftError
from pairsift.cli import main
from pairsift.curation.crawl import crawl_files, gzip_members
from pairsift.curation.crawl.extracting import single_spaced
from tests.support.crawls import members, record, warc_page, wat_page, write_crawl
from tests.support.data import CAT, small_jpeg
from tests.support.kills import call_until
from tests.support.small_tasks import in_small_tasks
from tests.support.web import secure_web

PAGE = "https://a.test/dir/page.html"


def rows(folder):
    return [tuple(row.values()) for path in sorted(folder.glob("*.parquet")) for row in pq.read_table(path).to_pylist()]


def pairs_of(tmp_path, *records, **options):
    pairs_of.summary = pairsift.extract(write_crawl(tmp_path / "a.warc.gz", records), tmp_path / "lists", **options)
    return {row[:2] for row in rows(tmp_path / "lists")}


def numbered(numbers):
    return [wat_page(f"http://host{n // 10}.test/{n}", [(f"/{n}.jpg", f"picture {n}")]) for n in numbers]


def numbers_in(folder):
    return sorted(int(caption.split()[1]) for _, caption, _ in rows(folder))


def test_a_wats_urls_resolve_as_in_a_browser_and_every_image_is_counted(tmp_path):
    wanted = {
        "../up.jpg": "https://a.test/up.jpg",
        "//CDN.test:443/a b.jpg#zoom": "https://cdn.test/a%20b.jpg",
        " sub\\x.jpg\n": "https://a.test/dir/sub/x.jpg",
        "?id=1&amp;size=2&copy=3&not;": "https://a.test/dir/page.html?id=1&size=2&copy=3%C2%AC",
        "HTTP://bücher.test/é.png": "http://xn--bcher-kva.test/%C3%A9.png",
    }
    images = [(written, "Tom &amp;  Jerry&#39;s\n&eacute;") for written in wanted]
    images += [(url, "x") for url in ("data:image/gif;base64,AA", "javascript:a()", "file:///a.jpg", "http://[", "")]
    images += [("/a.jpg", None), ("/a.jpg", " "), images[0]]
    based = wat_page("<http://b.test/x/y>", [("z.jpg", "based")], {"Base": "../images/"})
    found = pairs_of(tmp_path, wat_page(PAGE, images), based)
    assert found == {(url, "Tom & Jerry's é") for url in wanted.values()} | {("http://b.test/images/z.jpg", "based")}
    assert pairs_of.summary.rejects == {"bad_url": 5, "no_caption": 2, "repeat": 1}
    assert {row[2] for row in rows(tmp_path / "lists")} == {PAGE, "http://b.test/x/y"}


def test_a_warc_gives_lazy_images_srcsets_and_figure_captions(tmp_path):
    page = """<base href="/i/"><img src="plain.jpg?a=1&amp;b=2&copy=3" srcset="other.jpg 2x" alt="plain &amp; simple">
        <img src="blank.gif" data-src="lazy.jpg" alt="lazy"><noscript><img src="lazy.jpg" alt="lazy"></noscript>
        <img src="switch.jpg" data-lazy="true" alt="switch"><!-- <img src="no.jpg" alt="comment"> -->
        <img src="data:image/gif;base64,AA" srcset="w_1,h_1/s.jpg 300w,w_9,h_9/l.jpg 1200w, m.jpg 600w" alt="set">
        <picture><source srcset="one.webp, two.webp 2x"><img alt="picture"></picture>
        <figure><a><img src="f.jpg"></a><figcaption>A <b>fox</b>,<br>asleep<style>b{}</style><img src="i.png"></figure>
        <figure><img src="1.jpg"><img src="2.jpg"><figcaption>both</figcaption></figure>
        <script>document.write('<img src="no.jpg" alt="script">')</script>"""
    assert {
        caption: url.removeprefix("https://a.test/i/") for url, caption in pairs_of(tmp_path, warc_page(PAGE, page))
    } == {
        "plain & simple": "plain.jpg?a=1&b=2&copy=3",
        "lazy": "lazy.jpg",
        "switch": "switch.jpg",
        "set": "w_9,h_9/l.jpg",
        "picture": "two.webp",
        "A fox, asleep": "f.jpg",
    }


def test_a_page_is_decoded_as_it_was_served(tmp_path):
    def image(name, text):
        return f'<img src="/{name}" alt="{text}">'

    packed = gzip.compress(image("packed", "é").encode())
    found = pairs_of(
        tmp_path,
        warc_page(PAGE, image("header", "Кот").encode("cp1251"), "Content-Type: text/html; charset=windows-1251"),
        warc_page(PAGE, ("<meta charset=shift_jis>" + image("meta", "猫")).encode("shift_jis")),
        warc_page(PAGE, image("latin", "it’s").encode("cp1252"), 'content-type: TEXT/HTML; charset="ISO-8859-1"'),
        warc_page(
            PAGE,
            b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed),
            "Content-Encoding: gzip\r\nTransfer-Encoding: chunked",
        ),
        warc_page(PAGE, image("missing", "x"), status="404 Not Found"),
        warc_page(PAGE, image("text", "x"), "Content-Type: text/plain"),
        record("response", "dns:a.test", b"20240518\na.test. 60 IN A 127.0.0.1", "text/dns"),
    )
    assert {url.rpartition("/")[2]: text for url, text in found} == {
        "header": "Кот",
        "meta": "猫",
        "latin": "it’s",
        "packed": "é",
    }
    assert pairs_of.summary.damaged_records == 0


def test_pages_that_opt_out_give_nothing(tmp_path):
    image, tag = [("/no.jpg", "no")], '<img src="/no.jpg" alt="no">'
    found = pairs_of(
        tmp_path,
        wat_page(PAGE, image, {"Metas": [{"name": "ROBOTS", "content": "index, NoAI"}]}),
        wat_page(PAGE, image, headers={"x-robots-tag": ["nofollow", "noimageai"]}),
        warc_page(PAGE, f'{tag}<meta name=robots content="noimageai">'),
        warc_page(PAGE, tag, "X-Robots-Tag: nofollow\r\nX-Robots-Tag: pairsift: noai"),
        warc_page(
            PAGE, '<meta name=keywords content=noai><img src="/yes.jpg" alt="yes">', "X-Robots-Tag: otherbot: noai"
        ),
    )
    assert found == {("https://a.test/yes.jpg", "yes")}
    assert pairs_of.summary.rejects == {"opted_out": 4}


def test_caption_filters_apply_and_cannot_change(tmp_path):
    texts = ["cat", "a_long_word", "ein Hund läuft über die Wiese", CAT, "a dog that is running on the grass"]
    page = wat_page(PAGE, [(f"/{n}.jpg", text) for n, text in enumerate(texts)])
    with pytest.raises(PairsiftError, match="--where"):
        pairs_of(tmp_path, page, where="nothing > 1", language="de")
    assert not (tmp_path / "lists").exists()
    where = ["host = 'a.test' AND page_url LIKE '%page.html'", "caption NOT LIKE '%dog%'"]
    assert pairs_of(tmp_path, page, recipe="datacomp-basic", where=where) == {("https://a.test/3.jpg", CAT)}
    assert pairs_of.summary.rejects == dict.fromkeys(("caption_length", "caption_words", "language", "condition"), 1)
    with pytest.raises(PairsiftError, match="--min-words was 3"):
        pairs_of(tmp_path, page)


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :]


def with_length(data, change):
    length = int(data.partition(b"Content-Length: ")[2].split()[0])
    return data.replace(b"Content-Length: %d" % length, b"Content-Length: %d" % (length + change))


DAMAGE = {
    "first line": lambda data: b"XXXX" + data[4:],
    "too long": lambda data: with_length(data, 700),
    "far too long": lambda data: with_length(data, 10**9),
    "too short": lambda data: with_length(data, -20),
    "no length": lambda data: data.replace(b"Content-Length: ", b"Content-Length: x"),
    "cut": lambda data: data[:-60] + b"\r\n",
    "JSON": lambda data: data.replace(b'"Links":[', b'"Links":{'),
    "JSON cut before its images": lambda data: re.sub(rb'"Links":[^\r\n]*', lambda rest: b" " * len(rest[0]), data),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("packing", ["plain", "members", "whole"])
def test_a_damaged_record_costs_that_record(tmp_path, monkeypatch, packing, damage):
    monkeypatch.setattr(gzip_members, "IN_MEMORY_BYTES", 2000)
    for lost in (0, 3, 7):
        records = numbered(range(8))
        records[lost] = DAMAGE[damage](records[lost])
        parts = {"plain": records, "members": members(records), "whole": members([b"".join(records)])}[packing]
        (path := tmp_path / "a.wat.gz").write_bytes(b"".join(parts))
        summary = pairsift.extract(path, tmp_path / str(lost))
        assert numbers_in(tmp_path / str(lost)) == [n for n in range(8) if n != lost]
        assert (summary.records, summary.damaged_records, summary.damaged_files) == (8, 1, ["a.wat.gz"])


def test_damaged_compression_costs_that_record(tmp_path):
    chance = random.Random(0)
    for trial in range(40):
        parts, lost = members(numbered(range(8))), chance.randrange(8)
        position = chance.choice([0, 1, chance.randrange(10, len(parts[lost])), chance.randrange(10, len(parts[lost]))])
        parts[lost] = flipped(parts[lost], position) if trial % 3 else parts[lost][: max(4, position)]
        (path := tmp_path / "a.wat.gz").write_bytes(b"".join(parts))
        summary = pairsift.extract(path, tmp_path / str(trial))
        assert {*range(8)} - {lost} <= {*numbers_in(tmp_path / str(trial))} <= {*range(8)}
        assert summary.damaged_records >= 1
        assert all(url.endswith(f"/{text.split()[1]}.jpg") for url, text, _ in rows(tmp_path / str(trial)))


@pytest.mark.parametrize("content", [b"", b"url,caption\n", gzip.compress(b"<html>Slow down</html>")])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "a.wat.gz").write_bytes(content)
    with pytest.raises(PairsiftError, match=r"a\.wat\.gz has no WARC or WAT record"):
        pairsift.extract(tmp_path / "a.wat.gz", tmp_path / "lists")


@pytest.fixture
def crawl(tmp_path):
    for part in range(4):
        write_crawl(tmp_path / f"crawl/{part}.warc.wat.gz", numbered(range(50 * part, 50 * part + 100)))
    return tmp_path / "crawl"


def test_each_pair_comes_once_and_hosts_are_mixed_in_many_tasks(crawl, tmp_path):
    summary = in_small_tasks(pairsift.extract, crawl, tmp_path / "two", workers=1)
    assert (summary.kept, summary.rejects, summary.lists, summary.files) == (250, {"repeat": 150}, 4, 4)
    assert numbers_in(tmp_path / "two") == list(range(250))
    assert sum(one == other for one, other in pairwise(url.split("/")[2] for url, *_ in rows(tmp_path / "two"))) < 25
    pairsift.extract(f"{crawl}/*.gz", tmp_path / "one")
    assert sorted(rows(tmp_path / "one")) == sorted(rows(tmp_path / "two"))


def test_new_files_add_lists_and_leave_the_earlier_ones(crawl, tmp_path):
    pairsift.extract(crawl / "0.warc.wat.gz", lists := tmp_path / "lists")
    first = (lists / "00000.parquet").read_bytes()
    summary = pairsift.extract(crawl, lists)
    assert (summary.new_files, summary.kept, summary.rejects, summary.lists) == (3, 250, {"repeat": 150}, 2)
    assert (lists / "00000.parquet").read_bytes() == first
    assert numbers_in(lists) == list(range(250))
    assert pairsift.extract(crawl, lists).new_files == 0
    assert str(tmp_path) not in (lists / ".pairsift/extract.json").read_text()
    with pytest.raises(PairsiftError, match="did not write"):
        pairsift.extract(crawl, crawl)


def test_a_run_that_is_killed_at_any_step_loses_and_doubles_nothing(crawl, tmp_path):
    for step in count():
        was_killed = call_until(step, pairsift.extract, crawl, lists := tmp_path / str(step))
        assert pairsift.extract(crawl, lists).rejects == {"repeat": 150}
        assert numbers_in(lists) == list(range(250))
        assert [path.name for path in lists.rglob("*.*") if path.suffix in (".parquet", ".draft")] == ["00000.parquet"]
        if not was_killed:
            break


def test_https_needs_a_certificate_that_is_trusted(crawl, tmp_path, monkeypatch):
    server = secure_web(authority := trustme.CA())
    address = server.serve("/0.warc.wat.gz", (crawl / "0.warc.wat.gz").read_bytes())
    with pytest.raises(PairsiftError, match=r"Cannot download https.*certificate"):
        pairsift.extract(address, tmp_path / "lists")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert pairsift.extract(address, tmp_path / "lists").kept == 100
    server.stop()


def test_a_paths_file_on_a_busy_server_resumes_and_curate_reads_the_lists(web, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(crawl_files, "PAUSES", (0, 0))
    names, asked = [f"crawl-data/CC-TEST/wat/{n}.warc.wat.gz" for n in range(2)], Counter()
    bodies = [
        members([wat_page(web.url("/page"), [(web.serve(f"/{n}.jpg", small_jpeg(n)), CAT)])])[0] for n in range(2)
    ]
    listed = web.serve("/crawl-data/CC-TEST/wat.paths.gz", gzip.compress("\n".join(names).encode()))

    async def busy(request):
        asked["times"] += 1
        if asked["times"] == 4:  # the connection breaks halfway
            await (response := StreamResponse(headers={"Content-Length": str(len(bodies[1]))})).prepare(request)
            await response.write(bodies[1][:100])
            request.transport.close()
            return response
        return Response(status=503) if asked["times"] < 4 else Response(body=bodies[1])

    web.serve(f"/{names[0]}", bodies[0])
    web.serve(f"/{names[1]}", busy)
    with pytest.raises(PairsiftError, match="HTTP 503"):
        pairsift.extract(listed, tmp_path / "lists", workers=1)
    with pytest.raises(SystemExit, match="0"):
        main(["extract", listed, "-o", str(tmp_path / "lists"), "--json"])
    assert json.loads(capsys.readouterr().out).items() >= {"kept": 2, "damaged_records": 0}.items()
    assert len(web.requests(f"/{names[0]}")) == 1
    summary = pairsift.curate(tmp_path / "lists", tmp_path / "pool", threshold=None, allow_private_hosts=True)
    assert (summary.kept, summary.unused) == (2, [])
    assert pairsift.sql(tmp_path / "pool", "SELECT DISTINCT page_url FROM pairs")[0].to_pylist() == [web.url("/page")]


@pytest.mark.parametrize("line", ["/etc/a.warc", "../a.warc", "http://127.0.0.9/a.warc", "crawl-data/a.warc.wet.gz"])
def test_a_servers_paths_file_can_name_only_its_own_crawl(web, tmp_path, line):
    with pytest.raises(PairsiftError, match="not the path of a WAT or WARC file"):
        pairsift.extract(web.serve("/wat.paths.gz", gzip.compress(line.encode())), tmp_path / "lists")


def test_where_the_paths_of_a_list_start(tmp_path):
    path, listed = "crawl-data/CC-MAIN-2024-22/a.warc.wat.gz", "crawl-data/CC-MAIN-2024-22/wat.paths.gz"
    assert crawl_files.root_of(f"s3://commoncrawl/{listed}", path) == "s3://commoncrawl"
    assert crawl_files.root_of(str(tmp_path / listed), path) == crawl_files.COMMON_CRAWL
    write_crawl(tmp_path / path, [])
    assert crawl_files.root_of(str(tmp_path / listed), path) == str(tmp_path)


def test_a_crawl_with_no_pair_is_no_success(tmp_path):
    with pytest.raises(SystemExit, match="No pair was found"):
        main(["extract", str(write_crawl(tmp_path / "a.wat", [wat_page(PAGE)])), "-o", str(tmp_path / "lists")])


def test_every_kind_of_white_space_in_a_caption_becomes_one_space():
    for space in filter(str.isspace, map(chr, range(0x10000))):
        assert single_spaced(f"{space}a{space}b{space}") == single_spaced(f"a{space}{space}b") == "a b"
