# Every target sets up .venv first, if it is missing or out of date.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := $(patsubst %/pyproject.toml,%,$(wildcard packages/*/pyproject.toml))
SYSTEMS := shine benji brain2text
DEMO ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install demo docs test test-slow lint format gpu-check bench wheels

install: .venv/installed

# Editable siblings must be required by version, not by folder; hence NEUROLINGUA_PIN.
.venv/installed: pyproject.toml constraints.txt $(PACKAGES:=/pyproject.toml)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	NEUROLINGUA_PIN=1 $(BIN)/python -m pip install --quiet -c constraints.txt --group dev \
		$(addprefix -e ,$(PACKAGES))
	touch $@

demo: install
	for system in $(SYSTEMS); do $(BIN)/$$system demo --out $(DEMO)/$$system || exit; done

# The tests' models are too small for threads to help, so two processes take a core each.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# Every grid's small form, every launcher with every package, and real kills.
test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

docs: install
	rm -rf site
	$(BIN)/python docs/build.py site

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Needs a CUDA device, and neither data nor network. Set BIN and -o install to use another Python.
gpu-check: install
	$(BIN)/python -c "import torch; print(torch.cuda.get_device_name())"
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 12 tests/gpu
	$(BIN)/python -m experiments.benchmarks --only step
	$(BIN)/python -m experiments.benchmarks --only typing_step

bench: install
	$(BIN)/python -m experiments.benchmarks

wheels: install
	NEUROLINGUA_PIN=1 $(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist \
		$(addprefix ./,$(PACKAGES))
