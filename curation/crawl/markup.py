"""Pages from the HTTP responses in WARC records."""

import re
from collections.abc import Iterator
from itertools import islice, product

import webencodings
from fastwarc.warc import WarcRecord, WarcRecordType
from selectolax.lexbor import LexborHTMLParser, LexborNode

from pairsift.curation.crawl.pages import ROBOTS_HEADER, DamagedPage, Page, is_robots_tag
from pairsift.curation.crawl.records import MOST_RECORD_BYTES

# A page that loads images lazily has a stand-in in `src`, so these come first.
_LAZY = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-srcset", "data-lazy-srcset")
_CANDIDATE = re.compile(r"[\s,]*(\S*[^\s,])(?:,+|([^,]*))")
_SIZE = re.compile(r"\d+(\.\d+)?")
_CHARSET, _SNIFFED_BYTES = re.compile(r"""<meta[^<>]*?charset=["']?([\w.:-]+)""", re.IGNORECASE), 4096
_MOST_FIGURES, _MOST_SOURCES = 1000, 50


def response_page(url: str, block: bytes) -> Page | None:
    """None for a response that is not a page."""
    if not block.startswith(b"HTTP/"):
        return None
    record = WarcRecord()
    record.init_headers(WarcRecordType.response)
    record.set_bytes_payload(block)
    record.is_http = True
    try:
        record.parse_http(auto_decode="all", quirks_mode=True)
        headers, kind = record.http_headers, (record.http_headers.get("Content-Type") or "html").lower()
        if headers.status_code != 200 or "html" not in kind:
            return None
        body = record.reader.read(MOST_RECORD_BYTES)
    except OSError, ValueError:
        raise DamagedPage from None
    tree = LexborHTMLParser(_decoded(body, kind))
    robots = [*headers.get_multiple(ROBOTS_HEADER), *_robots_tags(tree)]
    base = tree.css_first("base[href]")
    images = [(_source_of(image), _attribute(image, "alt")) for image in tree.css("img")]
    return Page(url, _attribute(base, "href") if base else "", robots, [*images, *_figures(tree)])


def _decoded(body: bytes, content_type: str) -> str:
    """The header outranks the page's own tag. Browsers take some labels, such as ISO-8859-1, for wider encodings."""
    labels = _CHARSET.findall(f"<meta {content_type}>{body[:_SNIFFED_BYTES].decode('latin-1')}")
    return str(webencodings.decode(body, next(filter(None, map(webencodings.lookup, labels)), "utf-8"))[0])


def _attribute(node: LexborNode, name: str) -> str:
    return (node.attributes.get(name) or "").strip()


def _robots_tags(tree: LexborHTMLParser) -> Iterator[str]:
    for tag in tree.css("meta[content]"):
        if is_robots_tag(_attribute(tag, "name"), _attribute(tag, "http-equiv")):
            yield _attribute(tag, "content")


def _source_of(image: LexborNode) -> str:
    """One URL for a picture, however many sizes the page offers."""
    nodes, parent = [image], image.parent
    if parent and parent.tag == "picture":
        nodes += [node for node in islice(parent.iter(), _MOST_SOURCES) if node.tag == "source"]
    attributes = [node.attributes for node in nodes]
    for name, own in product((*_LAZY, "src", "srcset"), attributes):
        if value := (own.get(name) or "").strip():
            url = _largest(value) if name.endswith("srcset") else value
            # Some scripts use those attributes as switches.
            if url[:5].lower() != "data:" and (name not in _LAZY or "/" in url or "." in url):
                return url
    return ""


def _largest(srcset: str) -> str:
    candidates = [(url, _SIZE.search(size)) for url, size in _CANDIDATE.findall(srcset)]
    return max(candidates, key=lambda own: float(own[1][0]) if own[1] else 1, default=("", None))[0]


def _figures(tree: LexborHTMLParser) -> Iterator[tuple[str, str]]:
    """A caption under several pictures describes none of them."""
    tree.strip_tags(["script", "style"])
    for caption in tree.css("figure > figcaption")[:_MOST_FIGURES]:
        assert caption.parent
        icons = {image.mem_id for image in caption.css("img")}
        sources = {_source_of(image) for image in caption.parent.css("img") if image.mem_id not in icons} - {""}
        if len(sources) == 1:
            for block in caption.css("br, p, div, li"):
                block.insert_before(" ")
                block.insert_after(" ")
            yield sources.pop(), caption.text()
