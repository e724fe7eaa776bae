"""The files of a crawl: on this machine, in an object store, on a web server, or in a list of paths."""

import hashlib
import http.client
import os
import shutil
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pairsift.curation.fetch.opt_outs import AGENT
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import expand, is_remote, local_copy, location
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.io.text_lines import format_suffix
from pairsift.curation.sources.sheets import read_lines
from pairsift.schemas.errors import PairsiftError, first_line

COMMON_CRAWL, _CRAWL_FOLDER = "https://data.commoncrawl.org", "crawl-data/"
_RECORDS, _LISTS = (".warc", ".wat"), (".paths", ".txt")
# Common Crawl answers 503 when it is busy.
PAUSES, _TIMEOUT = (1, 2, 4, 8, 16, 32, 64), 60
# That of a WAT file, for one whose size would take a request to learn.
_USUAL_BYTES = 200_000_000


class CrawlFile(NamedTuple):
    address: str
    size: int
    # It names the file in the output, which holds no path of this machine. A local file that changes is a new one.
    id: str

    @classmethod
    def at(cls, address: str) -> CrawlFile:
        size, identity = _USUAL_BYTES, address
        if "://" not in address:
            with reading(path := Path(address)):
                status = path.stat()
            size, identity = status.st_size, f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"
        return cls(address, size, hashlib.sha256(os.fsencode(identity)).hexdigest()[:32])

    @property
    def name(self) -> str:
        return _name_of(self.address)


def find_crawl_files(inputs: Sequence[str], root: str | None) -> list[CrawlFile]:
    addresses: list[str] = []
    for address in (own for given in inputs for own in ([given] if _is_on_the_web(given) else _files_at(given))):
        addresses += _listed_in(address, root) if _suffix_of(address) in _LISTS else [address]
    if not addresses:
        raise PairsiftError("No crawl file was given. Name WAT or WARC files, or a crawl's wat.paths.gz.")
    return list({file.id: file for file in map(CrawlFile.at, addresses)}.values())


@contextmanager
def fetched(address: str) -> Iterator[Path]:
    """The whole file on this machine. So a broken connection is never taken for a damaged record."""
    if not _is_on_the_web(address):
        with local_copy(location(address)) as path:
            yield path
        return
    with scratch_folder() as scratch:
        target = scratch / f"downloaded-{_name_of(address)[-100:]}"
        for pause in (*PAUSES, None):
            if (problem := _download(address, target)) is None:
                break
            if pause is None:
                raise PairsiftError(f"Cannot download {_shown(address)}: {problem}. Run the same command again.")
            time.sleep(pause)
        yield target


def root_of(list_address: str, first_path: str) -> str:
    """Where a list's relative paths start."""
    if "://" in list_address:
        above, found, _ = list_address.rpartition(f"/{_CRAWL_FOLDER}")
        return (
            above
            if found and first_path.startswith(_CRAWL_FOLDER)
            else list_address.partition("?")[0].rpartition("/")[0]
        )
    folders = Path(list_address).parents
    usual = COMMON_CRAWL if first_path.startswith(f"{_CRAWL_FOLDER}CC-") else str(folders[0])
    return next((str(folder) for folder in folders if (folder / first_path).is_file()), usual)


def _is_on_the_web(address: str) -> bool:
    return address.lower().startswith(("https://", "http://"))


def _shown(address: str) -> str:
    """A query may hold a signature."""
    return address.partition("?")[0] if _is_on_the_web(address) else address


def _name_of(address: str) -> str:
    return _shown(address).rpartition("/")[2]


def _suffix_of(address: str) -> str:
    return format_suffix(Path(_name_of(address)))


def _files_at(given: str) -> Iterator[str]:
    for path in expand(given):
        files = [path]
        if path.is_dir():
            files = sorted(own for own in path.rglob("*") if _suffix_of(own.name) in _RECORDS and own.name[0] != ".")
            if not files:
                raise PairsiftError(f"{path} holds no .wat or .warc files. Check the path.")
        yield from (str(own if is_remote(own) else own.absolute()) for own in files)


def _listed_in(address: str, root: str | None) -> list[str]:
    with fetched(address) as path:
        lines = [line.strip().strip('"') for line in read_lines(path)]
    lines = [line.replace("\\", "/") for line in lines if line and not line.startswith("#")]
    for line in lines:
        leaves = "://" in line or line.startswith("/") or ".." in line.split("/")
        if _suffix_of(line) not in _RECORDS or not line.isprintable() or (leaves and "://" in address):
            raise PairsiftError(
                f"{_shown(address)} lists {line[:200]!r}, which is not the path of a WAT or WARC file of its crawl. "
                "Give a crawl's wat.paths.gz or warc.paths.gz."
            )
    start = root if root and _is_on_the_web(root) else str(location(root)) if root else None
    start = (start or root_of(address, next(iter(lines), ""))).rstrip("/")
    return [line if "://" in line or line.startswith("/") else f"{start}/{line}" for line in lines]


def _download(address: str, target: Path) -> str | None:
    """What went wrong, if another try may help."""
    try:
        request = urllib.request.Request(address, headers={"User-Agent": AGENT})
        opener = urllib.request.build_opener()  # the shared one keeps the proxy and authorities that it first saw
        with opener.open(request, timeout=_TIMEOUT) as response, target.open("wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)
            return "the connection broke" if response.length else None
    except urllib.error.HTTPError as error:
        if error.code < 500 and error.code != 429:
            raise PairsiftError(f"Cannot download {_shown(address)}: HTTP {error.code}. Check the address.") from None
        return f"HTTP {error.code}"
    except (ValueError, http.client.InvalidURL) as error:
        raise PairsiftError(f"Cannot download {_shown(address)}: {first_line(error)}. Check the address.") from None
    except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
        if isinstance(cause := getattr(error, "reason", error), ssl.SSLCertVerificationError):
            raise PairsiftError(f"Cannot download {_shown(address)}: {cause.verify_message}.") from None
        return first_line(error)
