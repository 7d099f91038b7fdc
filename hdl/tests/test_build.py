"""`lightloop build` to its end, against the programs in stand_ins/."""

import json
import os
import re
import shutil
from functools import cache
from pathlib import Path

import pytest

from lightloop.cli import main
from lightloop.contract.boards import BOARDS
from lightloop.contract.hwh import hwh
from lightloop_hdl.boards import find_target
from lightloop_hdl.flow import steps, synthesis
from testbench.boards.host import shrunk

STAND_INS = Path(__file__).with_name("stand_ins")
FOLDER = Path("a b; [exit 1] $HOME 'x\"")  # it must stay text, in Tcl and in the shell
FLOWS = [*((board, "vivado") for board in BOARDS), ("pynq-z2", "openxc7")]


@cache
def generated(name):
    """Generation is the slow part, so each board does it once, with a small array."""
    target = find_target(shrunk(name))
    files = target.vivado_files()
    target.vivado_files = files.copy
    return target


@pytest.fixture
def report(monkeypatch):
    """Stands in for Yosys, which test_synthesis.py covers."""
    found = {"luts": 1, "ffs": 2, "dsps": 3, "brams": 4.5, "fits": True, "longest_dsp_cascade": 1}

    def synthesise(target, folder):
        (folder / "top.json").write_text("{}")
        return {**found, "capacity": target.capacity._asdict(), "cells": {}}

    monkeypatch.setattr(synthesis, "synthesise", synthesise)
    return found


