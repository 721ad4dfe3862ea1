PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
PRETTIER := .venv/prettier/node_modules/.bin/prettier --log-level warn --print-width 120 'src/planrail/server/console/*.js'
# The tests turn the bytecode cache on, but only once pytest and its plugins have been compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo demo-guard format-console test test-newest test-browser test-cluster servers test-fuzz test-node test-live test-install test-train lint constraints clean

demo: .venv/.core
	@$(BIN)/python examples/release/demo.py

demo-guard: .venv/.core
	@$(BIN)/python examples/guard/demo.py

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal

# The quick tests again, on the newest Python that `requires-python` allows.
NEWEST := 3.14
test-newest: .venv/python$(NEWEST)/bin/python | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $< .venv/newest$(NEWEST)
	$(BIN)/uv pip install --quiet --python .venv/newest$(NEWEST)/bin/python --constraint constraints.txt --editable '.[dev]'
	.venv/newest$(NEWEST)/bin/pytest -q -n 2 --dist worksteal

.venv/python$(NEWEST)/bin/python: | $(BIN)/uv
	@command -v micromamba >/dev/null || { echo "This needs micromamba. With a Python $(NEWEST) of your own: make clean test PYTHON=python$(NEWEST)"; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/python$(NEWEST) --override-channels --channel conda-forge python=$(NEWEST)

# The console, in the Chromium on the PATH or else in Playwright's own. Its accessibility checker and identity provider need Node.js.
test-browser: .venv/.dev .venv/axe .venv/oidc .venv/prettier
	$(PRETTIER) --check
	$(BIN)/pytest -q -n 2 -m browser

format-console: .venv/prettier
	$(PRETTIER) --write

.venv/prettier: | $(BIN)/uv
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $@ prettier@3.10.3

.venv/axe: | $(BIN)/uv
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $@ axe-core@4.14.1

.venv/oidc: | $(BIN)/uv
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $@ oidc-provider@9.16.1

test-fuzz: .venv/.dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/fuzz
	$(BIN)/uv pip install --quiet --python .venv/fuzz/bin/python --group fuzz
	$(BIN)/pytest -q -m fuzz

# Outside the checkout, where the user that runs PostgreSQL can reach them even if you are root.
export PLANRAIL_SERVERS ?= $(or $(TMPDIR),/tmp)/planrail-servers
servers: $(PLANRAIL_SERVERS)/bin/temporal

$(PLANRAIL_SERVERS)/bin/temporal:
	@command -v micromamba >/dev/null || { echo "This needs micromamba, or PLANRAIL_SERVERS set to a folder whose bin has postgres, initdb and temporal."; exit 1; }
	micromamba create --quiet --yes --prefix $(PLANRAIL_SERVERS) --override-channels --channel conda-forge postgresql temporalio-cli

# conda-forge has no PgBouncer. Debian's is unpacked and not installed, which would start a service and need root.
$(PLANRAIL_SERVERS)/bin/pgbouncer: | $(PLANRAIL_SERVERS)/bin/temporal
	sh tests/servers/get_pgbouncer.sh $(PLANRAIL_SERVERS)

# The tests of workers, and those of runs and the service again on PostgreSQL.
test-cluster: .venv/.dev servers $(PLANRAIL_SERVERS)/bin/pgbouncer
	$(BIN)/python tests/servers/cluster.py $(BIN)/pytest -q -n 2 -m "cluster or any_store"

# A few steps of each kind of training. pip comes first, so that its own settings can choose a CPU build of torch.
# One thread, because torch's threads wait for each other, and are many times slower when a core is busy elsewhere.
test-train: .venv/.dev
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(INSTALL) --editable '.[train]'
	OMP_NUM_THREADS=1 HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/pytest -q -m train

# The example on the MCP filesystem server, which npx downloads.
test-node: .venv/.dev
	$(BIN)/pytest -q -m node

# Installs a wheel, and the last commit from its git URL, outside the checkout.
test-install: .venv/.dev
	$(BIN)/pytest -q -m install

# The peers go into an environment of their own, and so never meet the tests.
bench: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/bench
	$(BIN)/uv pip install --quiet --python .venv/bench/bin/python --editable . --group bench
	.venv/bench/bin/python benchmarks/speed/run.py $(BENCH)

# Each provider whose key is set. It costs a few cents.
test-live: .venv/.dev
	$(BIN)/pytest -q -m live -rs

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command "make constraints" pyproject.toml --output-file constraints.txt

clean:
	rm -rf .venv dist .*_cache .hypothesis

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Planrail needs Python 3.11 to 3.14: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.core
