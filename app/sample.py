"""The demo's input: public-domain and CC0 photos that scikit-image ships, served on loopback."""

import csv
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path

from pairsift.schemas.errors import PairsiftError

PAIRS = (
    ("astronaut.png", "a smiling astronaut in an orange suit beside the American flag"),
    ("chelsea.png", "a close-up of a tabby cat with green eyes"),
    ("coffee.png", "a cup of espresso on a red saucer with a spoon"),
    ("rocket.jpg", "a rocket on its launch pad at dusk"),
    ("camera.png", "a black and white photo of a man with a camera on a tripod"),
    ("hubble_deep_field.jpg", "a Hubble telescope image of distant galaxies"),
    ("chelsea.png", "Best mortgage rates, apply today"),
    ("coffee.png", "a red sports car on a mountain road"),
    ("brick.png", "two puppies asleep in a basket"),
    ("rocket.jpg", "a rocket on its launch pad at dusk"),
    ("lighthouse.jpg", "a lighthouse in a storm"),
    ("README.txt", "a page of text where a photo used to be"),
)


def photo_folder() -> Path:
    return Path(str(distribution("scikit-image").locate_file("skimage/data")))


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def sample_list(folder: Path) -> Iterator[Path]:
    """Write the list, and serve its photos meanwhile. A second demo reuses the first one's list and port."""
    path = folder / "pairs.csv"
    try:
        port = int(path.read_text().partition("127.0.0.1:")[2].partition("/")[0]) if path.exists() else 0
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(_QuietHandler, directory=str(photo_folder())))
        if not port:
            folder.mkdir(parents=True, exist_ok=True)
            with path.open("w", newline="") as file:
                rows = [(f"http://127.0.0.1:{server.server_port}/{name}", caption) for name, caption in PAIRS]
                csv.writer(file).writerows([("url", "caption"), *rows])
    except OSError, ValueError:
        raise PairsiftError(f"Cannot run the demo in {folder}. Name a new folder with -o.") from None
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield path
    finally:
        server.shutdown()
        server.server_close()
