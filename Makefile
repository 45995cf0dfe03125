# Any Python 3 will do: it only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
# For `make wheels`, such as analyst,lm
EXTRAS ?=
# Test processes. Each may start a whole federation, so allow about 6 GiB of memory for one.
JOBS ?= 2
LOCAL_UV := .tools/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile

.PHONY: install demo test test-faults lint wheels constraints

install: $(INSTALLED)

# Outside the checkout, because pyenv would follow .python-version to a Python that may not be installed.
$(LOCAL_UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.tools"
	.tools/bin/python -m pip install --quiet uv

$(INSTALLED): pyproject.toml constraints.txt .python-version | $(filter $(LOCAL_UV),$(UV))
	"$(UV)" venv --quiet --clear --seed .venv
	"$(UV)" pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/fedasr demo

test: $(INSTALLED)
	$(PYTEST)

test-faults: $(INSTALLED)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Emptied first: pip would prefer a newer wheel that an earlier build left there.
wheels: $(INSTALLED)
	rm -rf dist/wheels
	$(BIN)/pip wheel --quiet --constraint constraints.txt --wheel-dir dist/wheels ".$(if $(EXTRAS),[$(EXTRAS)])"

# torch pins its CUDA libraries itself, and they differ between its builds.
constraints: | $(filter $(LOCAL_UV),$(UV))
	"$(UV)" pip compile --quiet --python "$$(cat .python-version)" --upgrade --extra dev --no-annotate --no-header pyproject.toml > constraints.new
	{ echo '# The versions that the tests pass with. `make constraints` moves all to their latest releases.'; \
	  grep -Ev '^(nvidia-|cuda-|triton=)' constraints.new; } > constraints.txt
	rm constraints.new
