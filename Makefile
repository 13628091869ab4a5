PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?= -n 2 --dist worksteal -q
PYTEST = $(BIN)/python -m pytest $(PYTEST_FLAGS)
ON_BOTH_BACKENDS := tests/layers tests/optimizers tests/regularizers tests/methods tests/training \
	tests/units tests/diagnostics tests/own_model tests/own_loop tests/online \
	tests/incremental/test_classifier.py tests/zoo/test_deep_prior.py \
	tests/test_gpu_readiness.py
INSTALLED := .venv/.installed

.PHONY: install demo test test-all lint site

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python recipes/leaderboard.py

test: install
	KERAS_BACKEND=tensorflow $(PYTEST) -m "not slow"
	KERAS_BACKEND=jax $(PYTEST) -n 0 tests/methods/test_hooks.py tests/training/test_state.py -m "not slow"

# All that `make test` leaves out.
test-all: install
	KERAS_BACKEND=tensorflow $(PYTEST) -m slow
	KERAS_BACKEND=jax $(PYTEST) -m "not tensorflow" $(ON_BOTH_BACKENDS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

site: install
	$(BIN)/python scripts/build_site.py
