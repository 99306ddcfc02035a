PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-thorough test-slow lint docs figures examples bench

demo: .venv/demo
	$(BIN)/python examples/demo.py

test: .venv/test
	$(BIN)/pytest -n 2 --dist worksteal

test-thorough: .venv/test
	$(BIN)/pytest -n 2 --dist worksteal -m thorough

test-slow: .venv/test
	$(BIN)/pytest -m slow

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/docs
	$(BIN)/sphinx-build -W --keep-going -q docs build/docs

figures: .venv/examples
	$(BIN)/python docs/draw_figures.py $(ONLY)

examples: .venv/examples
	for example in $(filter-out examples/common.py,$(wildcard examples/*.py)); do \
		$(BIN)/python $$example --output docs/figures || exit 1; done
	rm docs/figures/*.tif docs/figures/*.nii.gz

bench: .venv/bench
	$(BIN)/python -m benchmarks $(ONLY)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))' || { \
		echo "pymc-potts needs Python 3.12 or newer, but $(PYTHON) is: $$($(PYTHON) --version 2>&1)"; \
		echo "Install a newer one, and run: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

# Each of these files records that one of pyproject.toml's extras is installed.
$(addprefix .venv/,demo test lint docs examples bench): .venv/%: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
