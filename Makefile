PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?= -n 2 --dist worksteal -q
INSTALLED := .venv/.installed

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python recipes/class_incremental.py

test: install
	KERAS_BACKEND=tensorflow $(BIN)/python -m pytest $(PYTEST_FLAGS)
	KERAS_BACKEND=jax $(BIN)/python -m pytest $(PYTEST_FLAGS) tests/layers tests/regularizers tests/methods tests/training tests/units tests/diagnostics \
		tests/incremental/test_classifier.py tests/zoo/test_deep_prior.py tests/own_model

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
