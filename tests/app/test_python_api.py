"""What a Python user sees: signatures, help, errors and `pairsift.open`."""

import ast
import doctest
import inspect
import pydoc
import re
import shutil
import typing
from pathlib import Path

import jedi
import pytest

import pairsift
from pairsift import PairsiftError
from pairsift.cli import COMMANDS
from scripts.write_stubs import STUBS, stubs
from tests.support.commands import run
from tests.support.data import CAT, photo, stored_image, table

ROOT = Path(__file__).parents[2]
FUNCTIONS = {name: value for name in dir(pairsift) if inspect.isfunction(value := getattr(pairsift, name))}
METHODS = {
    "gallery.search": pairsift.Gallery.search,
    "gallery.search_batch": pairsift.Gallery.search_batch,
    "gallery.search_vectors": pairsift.Gallery.search_vectors,
    "gallery.embed": pairsift.Gallery.embed,
    **{f"dataset.{name}": each for name, each in vars(pairsift.Dataset).items() if callable(each) and name[0] != "_"},
}
PUBLIC = {f"pairsift.{name}": value for name, value in FUNCTIONS.items()} | METHODS


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/v1/dataset", tmp_path / "dataset")


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_typed_and_described_and_the_example_fits(name):
    function, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    names = set(inspect.signature(function).parameters) - {"self", "aliases"}
    assert names <= typing.get_type_hints(function).keys()
    assert typing.Any not in typing.get_type_hints(function).values()
    arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
    assert set(", ".join(re.findall(r"^    ([\w, ]+): ", arguments, re.MULTILINE)).split(", ")) == names
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
    assert name in [ast.unparse(call.func) for call in calls]
    for call in calls:
        if called := PUBLIC.get(ast.unparse(call.func)):
            own = [None] * (ast.unparse(call.func) in METHODS)
            inspect.signature(called).bind(*own, *call.args, **{each.arg: each.value for each in call.keywords})


def test_help_and_an_editor_show_the_options():
    assert STUBS.read_text() == stubs(), "run `make stubs`"
    assert "min_side: int = 0" in pydoc.plain(pydoc.render_doc(pairsift.curate))
    assert "depth: int = 32" in pydoc.plain(pydoc.render_doc(pairsift.Gallery))
    for call, parameter in (("curate", "min_side: int=0"), ("Gallery", "depth: int=32")):
        script = jedi.Script(f"import app\napp.{call}(", project=jedi.Project(ROOT))
        assert parameter in script.get_signatures()[0].to_string()


def test_the_defaults_that_a_signature_shows_are_the_real_ones(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.png").write_bytes(photo())
    pairsift.curate(tmp_path / "photos", tmp_path / "out")
    parameters = inspect.signature(pairsift.curate).parameters.values()
    shown = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    again = pairsift.curate(tmp_path / "photos", tmp_path / "out", **shown)
    assert (again.kept, again.processed) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: pairsift.curate("a", "b", treshold=1),
            "curate() has no keyword argument 'treshold'. Did you mean 'thr",
        ),
        (lambda: pairsift.select("a", ouput="b"), "select() has no keyword argument 'ouput'. Did you mean 'output'?"),
        (lambda: pairsift.Gallery("a", colour=1), "Gallery() has no keyword argument 'colour'."),
        (lambda: pairsift.download("a", "b", imagesize=1), "download() has no keyword argument 'imagesize'. Did you"),
        (lambda: pairsift.curate("a", "b", shard_size="many"), "shard_size='many': "),
        (lambda: pairsift.embed("a", "b"), "model is required"),
    ],
)
def test_a_mistake_in_a_keyword_is_reported_as_a_keyword(call, message):
    with pytest.raises(PairsiftError) as raised:
        call()
    assert str(raised.value).startswith(message)
    assert isinstance(raised.value, TypeError) == ("no keyword" in message)


def test_a_dataset_is_scanned_queried_and_read(folder):
    dataset, rows = pairsift.open(folder), table(folder, "pairs")
    assert (len(dataset), dataset.threshold) == (5, 0.28)
    assert sum(dataset.rejects.values()) == dataset.to_table(["reason"], rejects=True).num_rows == 7
    assert dataset.to_table().to_pylist() == rows
    assert dataset.schema == dataset.to_table().schema
    (cat,) = [row for batch in dataset.scan(["key"], ["caption LIKE '%cat%'", "true"]) for row in batch.to_pylist()]
    (row,) = [row for row in rows if row["caption"] == CAT]
    assert dataset.image_bytes(cat["key"]) == stored_image(folder, row)
    assert dataset.image(cat["key"]).size == (row["width"], row["height"])
    assert dataset.sql("SELECT count(*) AS n FROM rejects").to_pylist() == [{"n": 7}]
    with pytest.raises(KeyError):
        dataset.image("99")
    with pytest.raises(PairsiftError, match="There is no column 'captoin'"):
        dataset.scan(["captoin"])


def test_a_dataset_stands_for_its_path_and_follows_a_takedown(folder, tmp_path):
    dataset = pairsift.open(folder)
    first, second = dataset.to_table(["key", "uid"]).to_pylist()[:2]
    image = dataset.image_bytes(second["key"])
    (tmp_path / "list.txt").write_text(first["uid"])
    assert pairsift.remove(dataset, tmp_path / "list.txt", yes=True).applied
    assert len(dataset) == pairsift.eval(dataset)["t2i"]["queries"] == 4
    assert dataset.image_bytes(second["key"]) == image


def test_the_manuals_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert pairsift.check("large").pairs > 0


@pytest.mark.parametrize(
    "command", [*sorted(COMMANDS.keys() - {"verify"}), "verify export", "verify serve", "verify import"]
)
def test_every_command_has_help_with_an_example(capsys, command):
    code, text = run(capsys, *command.split(), "--help")
    assert code == 0
    assert f"Example:\n    pairsift {command} " in text
    assert not re.search(r"<(list|str|int)|[{}]\.\.\.", text)


def test_help_is_grouped_and_the_version_is_shown(capsys):
    headings = re.findall(r"^(\w[\w ]+):$", run(capsys, "curate", "--help")[1], re.MULTILINE)
    assert headings[:5] == ["Arguments", "Options", "Model", "Reading the input", "Filters"]
    assert re.fullmatch(r"pairsift \d+\.\d+\S*\n", run(capsys, "--version")[1])
