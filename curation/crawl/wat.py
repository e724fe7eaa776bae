"""Pages from the JSON of WAT records. Only the fields that are named here are decoded."""

import html
import re
from html.entities import html5

import msgspec

from pairsift.curation.crawl.pages import ROBOTS_HEADER, DamagedPage, Page, is_robots_tag

_IMAGE = "IMG@/src"
# In an attribute, a name with no semicolon is not an entity if a letter or = follows, as in `?a=1&copy=2`.
_ENTITY = re.compile(r"&(?:#[xX]?[0-9a-fA-F]{1,16};?|([0-9A-Za-z]+(?:;|(?![=0-9A-Za-z]))))")


class _Link(msgspec.Struct, gc=False):
    path: str = ""
    url: str = ""
    alt: str = ""


class _Meta(msgspec.Struct, gc=False):
    name: str = ""
    http_equiv: str = msgspec.field(default="", name="http-equiv")
    content: str = ""


class _Head(msgspec.Struct, rename="pascal"):
    base: str = ""
    metas: list[_Meta] = []


class _Html(msgspec.Struct, rename="pascal"):
    head: _Head = msgspec.field(default_factory=_Head)
    links: list[_Link] = []


class _Response(msgspec.Struct):
    headers: dict[str, str | list[str]] = msgspec.field(default={}, name="Headers")
    html: _Html = msgspec.field(default_factory=_Html, name="HTML-Metadata")


class _Payload(msgspec.Struct):
    response: _Response = msgspec.field(default_factory=_Response, name="HTTP-Response-Metadata")


class _Target(msgspec.Struct):
    url: str = msgspec.field(default="", name="WARC-Target-URI")


class _Envelope(msgspec.Struct):
    target: _Target = msgspec.field(name="WARC-Header-Metadata")
    payload: _Payload = msgspec.field(name="Payload-Metadata")


class _Record(msgspec.Struct, rename="pascal"):
    envelope: _Envelope


_DECODER = msgspec.json.Decoder(_Record)


def wat_page(block: bytes) -> Page | None:
    """None for a record with no links. Each link has an @ in its path, and one byte is quick to search for."""
    # One that is cut short may have lost its links.
    if not block.startswith(b"{") or (b"@" not in block and block[-16:].rstrip().endswith(b"}")):
        return None
    try:
        envelope = _DECODER.decode(block).envelope
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise DamagedPage from None
    response, head = envelope.payload.response, envelope.payload.response.html.head
    robots = [meta.content for meta in head.metas if is_robots_tag(meta.name, meta.http_equiv)]
    for name, value in response.headers.items():
        if name.lower() == ROBOTS_HEADER:
            robots += [value] if isinstance(value, str) else value
    images = [
        (_unescaped(link.url), _unescaped(link.alt)) if link.alt else ("", "")
        for link in response.html.links
        if link.path == _IMAGE
    ]
    return Page(envelope.target.url.strip("<>"), _unescaped(head.base), robots, images)


def _unescaped(attribute: str) -> str:
    """Common Crawl left entities in its WAT files until 2019."""
    return _ENTITY.sub(_character, attribute) if "&" in attribute else attribute


def _character(entity: re.Match[str]) -> str:
    return html5.get(entity[1], entity[0]) if entity[1] else html.unescape(entity[0])
