PYTHON ?= python3
BIN := .venv/bin
# The two FAISS builds exclude each other, and the GPU one exists only for Linux on x86-64.
FAISS ?= $(shell [ "$$(uname -sm)" = "Linux x86_64" ] && nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)

.PHONY: demo test lint gpu-check

demo: .venv/installed
	$(BIN)/inkml demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports

# With no .venv it uses the packages that $(PYTHON) has, so it also works on a machine that can install nothing.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) scripts/gpu_check.py $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[$(FAISS)]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,ray]'
	touch $@
