PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint stubs bench

demo: .venv/installed
	$(BIN)/pairsift demo
	@echo "To run those, first: source .venv/bin/activate"

# The tests start hundreds of processes, which should find bytecode, and often wait for servers, so three run at once.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q app curation pipelines runners schemas
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 3 --dist loadfile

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
	$(BIN)/python -m benchmarks.curate --data $(DATA)
	$(BIN)/python -m benchmarks.curate --data $(DATA) --pairs 20000 --memory-only
	for model in ViT-B-16-SigLIP2 vit_large_patch14_clip_224.openai; do \
		$(BIN)/python -m benchmarks.feeding --data $(DATA) --model hf-hub:timm/$$model --pairs 300 --kept tenth --parts speed accuracy || exit; done
	for name in download skewed; do $(BIN)/python -m benchmarks.$$name --data $(DATA) || exit; done
	$(BIN)/python -m benchmarks.planning --data $(DATA)
	for vectors in 2500 1000000; do $(BIN)/python -m benchmarks.index --data $(DATA) --vectors $$vectors || exit; done
	$(BIN)/python -m benchmarks.index --data $(DATA) --vectors 300000 --unseen --recalls 0.99 0.95 --only-hnsw
	$(BIN)/python -m benchmarks.commands --data $(DATA) --rows 200000 --shards 10000 --only sql check index search serve
	for rows in 0 100000 1000000; do $(BIN)/python -m benchmarks.commands --data $(DATA) --rows $$rows || exit; done
	for name in extract cluster annotation browsing evaluate ranking duplicates signals scale feeding remote following; do $(BIN)/python -m benchmarks.$$name --data $(DATA) || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Only what a user needs.
.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
