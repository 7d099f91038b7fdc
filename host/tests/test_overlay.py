"""Loading, through the real PYNQ library. These also run on a board's Python and packages."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynq
import pytest
from pynq.pl_server import global_state

from host.tests.stand_in import StandIn
from lightloop.board import driver, overlay, rfsoc
from lightloop.board.opening import Pynq
from lightloop.cli import main
from lightloop.contract.boards import BOARDS
from lightloop.contract.hwh import INSTANCE, hwh
from lightloop.contract.registers import OFFSETS
from lightloop.device.calibration import Calibration
from lightloop.errors import DeviceError

DAC_TILE, ADC_TILE = 0xA004_4000, 0xA005_4000


class Rfsoc(StandIn):
    """A restart takes a tile as far as `reaches` says, and clears itself if that is the end."""

    def __init__(self, board):
        self.reaches = {DAC_TILE: 15, ADC_TILE: 15}
        super().__init__(board)

    def write(self, address, value):
        super().write(address, value)
        if (tile := address - 4) in self.reaches:
            self.registers[tile + 0xC] = self.reaches[tile]
            self.registers[address] = int(self.reaches[tile] != 15)


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """A board with a build in its usual folder. It has registers and no more, so no self-test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "self_test", lambda device: None)
    monkeypatch.setenv("LIGHTLOOP_LOCKS", str(tmp_path))
    monkeypatch.setattr(global_state, "STATE_DIR", str(tmp_path))
    monkeypatch.setattr(overlay, "_MEMORY_REPORT", tmp_path / "meminfo")
    (tmp_path / "meminfo").write_text("CmaTotal:         131072 kB\nCmaFree:  4 kB\n")

    def plug(board):
        device = (Rfsoc if board.ultrascale else StandIn)(board)
        clock_chips = SimpleNamespace(set_ref_clks=lambda **rates: device.events.append(rates))
        monkeypatch.setitem(sys.modules, "xrfclk", clock_chips)
        device.bitstream = Path("bitstreams", board.name, "lightloop-0.bit")
        device.bitstream.parent.mkdir(parents=True)
        device.bitstream.touch()
        device.bitstream.with_suffix(".hwh").write_text(hwh(board))
        device.open = lambda *name: Pynq(board, Calibration(delay=1), *name)
        return device

    yield plug
    del pynq.Device._devices, pynq.Device._active_device, pynq.Clocks._real_instance


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_pynq_finds_the_core_and_sets_its_clock(plug_in, board):
    device = plug_in(board)
    opened = device.open()
    loaded = opened.overlay
    assert loaded.is_loaded() and opened.capacity == int(0.85 * (128 << 20))
    assert pynq.Clocks.fclk0_mhz == pytest.approx(board.fabric_hz / 1e6, rel=1e-3)
    assert pynq.Clocks.fclk1_mhz == pytest.approx(100, rel=1e-3)
    loaded["dac_rest"] = -2
    assert device.events[-1] == (board.register_base + OFFSETS["dac_rest"], 0xFFFF_FFFE)
    core = getattr(pynq.Overlay(str(device.bitstream.resolve()), download=False), INSTANCE)
    assert core.register_map.dac_rest.value == 0xFFFF_FFFE


def test_a_clock_that_the_divisors_cannot_make_is_rounded_down(plug_in):
    plug_in(replace(BOARDS["pynq-z2"], fabric_hz=88e6)).open()
    assert pynq.Clocks.fclk0_mhz == pytest.approx(1000 / 12)


def test_an_rfsoc_gets_its_clocks_before_the_load_and_its_converters_after(plug_in):
    device = plug_in(BOARDS["rfsoc4x2"])
    device.open()
    assert device.events[0] == {"lmk_freq": 245.76, "lmx_freq": 491.52}
    restarts = [(tile + at, v) for tile in (DAC_TILE, ADC_TILE) for at, v in ((8, 15), (4, 1))]
    assert device.events[device.events.index("load") + 1 :][:4] == restarts


def test_an_rfsoc_that_cannot_start_says_why(plug_in, monkeypatch):
    device = plug_in(BOARDS["rfsoc4x2"])
    device.reaches[ADC_TILE] = 7
    monkeypatch.setattr(rfsoc, "_PATIENCE", 0.01)
    with pytest.raises(DeviceError, match="ADC tile stopped in state 7"):
        device.open()
    monkeypatch.setitem(sys.modules, "xrfclk", None)
    with pytest.raises(DeviceError, match="xrfclk is missing"):
        device.open()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda bit: bit.unlink(), "holds 0 bitstreams"),
        (lambda bit: bit.with_name("other.bit").touch(), "holds 2 bitstreams"),
        (lambda bit: bit.with_suffix(".hwh").unlink(), "needs its .hwh"),
        (lambda bit: bit.with_suffix(".hwh").write_text("<EDKSYS"), "is damaged"),
        (lambda bit: bit.with_suffix(".hwh").write_text(hwh(BOARDS["red-pitaya"])), "'red-pitaya'"),
        (lambda bit: Path("meminfo").write_text("MemTotal: 1 kB"), "no pool"),
        (lambda bit: pynq.Device.devices.clear(), "finds no board"),
    ],
)
def test_nothing_is_loaded_unless_all_is_in_place(plug_in, spoil, message):
    device = plug_in(BOARDS["pynq-z2"])
    spoil(device.bitstream)
    with pytest.raises(DeviceError, match=message):
        device.open()
    assert not device.events


