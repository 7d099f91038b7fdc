"""`lightloop doctor` on a PC. test_overlay.py has it on a board, and test_remote.py over ssh."""

import json
import shutil

import numpy as np
import pytest

from lightloop.board import doctor
from lightloop.cli import main
from lightloop_sim.twin.model import Model


def examine(capsys, *options):
    status = main(["doctor", *options, "--json"])
    report = json.loads(capsys.readouterr().out)
    assert status == (not report["ok"])
    assert all(check["remedy"] for check in report["checks"] if check["status"] != "ok")
    return report["ok"], {check["name"]: check for check in report["checks"]}


@pytest.mark.parametrize("device", ["model", "rtl"])
def test_a_working_device_passes(capsys, device):
    ok, checks = examine(capsys, "--device", device)
    assert ok and checks["self-test"]["found"] == "passed"
    assert checks["numpy"]["found"] == np.__version__
    assert checks["verilator"]["found"] == shutil.which("verilator")


def test_a_missing_tool_fails_only_the_device_that_needs_it(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ok, checks = examine(capsys)
    assert ok and checks["verilator"]["status"] == "note"
    ok, checks = examine(capsys, "--device", "rtl")
    assert not ok and "apt install verilator" in checks["design"]["remedy"]


def test_wrong_arithmetic_fails_the_self_test(capsys, monkeypatch):
    monkeypatch.setattr(Model, "run", lambda self, operations: None)
    assert main(["doctor"]) == 1
    printed = capsys.readouterr()
    assert "failed  self-test" in printed.out and "remedy: do not train" in printed.out
    assert printed.err.count("\n") == 1 and "the MAC array" in printed.err


def test_a_broken_package_is_reported_not_raised(capsys, monkeypatch):
    def broken(*arguments):
        raise ImportError("Numba needs NumPy 2.0 or less")

    monkeypatch.setattr(doctor, "open_device", broken)
    monkeypatch.setattr(doctor, "version", lambda name: "2.7.0")
    ok, checks = examine(capsys)
    assert not ok and checks["design"]["found"] == "ImportError: Numba needs NumPy 2.0 or less"
    assert checks["pynq"]["found"] == "2.7.0, which is untested"


def test_a_bad_address_fails_the_link(capsys):
    ok, checks = examine(capsys, "--device", "ssh://-v")
    assert not ok and checks["link"]["remedy"].startswith("write ssh://USER@HOST")
