PYTHON ?= python3
BIN := .venv/bin
PINS := pyproject.toml constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
FLOOR_TESTS := tests/test_without_pytorch.py tests/datasets tests/imaging/test_encodings.py

.PHONY: demo test install-triton test-triton test-deploy install-floors test-floors lint bench proto constraints

demo: .venv/plain.installed
	$(BIN)/dropweights demo

# A process for each core, with one thread each.
test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

install-triton: .triton/installed

test-triton: .venv/dev.installed install-triton
	$(BIN)/pytest tests/triton tests/server/test_triton_link.py

# With CI set, a missing program fails. `.ci/programs` installs them all.
test-deploy: .venv/dev.installed install-triton
	CI=true PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest tests/deploy

install-floors: .floors/installed

# The tests that need no PyTorch, on the oldest version of each dependency that is allowed.
test-floors: install-floors
	.floors/bin/dropweights demo
	.floors/bin/pytest -q $(FLOOR_TESTS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.installed
	$(INSTALL) --no-deps --requirement benchmarks/peers.txt
	$(BIN)/python -m benchmarks $(ONLY)

proto: .venv/dev.installed install-floors
	$(BIN)/python -m tests.generated service

# Pins the newest versions that fit pyproject.toml.
constraints: | $(BIN)/python
	$(BIN)/python -m pip install --dry-run --ignore-installed --quiet --report - '.[dev,bench]' \
		| $(BIN)/python .ci/pins.py > constraints.new
	mv constraints.new constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/plain.installed: $(PINS) | $(BIN)/python
	$(INSTALL) --no-compile --editable .
	touch $@

.venv/%.installed: $(PINS) | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[$*]'
	touch $@

.triton/installed: $(addprefix tests/triton/,install.py constraints.txt stand_in.py) | $(BIN)/python
	$(BIN)/python -m tests.triton.install

.floors/installed: pyproject.toml .ci/floors.py
	$(PYTHON) -m venv --clear .floors
	$(PYTHON) .ci/floors.py > .floors/constraints.txt
	.floors/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint .floors/constraints.txt --editable . grpcio-tools hypothesis pytest
	touch $@
