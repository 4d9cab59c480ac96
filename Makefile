PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install train test test-slow test-versions lint

install: .venv/installed

train: .venv/installed
	$(BIN)/python train.py optim=adam model=bidirectional

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

test-versions: .venv/installed-dev
	scripts/test_versions.sh

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# On Python 3.11, Visdom builds only against an older setuptools.
.venv/installed-dev: .venv/installed
	$(INSTALL) 'setuptools<81' wheel
	$(INSTALL) --no-build-isolation visdom
	$(INSTALL) --editable '.[dev,basecall,export,g2p,lm,mlflow,parquet,pretrained,s3,serve,sweeps,text,wandb]'
	touch $@
