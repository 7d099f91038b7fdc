# `make train` and `make test` set up all that they need, on Debian or Ubuntu.
PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --yes --no-install-recommends

absent = $(if $(shell PATH="$$PATH:/usr/sbin" command -v $(1)),,$(2))

# The programs that the tests run, each with its Debian package.
MISSING := $(call absent,verilator,verilator) $(call absent,iverilog,iverilog) \
    $(call absent,tclsh,tcl) $(call absent,ssh,openssh-client) $(call absent,qemu-x86_64,qemu-user)

# Pytest has a worker on each core, so BLAS's own threads would only spin against each other.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal

# Installing the SSH server would start a service, so host/tests/sshd.py runs it from this folder.
SSHD := .venv/sshd
FETCH := apt-get -qq -o Debug::NoLocking=true -o APT::Sandbox::User=root \
    -o Dir::State::Lists="$(CURDIR)/$(SSHD)/apt/lists" -o Dir::Cache="$(CURDIR)/$(SSHD)/apt"

.PHONY: train test test-slow lint programs lock

train: .venv/installed
	$(BIN)/lightloop train

test: .venv/installed-dev programs
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev programs
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

programs: $(call absent,sshd,$(SSHD)/unpacked)
	$(if $(strip $(MISSING)),$(APT) $(MISSING))

# apt fetches the server with whichever of its libraries this machine lacks, and installs nothing.
$(SSHD)/unpacked:
	rm -rf $(SSHD)
	mkdir -p $(SSHD)/apt/lists/partial $(SSHD)/apt/archives/partial
	$(FETCH) update
	$(FETCH) install --download-only --reinstall --no-install-recommends openssh-server libnss-wrapper
	for package in $(SSHD)/apt/archives/*.deb; do dpkg --extract $$package $(SSHD) || exit; done
	rm -r $(SSHD)/apt
	touch $@

lock:
	uv pip compile pyproject.toml --extra dev --universal --upgrade --quiet \
	    --python-version $(file < .python-version) \
	    --no-annotate --custom-compile-command 'make lock' --output-file requirements.lock

$(BIN)/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) python3-venv; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[dev]'
	$(BIN)/pip install --quiet --no-deps pynq==4.0.0 pynqutils==0.1.3
	touch $@
