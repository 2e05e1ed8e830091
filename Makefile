PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOWER := simulations/engines/flower

.PHONY: install demo test drills lint stop

install: $(VENV)/.prepared

demo: install
	$(BIN)/fedfraud simulate

test: install
	$(BIN)/python -m pytest --numprocesses 2

# As root, since each party gets a network namespace.
drills: install
	$(BIN)/python -m pytest -m drill -rA tests/deployment

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `flwr run` leaves a SuperLink running for the next run.
stop:
	@$(BIN)/python -m simulations.engines.flower.superlink

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("fedfraud needs Python 3.11 or later. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev,onnx,text,video]"
	@touch $@

$(VENV)/.prepared: $(VENV)/.installed $(FLOWER)/activation.py shared/switches.py
	$(BIN)/python -m simulations.engines.flower.activation
	@touch $@
