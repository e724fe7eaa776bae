"""Which caption an image gets, and that every file is accounted for, in folders, tars and zips alike."""

import json
import os
import tarfile
from collections import Counter
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.curation.sources.discovery import open_sources
from pairsift.curation.sources.payloads import LocalFile, TarMember, ZipMember
from pairsift.schemas.options import InputOptions
from tests.support.data import lay, pack

KINDS = ["folder", "tar", "zip"]
UNCLEAR = "malformed_row"
COMPOSED, DECOMPOSED = normalize("NFC", "café"), normalize("NFD", "café")
COCO = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [{"id": 7, "image_id": 1, "caption": "one"}]}


def read(tmp_path, kind, members, **options):
    """Each row's image content with its caption or reason, and each unused file's kind. Images are not decoded."""
    members = list(members.items() if isinstance(members, dict) else members)
    path = lay(tmp_path / "d", dict(members)) if kind == "folder" else pack(tmp_path / f"d.{kind}", members)
    (source,) = open_sources([path], InputOptions(**options), need_caption=True)
    found = []
    for row in (row for table in source.tables() for row in table.to_pylist()):
        if kind == "folder":
            payload = row["mark"] and row["reason"] != "file_missing" and LocalFile(path, row["url"])
        else:
            payload = row["length"] and (TarMember if kind == "tar" else ZipMember)(path, row["offset"], row["length"])
        found.append((payload.read(1000).decode() if payload else None, row["reason"] or row["caption"]))
    return found, {name.partition("/")[2]: group.kind for group in source.unused for name in group.files}


def images(*names):
    return {name: name for name in names}


