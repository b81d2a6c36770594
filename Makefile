PYTHON ?= python3.11
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.venv/programs/bin
export DVC_NO_ANALYTICS := 1
PYTEST := .venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# A few minutes: the mathematics, the settings, and whole rounds of the main recipes.
QUICK := aggregation algorithms data docs flick_rules partition presets properties recipes rounds \
	settings stopping structure training

.PHONY: bench demo demo-sites test test-quick lint lock install pocket

# DVC refuses a lock file that Git ignores, so Git tracks an empty one and overlooks changes to it.
demo: install
	git update-index --skip-worktree dvc.lock
	.venv/bin/dvc repro

# The demo across real processes on loopback. It needs SeaweedFS, which micromamba can fetch.
demo-sites: install
	@command -v weed >/dev/null || ! command -v micromamba >/dev/null || \
		micromamba create --yes --quiet --prefix .venv/programs --channel conda-forge seaweedfs
	.venv/bin/python -m infra.demo

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) $(QUICK:%=tests/test_%.py)

# DATA holds cifar10/ and pacs/, each with train.parquet and test.parquet. It needs Linux.
OUT ?= speed.json
bench: install
	$(if $(DATA),,$(error Say where the data is: make bench DATA=folder))
	.venv/bin/python -m benchmarks.speed "$(DATA)" "$(OUT)"

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Retrains the demo's models, on Debian. It takes over an hour on two cores.
pocket: install
	.venv/bin/pip install --quiet --constraint requirements.lock --editable '.[pocket]'
	cd pocket && ../.venv/bin/dvc repro

# Takes the newest versions that pyproject.toml allows. Run the tests before you commit it.
lock:
	$(PYTHON) -m venv --clear .venv/lock
	.venv/lock/bin/pip install --quiet '.[dev,pocket]'
	echo '# The versions that are tested, written by `make lock`. Give it to pip as --constraint.' >requirements.lock
	.venv/lock/bin/pip freeze --exclude fedfill >>requirements.lock
	rm -rf .venv/lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. PyTorch makes this take a few minutes."
	.venv/bin/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
