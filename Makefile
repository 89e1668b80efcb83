# Every target sets up what it needs in $(VENV). That takes Python 3.11 or later and a C compiler.
# Pass options to pytest in ARGS, as in `make bench ARGS="-k calls"`.

VENV ?= .venv
PYTHON ?= $(firstword $(wildcard $(VENV)/bin/python) python3)

# `make soak` stops after POINTS crash points or SECONDS, or else at Ctrl-C. SEED replays a failure.
POINTS ?=
SECONDS ?=
SEED ?=

# The Pythons that come from conda-forge, through micromamba. A `t` means a free-threaded build.
NEWEST ?= 3.15
FREE_THREADED ?= 3.14t
WHEELS ?= 3.11 3.12 3.13 3.14 $(NEWEST) $(FREE_THREADED)

TEST_EXTRAS := test lab amqp scrapy

BIN := $(VENV)/bin
ON_PATH := PATH="$(abspath $(BIN)):$$PATH"
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
PYTHON_TAG := $(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
CREATED := $(VENV)/.created-$(PYTHON_TAG)
BUILT := $(VENV)/.built

CORE_SOURCES := $(wildcard csrc/*/*.c)
CYTHON_SOURCES := $(shell find src -name '*.pyx' -o -name '*.px[di]')
ALL_C := $(shell find $(wildcard csrc examples fuzz tests) -name '*.[ch]')

.PHONY: demo build test bench bench-compare bench-processes study soak soak-takeovers fuzz client-suites tool-tests host-suites lint tidy format clean
.PHONY: demo-cluster soak-cluster model wheels test-newest test-free-threaded test-aarch64

demo: $(BUILT)
	$(BIN)/python examples/survive_a_kill.py

demo-cluster: $(BUILT) $(VENV)/.extra-cluster
	$(BIN)/python examples/replicated_queue.py

build: $(BUILT)

test: $(BUILT) $(TEST_EXTRAS:%=$(VENV)/.extra-%)
	$(BIN)/python -m pytest -q -rfEs --numprocesses=auto --dist=worksteal $(ARGS)

test-newest:
	$(MAKE) test VENV=build/venv-$(NEWEST) PYTHON="$$(platforms/python $(NEWEST))"

test-free-threaded:
	platforms/free-threaded $(FREE_THREADED)

test-aarch64: $(BUILT)
	PYTHON=$(BIN)/python platforms/aarch64 $(ARGS)

wheels:
	platforms/wheels $(WHEELS)

bench: $(BUILT) $(VENV)/.extra-bench $(VENV)/.extra-amqp
	$(BIN)/python -m pytest -c bench/pytest.ini bench $(ARGS)

# Runs the benchmarks of spillq alone on this tree and on the commit BASE, in turns.
bench-compare: $(BUILT) $(VENV)/.extra-bench $(VENV)/.extra-amqp
	$(BIN)/python -m bench.compare $(if $(ROUNDS),--rounds $(ROUNDS)) \
		$(or $(BASE),$(error Name a commit, as in BASE=main)) $(ARGS)

# Four processes on one queue, beside SQLite, LMDB and any redis-server on the PATH.
bench-processes: $(BUILT) $(VENV)/.extra-bench
	$(BIN)/python -m bench.processes $(ARGS)

# Runs the study, and rewrites the figures of docs/study.md. ARGS=check measures the disk model's
# error instead, and ARGS=--quick only shows that both work.
study: $(BUILT) $(VENV)/.extra-lab
	rm -rf build/study
	$(BIN)/python -m bench.study $(ARGS)

soak: $(BUILT) $(VENV)/.extra-test
	PYTHONPATH=tests $(BIN)/python -m crash.soak $(if $(POINTS),--points $(POINTS)) \
		$(if $(SECONDS),--seconds $(SECONDS)) $(if $(SEED),--seed $(SEED))

soak-takeovers: $(BUILT) $(VENV)/.extra-test
	PYTHONPATH=tests $(BIN)/python -m shared.broken_build
	PYTHONPATH=tests $(BIN)/python -m shared.soak $(or $(TAKEOVERS),1000) $(SEED)

soak-cluster: $(BUILT) $(VENV)/.extra-test $(VENV)/.extra-amqp
	PYTHONPATH=tests $(BIN)/python -m cluster.soak --faults 0 --confirm-early
	PYTHONPATH=tests $(BIN)/python -m cluster.soak $(if $(FAULTS),--faults $(FAULTS)) \
		$(if $(SEED),--seed $(SEED))

model: $(BUILT) $(VENV)/.extra-test
	SPILLQ_THOROUGH_MODEL=1 $(BIN)/python -m pytest -q tests/cluster/test_model.py

fuzz: $(BUILT) $(VENV)/.extra-test
	$(ON_PATH) fuzz/run $(ARGS)

client-suites: $(BUILT) $(VENV)/.extra-test $(VENV)/.extra-amqp
	$(BIN)/python client_suites/run.py $(ARGS)

tool-tests: $(BUILT) $(VENV)/.extra-test $(VENV)/.extra-amqp
	$(PIP) install --requirement client_suites/tools/requirements.txt
	$(BIN)/python -m pytest -q -c client_suites/tools/pytest.ini client_suites/tools $(ARGS)

host-suites: $(BUILT)
	$(BIN)/python client_suites/run_hosts.py $(ARGS)

lint: $(BUILT) $(VENV)/.extra-lint $(VENV)/.extra-lab
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest spillq._core spillq.amqp._codec
	$(ON_PATH) cython-lint $(CYTHON_SOURCES)
	@echo clang-format
	@$(BIN)/clang-format --dry-run --Werror $(ALL_C)

# Apart from `lint`, because the analyzer is slow, even with a third of its usual budget of paths.
tidy: $(VENV)/.extra-lint
	@echo clang-tidy
	@printf '%s\n' $(CORE_SOURCES) | xargs -P "$$(getconf _NPROCESSORS_ONLN)" -I FILE \
		$(BIN)/clang-tidy --quiet FILE -- -std=c11 -Icsrc -Icsrc/include \
		-Xclang -analyzer-config -Xclang max-nodes=75000 -D_POSIX_C_SOURCE=200809L -D_FILE_OFFSET_BITS=64

format: $(VENV)/.extra-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(ALL_C)

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/spillq/*.so src/spillq/amqp/*.so
	rm -rf .benchmarks .hypothesis .mypy_cache .pytest_cache .ruff_cache bench/.pytest_cache
	find . -name __pycache__ -prune -exec rm -rf {} +

# An environment that was made for another version of Python is replaced.
$(CREATED):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "spillq needs Python 3.11 or later: name one, as in PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/.created-*),--clear) $(VENV)
	@touch $@

$(BUILT): $(CREATED) pyproject.toml setup.py $(CORE_SOURCES) $(wildcard csrc/*/*.h) $(CYTHON_SOURCES)
	$(PIP) install --editable .
	@touch $@

# Installs only the requirements of an extra, since `pip install .[extra]` would compile again.
$(VENV)/.extra-%: $(CREATED) pyproject.toml
	@$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(PIP) install --requirement $@.txt
	@touch $@