def test_a_bitstream_can_be_named(plug_in):
    device = plug_in(BOARDS["pynq-z2"])
    device.bitstream.with_name("other.bit").touch()
    device.open(str(device.bitstream))
    assert overlay.last_loaded().bitfile_name == str(device.bitstream.resolve())


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_load_is_kept_from_one_opening_to_the_next(plug_in, board):
    device = plug_in(board)
    first = device.open()
    first.close()
    for _ in range(2):
        device.events.clear()
        again = device.open()
        again.close()
        assert again.load_id == first.load_id != ""
        # No load, no clock chip, no tile: nothing but the core's own registers.
        assert {address >> 12 for address, _ in device.events} == {board.register_base >> 12}


def load_another(device):
    other = Path("other.bit")
    other.write_text("another design")
    other.with_suffix(".hwh").write_text(device.bitstream.with_suffix(".hwh").read_text())
    pynq.Overlay(str(other.resolve()))


@pytest.mark.parametrize(
    ("disturb", "may_be_read"),
    [
        (load_another, False),
        (lambda device: load_another(device) or Path("other.bit").unlink(), False),
        (lambda device: device.bitstream.write_text("built again"), False),
        (lambda device: Path("lightloop-load").unlink(), False),  # a reboot
        (lambda device: global_state.clear_global_state(), False),
        (lambda device: pynq.Overlay(str(device.bitstream.resolve())), True),
        (lambda device: device.registers.update({0x4000_0000: 0}), True),
    ],
)
def test_a_disturbed_load_is_made_again_under_a_new_name(plug_in, disturb, may_be_read):
    device = plug_in(BOARDS["pynq-z2"])
    first = device.open()
    first.close()
    disturb(device)
    device.events.clear()
    read = device.read

    def guarded(address):
        assert may_be_read or "load" in device.events or address >> 12 != 0x40000, "would hang"
        return read(address)

    device.read = guarded
    assert device.open().load_id != first.load_id
    assert device.events.count("load") == 1


def test_a_failed_opening_frees_the_board_and_is_not_kept(plug_in, monkeypatch):
    device = plug_in(BOARDS["rfsoc4x2"])
    device.open().close()
    device.bitstream.write_text("built again")
    device.reaches[ADC_TILE] = 7
    monkeypatch.setattr(rfsoc, "_PATIENCE", 0.01)
    with pytest.raises(DeviceError, match="ADC tile"):
        device.open()
    device.reaches[ADC_TILE] = 15
    device.open()
    assert device.events.count("load") == 3


def test_a_second_user_is_refused_before_anything_is_touched(plug_in, monkeypatch):
    device = plug_in(BOARDS["rfsoc4x2"])
    monkeypatch.setenv("SUDO_USER", "alice")
    first = device.open()
    device.events.clear()
    with pytest.raises(DeviceError, match=rf"in use by alice@.* \(process {os.getpid()}\)"):
        device.open()
    assert not device.events
    assert Path("lightloop-fabric.lock").stat().st_mode & 0o777 == 0o666
    first.close()
    device.open()


def test_a_killed_holder_leaves_the_board_free(plug_in):
    device = plug_in(BOARDS["pynq-z2"])
    hold = "from lightloop.board.lock import *; f = take_lock('fabric', 'bob'); print(); input()"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-u", "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(DeviceError, match="in use by bob"):
            device.open()
        holder.kill()
    assert device.open().load_id


def test_a_lock_that_is_a_link_is_not_written_through(plug_in):
    device = plug_in(BOARDS["pynq-z2"])
    Path("precious").write_text("data")
    Path("lightloop-fabric.lock").symlink_to("precious")
    with pytest.raises(DeviceError, match=r"cannot open .*fabric\.lock"):
        device.open()
    assert Path("precious").read_text() == "data"


def test_doctor_on_a_board(plug_in, monkeypatch, capsys):
    def doctor():
        status = main(["doctor", "--device", "pynq", "--json"])
        return status, {c["name"]: c for c in json.loads(capsys.readouterr().out)["checks"]}

    device = plug_in(BOARDS["pynq-z2"])
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setenv("XILINX_XRT", "/usr")
    status, checks = doctor()
    assert status == 0 and "nothing" in checks["loaded before"]["found"]
    assert checks["contiguous memory"]["found"] == "0 of 128 MiB free"
    assert "notebooks" in checks["contiguous memory"]["remedy"]
    assert "8 x 24" in checks["design"]["found"]

    def miscompiled(device):
        raise DeviceError("the self-test found 3 values wrong; build it again")

    monkeypatch.setattr(driver, "self_test", miscompiled)
    status, checks = doctor()
    assert status == 1 and checks["loaded before"]["found"].endswith(device.bitstream.name)
    assert checks["design"]["remedy"] == "build it again"
    assert checks["self-test"]["found"] == "not passed"
