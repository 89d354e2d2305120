PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev,onnx]'
	touch $@

demo: install
	$(BIN)/fedscan demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark DATA=folder PEER=folder rewrites the tables of docs/performance.md, which says what they hold.
benchmark: install
	$(BIN)/python -m benchmarks --data $(DATA) --peer $(PEER)
