# A distribution's Python is built with optimisations that pyenv's lacks, and the tests are bound by the processor.
PYTHON ?= $(shell /usr/bin/python3 -c 'import sys, ensurepip; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null || echo python3)
BIN := .venv/bin
# For someone who may not use sudo, or who sets SUDO to nothing, the demo is simulated and the tests leave out the lab.
SUDO ?= $(shell [ "$$(id -u)" != 0 ] && command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [ -t 0 ] && id -Gn | grep -qwE 'sudo|wheel|admin'; }; } && echo sudo)
KEPT := CI,PYTHONHASHSEED,CAPACITY_CIRCUIT_LAB_CACHE,CAPACITY_CIRCUIT_LAB_SLURM,CAPACITY_CIRCUIT_LAB_TOOLKIT,CAPACITY_CIRCUIT_LAB_NO_SKIPS
ROOT := $(if $(SUDO),$(SUDO) --preserve-env=$(KEPT) env PATH="$$PATH" PYTHONDONTWRITEBYTECODE=1)
QUICK := not (slurm or htcondor or cloud or terraform or install or browser or slow)
# Most of a test on real daemons is waiting, so there are far more workers than processors. The Toolkit's real scripts
# need several times the processor time of their imitation.
WORKERS ?= $(if $(CAPACITY_CIRCUIT_LAB_TOOLKIT),12,32)
export NO_GCE_CHECK := true
export CHECKPOINT_DISABLE := 1
# The order of a set decides ties, so only with this does a seed of the simulation always run the same way.
export PYTHONHASHSEED := 0
# Containers often set this. Each worker would then compile every test, and each job its workflow engine.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bundle toolkit demo test check quick-tests bench simulate soak lint compiled notice

demo: notice compiled  ## Two clusters meet a stockout: on a real Slurm, or else simulated.
	@$(ROOT) $(BIN)/python -m lab.demo

test: notice compiled  ## Every check, with the quick ones first. With ARGS, one run of pytest gets them.
	@$(MAKE) --no-print-directory $(if $(ARGS),lint,check)
	@$(ROOT) $(BIN)/python -m lab.prepare
	$(ROOT) $(BIN)/pytest -n $(WORKERS) $(or $(ARGS),-m "not ($(QUICK))")

check: compiled  ## What is quick, and needs no daemon.
	@$(MAKE) --no-print-directory --jobs=2 lint quick-tests

quick-tests: .venv/ready
	$(BIN)/pytest -q -n 2 -m "$(QUICK)" $(ARGS)

bundle: .venv/ready  ## One file that installs with no network. ARGS=aarch64 is for Arm.
	$(BIN)/python deploy/bundle.py build/capacity-circuit.tar.gz $(ARGS)

toolkit: bundle  ## The module for a Cluster Toolkit blueprint, with the bundle and the cloud half inside.
	$(BIN)/python deploy/toolkit.py build/capacity-circuit.tar.gz build/toolkit

bench: notice compiled  ## The benchmarks. ARGS names some, or gives --trace PATH.
	@$(ROOT) $(BIN)/python -m lab.prepare
	$(ROOT) $(BIN)/python -m lab.bench $(ARGS)

simulate: .venv/ready  ## 10,000 seeds of the simulation. ARGS may be FIRST COUNT.
	$(BIN)/python -m lab.sim $(ARGS)

soak: notice .venv/ready  ## 30 minutes of flapping capacity on a real Slurm.
	$(ROOT) $(BIN)/python -m lab.soak $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=. $(BIN)/lint-imports

# The lab starts our programs thousands of times, and often may not write their bytecode.
compiled: .venv/ready
	@$(BIN)/python -m compileall -q -j 0 agent shared lab functions

notice:
	@$(if $(ROOT),echo "The lab needs root for its namespaces and its Debian root: sudo will ask for it.",true)

.venv/ready: pyproject.toml requirements.txt requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or newer is needed: set PYTHON." if sys.version_info < (3, 11) else 0)'
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -m venv .venv || { $(ROOT) apt-get update -qq; $(ROOT) apt-get install -y python3-venv && $(PYTHON) -m venv .venv; }
	@$(BIN)/pip install -q -c requirements-dev.txt pip
	@$(BIN)/pip install -r requirements.txt -r requirements-dev.txt | grep --line-buffered -E '^(Collecting|Installing|ERROR)' | cut -c 1-60
	@$(BIN)/pip install -q --no-build-isolation -r requirements-dev.txt -e .
	@touch $@
