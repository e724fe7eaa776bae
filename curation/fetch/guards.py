"""Which URLs and addresses may be contacted."""

import ipaddress
import socket
from pathlib import Path
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from yarl import URL

from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.reasons import Reason, Rejected

MAX_URL_LENGTH = 16_384
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_SENT_AS_WRITTEN = "%/:=&?~+!$,;'@()*[]|"


def parse_url(text: str, base: URL | None = None) -> URL:
    """An http(s) URL whose escapes are left as written, since signed URLs depend on them."""
    if len(text) > MAX_URL_LENGTH:
        raise Rejected(Reason.BAD_URL, f"longer than {MAX_URL_LENGTH} characters")
    try:
        parts = urlsplit(urljoin(str(base), text) if base else text)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("only http and https URLs are fetched")
        origin = URL(f"{parts.scheme}://{parts.netloc}")
        (origin.raw_host or "").encode("idna")  # the resolver would refuse an empty or overlong label
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return URL(f"{origin}{quote(target, _SENT_AS_WRITTEN, errors='surrogateescape')}", encoded=True)
    except ValueError as error:
        raise Rejected(Reason.BAD_URL, first_line(error)) from None


def is_public(address: str) -> bool:
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:  # a spelling such as 0x7f.1, which the system would accept
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None:
            return ip in _GLOBAL_UNICAST and ip.is_global
        ip = inner
    return ip.is_global and not ip.is_multicast


def require_public(address: str) -> None:
    if not is_public(address):
        raise Rejected(Reason.PRIVATE_ADDRESS, f"{address} is not a public address")


def public_among(addresses: list[str]) -> list[str]:
    """Raises if there is none."""
    if not (public := list(filter(is_public, addresses))):
        require_public(addresses[0])
    return public


def public_socket(target: tuple[Any, ...]) -> socket.socket:
    """Makes aiohttp's sockets, so the guard judges the address that is really connected to."""
    family, kind, protocol, _, address = target
    require_public(address[0])
    return socket.socket(family, kind, protocol)


def read_domains(path: Path | None) -> frozenset[str]:
    """A blocklist: a domain, a URL or a hosts-file entry on each line, and comments after `#`."""
    if path is None:
        return frozenset()
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise PairsiftError(f"Cannot read the blocklist {path} as UTF-8 text ({first_line(error)}).") from None
    domains = set()
    for number, line in enumerate(lines, 1):
        entries = line.partition("#")[0].translate(str.maketrans(",;\"'", "    ")).split()
        if len(entries) > 1 and entries[0] in ("0.0.0.0", "127.0.0.1", "::1"):
            del entries[0]
        for entry in entries:
            if not (domain := domain_of(entry)):
                raise PairsiftError(f"{path}, line {number}: {entry!r} is not a domain. Write one on each line.")
            domains.add(domain)
    return frozenset(domains)


def domain_of(entry: str) -> str | None:
    try:
        host = parse_url(entry if "://" in entry else f"http://{entry.lstrip('*.')}").raw_host or ""
    except Rejected:
        return None
    return None if set(host) & set("|^*\0 ") else host.rstrip(".")


def parent_domains(url: URL) -> list[str]:
    """A URL's host, and each domain above it."""
    labels = (url.raw_host or "").rstrip(".").split(".")
    return [".".join(labels[start:]) for start in range(len(labels))]


def require_unblocked(url: URL, blocked: frozenset[str]) -> None:
    for domain in parent_domains(url):
        if domain in blocked:
            raise Rejected(Reason.BLOCKED_DOMAIN, domain)
