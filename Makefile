# `make train` and `make test` set up all that they need, on Debian or Ubuntu.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --yes --no-install-recommends

# The programs that the tests run, each with its Debian package.
PROGRAMS := verilator:verilator iverilog:iverilog tclsh:tcl ssh:openssh-client sshd:openssh-server \
    qemu-x86_64:qemu-user
missing = $(foreach pair,$(PROGRAMS),$(if \
    $(shell PATH="$$PATH:/usr/sbin" command -v $(word 1,$(subst :, ,$(pair)))),,$(word 2,$(subst :, ,$(pair)))))

# The tests start their own sshd on loopback, so one that was installed for them must not listen.
STOP_SSHD := [ ! -d /run/systemd/system ] || $(SUDO) systemctl disable --now ssh.socket ssh.service

.PHONY: train test test-slow lint programs lock

train: .venv/installed
	$(BIN)/lightloop train

test: .venv/installed-dev programs
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not slow"

test-slow: .venv/installed-dev programs
	$(BIN)/pytest --numprocesses auto --dist worksteal -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

programs:
	$(if $(strip $(missing)),$(APT) $(missing))
	$(if $(filter openssh-server,$(missing)),$(STOP_SSHD))

lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.10 --quiet \
	    --no-annotate --custom-compile-command 'make lock' --output-file requirements.lock

$(BIN)/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) python3-venv; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@
