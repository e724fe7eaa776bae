"""The stored format and the options are closed sets, so the manual must name every member."""

from pathlib import Path

from pairsift.schemas import columns, crawl, dataset_options, evaluation, gallery_options, options, tables, verification
from pairsift.schemas.base import Options, flag
from pairsift.schemas.inputs import Unused
from pairsift.schemas.manifest import Step
from pairsift.schemas.reasons import Reason

DOCS = Path(__file__).parents[2] / "docs"


def test_every_reason_and_column_is_documented():
    text = (DOCS / "format.md").read_text()
    schemas = (tables.PLAN, tables.ROW, tables.PAIR_RESULTS, tables.REJECT_RESULTS)
    assert [
        name for name in (*Reason, *(name for schema in schemas for name in schema.names)) if f"`{name}`" not in text
    ] == []


def test_every_field_of_a_step_and_of_a_column_record_is_documented():
    text = (DOCS / "format.md").read_text()
    assert [name for name in (*Step.model_fields, *columns.ColumnRecord.model_fields) if f"`{name}`" not in text] == []


def test_every_kind_of_unused_file_is_documented():
    assert [kind for kind in Unused if f"`{kind}`" not in (DOCS / "inputs.md").read_text()] == []


def test_every_option_is_documented():
    modules = (options, gallery_options, dataset_options, columns, crawl, evaluation, verification)
    models = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    names = [name for model in models if issubclass(model, Options) for name in model.model_fields]
    text = "".join(page.read_text() for page in DOCS.glob("*.md"))
    assert [name for name in names if flag(name) not in text] == []
