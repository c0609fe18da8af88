PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
NATIVE := src/columnar_ingest/reader/native
KERNEL := src/columnar_ingest/reader/libkernel.so

# Nothing that is run from here may reach AWS or a telemetry host.
OFFLINE := AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing AWS_ENDPOINT_URL=http://127.0.0.1:9 \
	AWS_EC2_METADATA_DISABLED=true DAGSTER_DISABLE_TELEMETRY=1 RUNTIME__DLTHUB_TELEMETRY=false

# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint lint-c fuzz bench asv-quick chaos pins

setup: $(READY) $(KERNEL)

$(KERNEL): $(wildcard $(NATIVE)/*.[ch]) hatch_build.py | $(READY)
	$(BIN)/python hatch_build.py

$(READY): pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check "$$(grep '^uv==' requirements.txt)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirements requirements.txt --editable .
	@touch $@

demo: setup
	$(BIN)/columnar-ingest demo

# Many tests wait on sockets and servers, so there are more workers than most machines have cores.
test: setup
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadfile

lint: setup lint-c
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each compiler and each vector path has warnings of its own. RISC-V stands for the machines with no such path.
lint-c: setup
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)/*.[ch]
	$(BIN)/clang-tidy --quiet $(NATIVE)/*.c -- -std=c11
	$(BIN)/python hatch_build.py --check native aarch64-linux-gnu riscv64-linux-gnu

fuzz: setup
	$(BIN)/python -m tests.reader.fuzz $(ARGS)

bench: setup
	$(OFFLINE) $(BIN)/python -m benchmarks $(ARGS)

asv-quick: setup
	$(BIN)/asv machine --yes >/dev/null
	$(OFFLINE) BENCH_SCALE=0.02 $(BIN)/asv run --quick --python=same --dry-run --show-stderr

chaos: setup
	$(OFFLINE) $(BIN)/python -m chaos $(ARGS)

pins: setup
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.txt
