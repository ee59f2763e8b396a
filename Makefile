PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test lint bench airflow lock

demo: install
	$(BIN)/sojourn demo

install: .venv/installed

# Compiled bytecode takes the import of Beam from two seconds to half a second.
.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	$(BIN)/python -m compileall -q src
	touch $@

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/hadolint docker/Dockerfile

bench: airflow
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --group bench
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/everything.py $(ONLY)

# Airflow gets an environment of its own, as it would in production.
airflow: install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-airflow
	$(BIN)/uv pip install --quiet --python .venv-airflow --compile-bytecode 'apache-airflow>=3.2,<4'

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header \
		--group dev pyproject.toml -o requirements.lock
