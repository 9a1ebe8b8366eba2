# Needs Python 3.11 or later and make. Everything else is installed in .venv.
#   P=graphical  narrows demo, test, test-all, install and build to one package, and names that of a release
#   TAG=snn-v0.1.0 names a release by its tag
#   JOBS=2       is how many test environments run at once
#   M=<script>   names a benchmark, and ARGS="..." passes options to it

PYTHON ?= python3
JOBS ?= 2
P ?= $(if $(filter release,$(MAKECMDGOALS)),$(firstword $(subst -v, ,$(TAG))))
PACKAGES := $(notdir $(patsubst %/pyproject.toml,%,$(wildcard packages/*/pyproject.toml)))
CHOSEN := $(if $(P),$(filter-out shared,$(P)),$(PACKAGES))
ifneq ($(filter-out $(PACKAGES),$(CHOSEN)),)
$(error There is no package "$(P)". The packages are: $(PACKAGES))
endif

export HEPTAD_DATA ?= $(abspath ../shared/data)
BIN := .venv/bin
# Without bytecode, a command that cannot write it would spend two seconds compiling its imports at every start.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
TOX := $(BIN)/tox $(if $(P),run $(addprefix -e ,$(P)),run-parallel --parallel $(JOBS) --parallel-no-spinner)
SCRIPT := $(if $(M),$(wildcard packages/*/benchmarks/$(M).py))
SCRIPT_PACKAGE := $(patsubst %/benchmarks/$(M).py,%,$(SCRIPT))

# The group whose demo stands for each package.
DEMO_graphical := mrf
DEMO_sciml := pde
DEMO_snn := snn
DEMO_neuro-eeg := eeg
DEMO_materials := matris
DEMO_interp-dynamics := dsa
DEMO_robotics := vla

.PHONY: help install demo test test-all lint build release bench tox

help:
	@echo "make demo      set up, and run one quick demo per package; writes build/demo/index.html"
	@echo "make test      set up, and run the tests and checks with tox"
	@echo "make test-all  also every demo, every example in the docs, and every trainer on two processes"
	@echo "make install   install the packages in .venv"
	@echo "make lint      run ruff, mypy and import-linter"
	@echo "make build     build wheels and source archives in dist/"
	@echo "make release P=<package>   build and check one package's release in dist/"
	@echo "make bench M=<script>"
	@echo "P=<package> narrows demo, test, test-all, install and build. Packages: $(PACKAGES)"

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Heptad needs Python 3.11 or later: make PYTHON=<path>")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

install: $(BIN)/uv
	$(INSTALL) --editable shared $(addprefix --editable packages/,$(CHOSEN))

demo: install
	$(BIN)/python scripts/demo.py $(foreach package,$(CHOSEN),$(DEMO_$(package)))

tox: $(BIN)/uv
	$(INSTALL) --group tox

test: tox
	$(TOX)

test-all: tox
	$(TOX) -- -m "slow or not slow"

lint: tox
	$(BIN)/tox run -e lint

build: $(BIN)/uv
	$(foreach folder,shared $(addprefix packages/,$(CHOSEN)),$(BIN)/uv build --quiet --out-dir dist $(folder) &&) ls dist

release: $(BIN)/uv
	$(if $(DEMO_$(P)),,$(error Name one package, as in P=snn or TAG=snn-v0.1.0. The packages are: $(PACKAGES)))
	$(BIN)/python scripts/release.py $(P) $(DEMO_$(P)) $(if $(TAG),--tag "$$TAG") $(ARGS)

bench: $(BIN)/uv
	$(if $(SCRIPT),,$(error Name a benchmark with M=. There are: $(basename $(notdir $(wildcard packages/*/benchmarks/*.py)))))
	$(INSTALL) --editable shared --editable $(SCRIPT_PACKAGE) --group $(SCRIPT_PACKAGE)/pyproject.toml:bench
	$(BIN)/python $(SCRIPT) $(ARGS)
