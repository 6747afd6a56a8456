# Each target does its own set-up, in .venv and the user's cache folder, with no root.
PYTHON ?= python3
SEEDS ?= 1000
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q

# The tests start hundreds of short-lived interpreters.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo servers test lint system recovery simulation properties evictions histories planted chaos deployments browser artifacts bench reference constraints

demo: .venv/with-local
	@$(BIN)/allot demo

# Downloads them ahead of the first test that needs them.
servers: .venv/with-dev
	$(BIN)/python -c 'from allot.local import jars, tools; jars.classpath(); tools.redis_server()'

test: .venv/with-dev
	$(PYTEST) -n 3 --dist worksteal

lint: .venv/with-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

system: .venv/with-dev
	$(PYTEST) -n 3 --dist worksteal tests/system

# Needs git.
recovery: .venv/with-dev
	$(PYTEST) -n 2 tests/slow/test_recovery.py

simulation: .venv/with-dev
	$(BIN)/python -m tests.simulation.run 0 $(SEEDS)

properties: .venv/with-dev
	$(PYTEST) -n 2 --dist worksteal --hypothesis-profile long tests/scheduler

evictions: .venv/with-dev
	$(BIN)/python -m tests.reference.random_cells 0 100000

histories: .venv/with-dev
	$(BIN)/python -m tests.reference.histories 0 5200
	$(BIN)/python -m tests.reference.histories 100000 8600
	$(BIN)/python -m tests.reference.histories 200000 6700
	$(BIN)/python -m tests.reference.determinism 0 $(SEEDS)
	$(BIN)/python -m tests.reference.determinism 100000 $(SEEDS)

planted: .venv/with-dev
	$(BIN)/python -m tests.reference.planted
	$(PYTEST) -n 2 tests/slow/test_planted_faults.py

chaos: .venv/with-dev
	$(PYTEST) tests/slow/test_chaos.py
	$(PYTEST) -n 3 --dist worksteal tests/slow/test_data_loss.py tests/slow/test_server_faults.py
	$(PYTEST) -n 2 tests/slow/test_run_faults.py tests/slow/test_services.py
	$(PYTEST) tests/slow/test_handovers.py

deployments: .venv/with-dev
	$(PYTEST) tests/slow/test_redis_deployments.py tests/slow/test_kafka_*.py

# Needs Chromium on PATH.
browser: .venv/with-dev .venv/with-browser
	$(PYTEST) tests/slow/page

# Needs npm and git.
artifacts: .venv/with-dev
	$(PYTEST) tests/slow/test_artifacts.py

bench: .venv/with-dev
	@$(BIN)/python -m benchmarks $(ARGS)

reference: .venv/with-dev
	$(BIN)/python -m manual

# Needs uv.
constraints:
	uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

.venv/with-%: pyproject.toml constraints.txt
	@echo "Installing allot-scheduler[$*] into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[$*]'
	@touch $@