@pytest.fixture
def build(tmp_path, monkeypatch, capsys, report):
    """Run the command, and return its status and its JSON."""
    assert shutil.which("tclsh"), "Tcl is missing; run: apt install tcl"
    part = tmp_path / "data base" / "zynq7" / "xc7z020clg400-1"
    part.mkdir(parents=True)
    (part / "part.yaml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRJXRAY_DB_DIR", str(part.parent.parent))
    monkeypatch.setenv("PATH", str(STAND_INS), prepend=os.pathsep)
    monkeypatch.setattr(steps, "find_target", lambda board: generated(board.name))

    def run(board="pynq-z2", toolchain="vivado", *more):
        options = ["--board", board, "--toolchain", toolchain, "--out", str(FOLDER), *more]
        status = main(["build", *options, "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


def manifest():
    return json.loads((FOLDER / "manifest.json").read_text())


def commands():
    return (FOLDER / "commands.txt").read_text()


@pytest.mark.parametrize(("board", "toolchain"), FLOWS)
def test_a_build_ends_in_one_named_bitstream_beside_its_description(build, board, toolchain):
    status, result = build(board, toolchain)
    assert (status, result["reached"], result["luts"]) == (0, "bitstream", 1)
    assert result == {**manifest(), "folder": str(FOLDER)}
    (bitstream,) = FOLDER.glob("*.bit")
    assert re.fullmatch(r"lightloop-[0-9a-f]{12}\.bit", bitstream.name)
    assert bitstream.name == result["bitstream"]
    assert bitstream.with_suffix(".hwh").read_text() == hwh(BOARDS[board])
    assert result["parameters"]["core"]["columns"] == BOARDS[board].core.columns
    assert result["versions"][toolchain].endswith("stand-in")
    assert result["part"] in commands()


@pytest.mark.parametrize(
    ("board", "toolchain", "variable", "value", "message"),
    [
        *((board, "vivado", "SETUP_SLACK", "-0.01", "worst setup slack") for board in BOARDS),
        ("red-pitaya", "vivado", "HOLD_SLACK", "-0.2", "worst hold slack is -0.2 ns"),
        ("red-pitaya", "vivado", "UNCONSTRAINED", "1", "clock is not constrained"),
        ("pynq-z2", "vivado", "FAIL_AT", "route_design", "route_design failed; see"),
        ("rfsoc4x2", "vivado", "FAIL_AT", "wait_on_run", "wait_on_run failed; see"),
        ("pynq-z2", "openxc7", "ACHIEVED_MHZ", "99.9", "timing is not met: clk reaches 99.9"),
        ("pynq-z2", "openxc7", "UNCONSTRAINED", "1", "timed no clock"),
        ("pynq-z2", "openxc7", "FAIL_AT", "nextpnr-xilinx", "Unable to place cell; see"),
        ("pynq-z2", "openxc7", "FAIL_AT", "xc7frames2bit", "openxc7 failed: status 1"),
        ("pynq-z2", "openxc7", "FAIL_AT", "silence", "wrote no bitstream"),
    ],
)
def test_a_failed_build_leaves_no_bitstream(
    build, monkeypatch, board, toolchain, variable, value, message
):
    FOLDER.mkdir()
    (FOLDER / "top.bit").write_text("from a run by hand")
    monkeypatch.setenv(variable, value)
    status, result = build(board, toolchain)
    assert status == 1 and message in result["error"]
    assert not list(FOLDER.glob("*.bit"))
    assert (manifest()["reached"], manifest()["bitstream"]) == ("synth", None)


def test_only_a_finished_build_replaces_the_last(build, monkeypatch):
    first = build()[1]["bitstream"]
    assert build()[1]["bitstream"] == first
    (FOLDER / "mine.bit").touch()
    with monkeypatch.context() as failing:
        failing.setenv("FAIL_AT", "nextpnr-xilinx")
        assert build("pynq-z2", "openxc7")[0] == 1
    assert (FOLDER / first).exists()
    second = build("pynq-z2", "openxc7")[1]["bitstream"]
    assert {path.name for path in FOLDER.glob("*.bit")} == {second, "mine.bit"}
    assert not (FOLDER / first).with_suffix(".hwh").exists()


@pytest.mark.parametrize(("toolchain", "advice"), [("vivado", "settings64"), ("openxc7", "fasm2")])
def test_without_a_toolchain_it_stops_and_says_what_to_install(
    build, monkeypatch, toolchain, advice
):
    monkeypatch.setenv("PATH", "")
    status, result = build("pynq-z2", toolchain)
    assert (status, result["reached"]) == (0, "synth") and advice in result["missing"]
    assert build("pynq-z2", toolchain, "--until", "bitstream") == (1, result)
    assert not list(FOLDER.glob("*.bit"))


def test_without_yosys_it_stops_at_the_verilog(build, monkeypatch):
    monkeypatch.setattr(synthesis, "find_spec", lambda name: None)
    status, result = build()
    assert (status, result["reached"], result["fits"]) == (0, "verilog", None)
    assert "pip install '.[build]'" in result["missing"]


def test_it_stops_where_it_is_told(build):
    assert build("pynq-z2", "vivado", "--until", "synth")[1]["reached"] == "synth"
    assert json.loads((FOLDER / "resources.json").read_text())["dsps"] == 3
    assert build("pynq-z2", "vivado", "--until", "verilog")[1]["reached"] == "verilog"
    files = {path.name for path in FOLDER.iterdir()}
    assert files >= {"top.v", "top.xdc", "top.tcl", "top.hwh", "synthesis.ys", "manifest.json"}
    assert not files & {"resources.json", "commands.txt"}


def test_what_cannot_be_placed_is_not_tried(build, report):
    report["longest_dsp_cascade"] = 11
    assert "11 DSPs in a cascade" in build("pynq-z2", "openxc7")[1]["error"]
    report["fits"] = False
    status, result = build()
    assert (status, result["fits"]) == (1, False)
    assert not (FOLDER / "commands.txt").exists()


@pytest.mark.parametrize("board", ["red-pitaya", "rfsoc4x2"])
def test_the_open_tools_are_refused_where_they_cannot_work(build, board):
    status, result = build(board, "openxc7")
    assert status == 1 and "use --toolchain vivado" in result["error"]
    assert not FOLDER.exists()


def test_the_same_board_gives_the_same_sources():
    assert find_target(shrunk("pynq-z2")).vivado_files() == generated("pynq-z2").vivado_files()


@pytest.mark.parametrize(("board", "period"), [("red-pitaya", "8.000"), ("rfsoc4x2", "3.255")])
def test_crossings_are_bounded_both_ways(build, board, period):
    build(board)
    there, back = re.findall(r"set_max_delay -datapath_only -from (\S+) -to (\S+) (.*)", commands())
    assert there == (back[1], back[0], period) and back[0] != back[1]


def test_the_block_design_matches_the_contract(build):
    build("rfsoc4x2")
    for setting in (
        "ADC0_Sampling_Rate 2.4576",
        "DAC0_Sampling_Rate 4.9152",
        "DAC0_Outclk_Freq 307.200",
        "PL0_REF_CTRL__FREQMHZ 250",
        "-offset 0xa0000000 -range 4K",
        "-offset 0xa0040000 -range 256K",
    ):
        assert setting in commands()


#: From red_pitaya.xdc in RedPitaya/RedPitaya-FPGA, and the Pynq-Z2's base.xdc in Xilinx/PYNQ.
MAKERS_PINS = {
    "pynq-z2": {"led": ("R14", "LVCMOS33")},
    "red-pitaya": {
        "adc_clock": ("U18 U19", "DIFF_HSTL_I_18"),
        "adc": ("Y17 W16 Y16 W15 W14 Y14 W13 V12 V13 T14 T15 V15 T16 V16", "LVCMOS18"),
        "adc_stabiliser": ("V18", "LVCMOS18 FAST 8"),
        "dac": ("M19 M20 L19 L20 K19 J19 J20 H20 G19 G20 F19 F20 D20 D19", "LVCMOS33 SLOW 8"),
        "dac_write": ("M17", "LVCMOS33 FAST 8"),
        "dac_select": ("N16", "LVCMOS33 FAST 8"),
        "dac_clock": ("M18", "LVCMOS33 FAST 8"),
        "dac_reset": ("N15", "LVCMOS33 FAST 8"),
        "slow": ("T10", "LVCMOS18 FAST 12"),
        "trigger": ("G18", "LVCMOS33 FAST 8"),
        "led": ("F16", "LVCMOS33 SLOW 4"),
    },
}


@pytest.mark.parametrize(("board", "toolchain"), [f for f in FLOWS if f[0] in MAKERS_PINS])
def test_pins_are_the_makers(build, board, toolchain):
    build(board, toolchain, "--until", "verilog")
    text, found = (FOLDER / "top.xdc").read_text(), {}
    for value, name in re.findall(r'set_property \w+ "?(\w+)"? \[get_ports .(\w+)_0__', text):
        found.setdefault(name, []).append(value)
    assert found == {
        name: [word for pin in pins.split() for word in (pin, *settings.split())]
        for name, (pins, settings) in MAKERS_PINS[board].items()
    }
