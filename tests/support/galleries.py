"""A small dataset of real photos with copies, several captions, rejects and columns of every kind."""

import datetime

import pyarrow as pa

import pairsift
from tests.support.data import CAPTIONS, HOSTILE, encoded, lay, photo, pixels, write_list
from tests.support.web import closed_port_url

LONG = "A tabby cat " + "with green eyes and long white whiskers, " * 9 + "and nothing else."
UNSAFE, UNRATED = "rocket.jpg", "hubble_deep_field.jpg"


def messy_dataset(folder):
    """Five crops of the cat and five of the coffee, each marked by its name, can teach a probe."""
    cup = pixels(photo("coffee.png"))
    files = {name: photo(name) for name in CAPTIONS} | {"same.png": photo(), "page.jpg": b"<!DOCTYPE html>"}
    files["smaller.jpg"] = encoded(pixels(photo()).resize((300, 200)))
    files |= {
        f"cat-{n}.jpg": encoded(pixels(photo()).crop((50 * n, 30 * n, 50 * n + 170, 30 * n + 150))) for n in range(5)
    }
    files |= {f"cup-{n}.jpg": encoded(cup.crop((70 * n, 40 * n, 70 * n + 260, 40 * n + 220))) for n in range(5)}
    captions = CAPTIONS | {"camera.png": HOSTILE}
    rows = [
        *((name, captions.get(name, f"the file {name}")) for name in files),
        ("chelsea.png", LONG),
        ("gone.jpg", "x"),
    ]
    rows = [(*row, number, ("CC0", "it's $(free)", "")[number % 3]) for number, row in enumerate(rows)]
    inputs = [
        write_list(lay(folder, files) / "list.csv", rows, ("path", "caption", "stars", "licence")),
        write_list(folder / "web.csv", [(closed_port_url(), "a host that is down")]),
    ]
    pairsift.curate(
        inputs, dataset := folder / "dataset", threshold=None, shard_size=8, allow_private_hosts=True, retries=0
    )
    rated = [name for name in files if name not in (UNRATED, "page.jpg")]
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(30 * n) for n in range(len(rated))]
    pairsift.join(
        dataset, pa.table({"url": rated, "nsfw": [0.9 if name == UNSAFE else 0.1 for name in rated], "taken": days})
    )
    return dataset
