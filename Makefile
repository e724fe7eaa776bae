PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint stubs bench

demo: .venv/installed
	$(BIN)/pairsift demo
	@echo "To run those, first: source .venv/bin/activate"

# The tests start hundreds of processes, which should find bytecode, and often wait for servers, so three run at once.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q app curation pipelines runners schemas
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# mypy and import-linter cannot follow an editable install, so they get links laid out as installed.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/layout && mkdir -p build/layout/pairsift
	cp -Rs $(CURDIR)/app/. $(addprefix $(CURDIR)/,pipelines runners curation schemas) build/layout/pairsift/
	cd build/layout && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache -p pairsift
	cd build/layout && $(CURDIR)/$(BIN)/lint-imports $(CURDIR)/pyproject.toml --no-cache

# Run it after changing an option or a docstring of the API.
stubs: .venv/installed-dev
	$(BIN)/python scripts/write_stubs.py

# See docs/benchmarks.md for DATA. Run nothing else meanwhile.
bench: .venv/installed-dev
	$(BIN)/python -m benchmarks --data $(DATA) --steps $(STEPS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Only what a user needs.
.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