CASES = {
    "the same stem": (
        images("1.png", "1.jpg") | {"1.png.txt": "png", "1.jpg.txt": "jpg"},
        {"1.png": "png", "1.jpg": "jpg"},
    ),
    "a shared stem": (
        images("1.png", "1.jpg", "2.jpg") | {"1.txt": "which"},
        {"1.png": UNCLEAR, "1.jpg": UNCLEAR, "2.jpg": None},
    ),
    "dots": (
        images("c.1.jpg", "c.jpg", "c.2.jpg") | {"c.1.txt": "one", "c.txt": "c"},
        {"c.1.jpg": "one", "c.jpg": "c", "c.2.jpg": None},
    ),
    "named fields": (
        images("0.image.jpg", "1.rgb.png") | {"0.caption.txt": "zero", "1.json": '{"text": "one"}'},
        {"0.image.jpg": "zero", "1.rgb.png": "one"},
    ),
    "two fields": (
        images("0.left.jpg", "0.right.jpg") | {"0.txt": "both"},
        {"0.left.jpg": UNCLEAR, "0.right.jpg": UNCLEAR},
    ),
    "spelling": (
        images(f"{COMPOSED}.jpg", "B.JPE") | {f"{DECOMPOSED}.txt": "c", "b.TXT": "b"},
        {f"{COMPOSED}.jpg": "c", "B.JPE": "b"},
    ),
    "takeout": (images("a.jpg") | {"a.jpg.json": '{"title": "a.jpg", "description": "a dog"}'}, {"a.jpg": "a dog"}),
    "a folder of captions": (
        images("images/x/1.jpg", "images/2.jpg") | {"captions/x/1.txt": "one"},
        {"images/x/1.jpg": "one", "images/2.jpg": None},
    ),
    "for which folder": (
        images("a/1.jpg", "b/1.jpg") | {"captions/1.txt": "one"},
        {"a/1.jpg": UNCLEAR, "b/1.jpg": UNCLEAR},
    ),
    "a list": (
        images(f"{DECOMPOSED}.jpg") | {"metadata.jsonl": json.dumps({"file_name": f"{COMPOSED}.jpg", "text": "c"})},
        {f"{DECOMPOSED}.jpg": "c"},
    ),
    "deep lists": (
        images("a/b/1.jpg", "a/c/1.jpg", "1.jpg") | {f"a/{n}/x.csv": f"path,text\n1.jpg,{n}" for n in "bc"},
        {"a/b/1.jpg": "b", "a/c/1.jpg": "c", "1.jpg": None},
    ),
    "kohya": (images("1.png") | {"meta_cap.json": '{"1": {"caption": "one"}}'}, {"1.png": "one"}),
    "flickr8k": (images("Images/1.jpg") | {"captions.txt": "image,caption\n1.jpg,one"}, {"Images/1.jpg": "one"}),
    "coco": (images("val2017/1.jpg") | {"annotations/captions.json": json.dumps(COCO)}, {"val2017/1.jpg": "one"}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_one_rule_pairs_images_with_captions(tmp_path, kind, case):
    members, expected = CASES[case]
    found, unused = read(tmp_path, kind, members)
    assert Counter(found) == Counter(expected.items())
    assert not unused


@pytest.mark.parametrize("kind", KINDS)
def test_every_other_file_is_named(tmp_path, kind):
    others = {
        "listed/2.jpg": "unlisted_image",
        "1.txt": "caption_file",
        "4.svg": "unread_image",
        "package.json": "list",
        "x/other.csv": "list",
        "backup.zip": "archive",
        "3": "other",
        ".DS_Store": "system",
    }
    members = images("1.jpg", "listed/1.jpg", *others, "@eaDir/1.jpg/thumb.jpg", "$RECYCLE.BIN/2.jpg")
    found, unused = read(tmp_path, kind, members | {"1.caption": "one", "listed/a.csv": "path,text\n1.jpg,listed"})
    assert sorted(found) == [("1.jpg", "one"), ("listed/1.jpg", "listed")]
    assert {name: own for name, own in unused.items() if name[0] not in "@$"} == others
    assert [own for name, own in unused.items() if name[0] in "@$"] == ["system"] * 2


def test_repeated_names_in_a_tar(tmp_path):
    joined = [("a.jpg", "first"), ("a.txt", "one"), ("a.txt", "two"), ("a.jpg", "second")]
    assert read(tmp_path, "tar", joined)[0] == [("first", "one"), ("second", "two")]
    (source,) = open_sources([tmp_path / "d.tar"], InputOptions(), True)
    assert next(source.tables())["url"].to_pylist() == ["d.tar/a", "d.tar/a#2"]
    assert read(tmp_path, "tar", [*joined[:2], joined[3]])[0] == [("first", UNCLEAR), ("second", UNCLEAR)]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_name_that_is_not_utf8_costs_only_its_row(tmp_path, kind):
    name = os.fsdecode(b"caf\xe9")
    found = read(tmp_path, kind, {f"{name}.jpg": "odd", f"{name}.txt": "odd", "2.jpg": "2", "2.txt": "two"})[0]
    assert sorted(outcome for _, outcome in found) == [UNCLEAR, "two"]


def test_a_tars_links_are_its_files(tmp_path):
    folder = lay(tmp_path / "d", {"a.jpg": "image", "b.txt": "b"})
    (folder / "b.jpg").hardlink_to(folder / "a.jpg")
    (folder / "c.jpg").symlink_to("/etc/passwd")
    with tarfile.open(tmp_path / "d.tar", "w") as archive:
        archive.add(folder, ".")
    (source,) = open_sources([tmp_path / "d.tar"], InputOptions(), True)
    (first, second) = next(source.tables()).to_pylist()
    assert (second["caption"], second["offset"]) == ("b", first["offset"])
    assert [(group.kind, group.files) for group in source.unused] == [("link", ["d.tar/c.jpg"])]


stems = st.sampled_from(["a", "A", "a.1", "a.2", "a.left", "a.jpg", "b c", COMPOSED, DECOMPOSED, ".a"])
folders = st.sampled_from(["", "", "x/", "images/", "@eaDir/"])
styles = st.sampled_from([None, "{name}.txt", "{stem}.txt", "{stem}.caption", "{stem}.json", "list"])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(folders, stems, st.sampled_from([".jpg", ".PNG"]), styles), max_size=7),
    st.sampled_from(KINDS),
    st.randoms(),
)
def test_every_image_ends_in_one_place_with_its_own_caption_or_none(tmp_path_factory, photos, kind, random):
    members, listed = {"plain.jpg": "plain.jpg"}, []
    # A sidecar whose name is exactly that of another image is that image's, for all that anyone can tell.
    names = {folder + stem + suffix for folder, stem, suffix, _ in photos}
    for folder, stem, suffix, style in photos:
        name = folder + stem + suffix
        members[name] = name
        sidecar = (style or "").format(name=name, stem=folder + stem)
        if style == "list":
            listed += [f"{stem}{suffix},{name}"] * (folder == "x/")
        elif style and sidecar not in members and sidecar.rpartition(".")[0] not in names - {name}:
            members[sidecar] = json.dumps({"caption": name}) if "json" in style else name
    members |= {"x/list.csv": "\n".join(["path,caption", *dict.fromkeys(listed)])} if listed else {}
    found, unused = read(tmp_path_factory.mktemp("case"), kind, random.sample(list(members.items()), len(members)))
    rows = Counter(image for image, _ in found)
    for name in {*names, "plain.jpg"}:
        assert rows[name] + any(name == own or (own.endswith("/") and name.startswith(own)) for own in unused) == 1
    assert [(image, outcome) for image, outcome in found if image and outcome not in (image, None, UNCLEAR)] == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_sidecar_past_the_limit_is_not_cut_short(tmp_path, kind):
    members = images("1.jpg", "2.jpg") | {"1.txt": "a" * 1_000_001, "2.txt": "a" * 1_000_000}
    assert read(tmp_path, kind, members)[0] == [("1.jpg", "malformed_row"), ("2.jpg", "a" * 1_000_000)]
