"""Whatever goes wrong, the result is right or the error is named, and the bench is left safe."""

import time
from dataclasses import replace

import numpy as np
import pytest

from lightloop.board import driver
from lightloop.board.overlay import Overlay
from lightloop.board.program import assemble
from lightloop.contract.boards import BOARDS
from lightloop.contract.commands import Opcode, pack
from lightloop.contract.registers import OFFSETS, Fault
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Buffer
from lightloop.device.operations import Loop, Multiply, Stream
from lightloop.errors import DeviceError, InputError
from lightloop_sim.rtl.build import build
from lightloop_sim.rtl.device import Rtl
from lightloop_sim.twin.model import Model

BOARD = BOARDS["pynq-z2"]
BENCH = Calibration(delay=101, rest_drive=0.25, drive_limit=0.9)
REST = [32]
LOOP = Loop("optical", 101, 0.9, 8, 8, settle=4)
ROWS, NODES = 400, 100  # two sequences, each five times as long as the FIFOs
seeds = pytest.mark.parametrize("seed", range(3))


class Job:
    """Mask, stream and read out, while the matrix engine also adds to an earlier result."""

    def __init__(self, device, loop=LOOP):
        self.device = device
        shapes = {"x": (ROWS, 40), "mask": (40, NODES), "u": (ROWS, NODES), "s": (ROWS, NODES)}
        buffers = {name: Buffer(shape, 8) for name, shape in shapes.items()}
        buffers |= {"total": Buffer((ROWS, NODES), 32), "scores": Buffer((ROWS, 40), 32)}
        x, mask, u, s, total, scores = device.allocate(buffers).values()
        self.inputs, self.outputs = (x, mask), (s, total, scores)
        self.operations = [
            Multiply(x, mask, u, shift=10, bits=8, wrap=True),
            Stream(u.reshape(2, -1), s.reshape(2, -1), loop, 1.5, key=7),
            Multiply(x, mask, total, accumulate=True),
            Multiply(s, mask.T, scores),
        ]

    def fill(self):
        random = np.random.default_rng(0)
        for array in (*self.inputs, *self.outputs):
            self.device.write(array, random.integers(-128, 128, array.shape))

    def run(self):
        self.fill()
        self.device.run(self.operations)
        return [array.copy() for array in self.device.read(*self.outputs)]


@pytest.fixture
def job():
    """A job on `rtl`. After the test, the bench must be safe and the next run right."""
    job = Job(Rtl(BOARD, BENCH))
    job.device.zynq.fabric.poll_clocks = 200
    yield job
    device = job.device
    fabric, window = device.zynq.fabric, device.window
    assert fabric.dac == REST
    assert fabric.ddr["violations"] == 0
    assert fabric.ddr["lowest_written"] >= window.physical_address
    assert fabric.ddr["highest_written"] < window.physical_address + len(window.bytes)
    assert -115 <= fabric.converters["lowest_code"] <= fabric.converters["highest_code"] <= 115
    assert_right(job.run())


def assert_right(results):
    for found, expected in zip(results, Job(Model(BOARD, BENCH)).run(), strict=True):
        np.testing.assert_array_equal(found, expected)


def in_mid_sequence(monkeypatch, device, action, seed=0, times=1):
    """Call `action` from the driver's wait, some way into each of the next sequences."""
    fabric, delay = device.zynq.fabric, np.random.default_rng(seed).integers(100, 9000)
    seen, due, left = int(fabric.converters["triggers"][0]), None, times

    def sleep(seconds):
        nonlocal seen, due, left
        if fabric.converters["triggers"] > seen:
            seen, due = int(fabric.converters["triggers"][0]), fabric.clock + delay
        if left and due and fabric.clock >= due:
            due, left = None, left - 1
            action()

    monkeypatch.setattr(driver.time, "sleep", sleep)


def stall(fabric, clocks):
    fabric.ddr["stall_from"], fabric.ddr["stall_to"] = fabric.clock, fabric.clock + clocks


@seeds
def test_a_sequence_that_memory_starved_is_repeated(job, monkeypatch, seed):
    fabric = job.device.zynq.fabric
    in_mid_sequence(monkeypatch, job.device, lambda: stall(fabric, 6000), seed)
    assert_right(job.run())
    assert job.device.usage["retries"] == 1


def test_a_short_stall_is_absorbed(job, monkeypatch):
    in_mid_sequence(monkeypatch, job.device, lambda: stall(job.device.zynq.fabric, 1500))
    assert_right(job.run())
    assert job.device.usage["retries"] == 0


def test_repeats_are_bounded(job, monkeypatch):
    in_mid_sequence(monkeypatch, job.device, lambda: stall(job.device.zynq.fabric, 6000), times=4)
    with pytest.raises(DeviceError, match=r"(under|over)run.*4 times in a row"):
        job.run()


def test_captures_that_memory_cannot_take_are_an_overrun(monkeypatch):
    """Wide states fill the capture FIFO before the drive's runs dry."""
    results = []
    for device in (Model(BOARD, BENCH), Rtl(BOARD, BENCH)):
        drive, out = device.allocate(
            {"u": Buffer((1, 20_000), 8), "s": Buffer((1, 20_000), 16)}
        ).values()
        device.write(drive, np.random.default_rng(0).integers(-128, 128, drive.shape))
        stream = Stream(drive, out, replace(LOOP, state_bits=16), 0.0)
        if isinstance(device, Rtl):
            device.zynq.fabric.poll_clocks = 200
            in_mid_sequence(monkeypatch, device, lambda: stall(device.zynq.fabric, 2400))  # noqa: B023
            faults, _ = device.ring(assemble([stream], device.window, BOARD, BENCH))
            assert faults == Fault.OVERRUN
        device.run([stream])
        results += device.read(out)
    np.testing.assert_array_equal(*results)


def test_states_spoiled_by_an_underrun_are_never_used(monkeypatch):
    """Here the light runs on through the gap, and only the settling time brings it to rest."""
    quiet, patient = replace(BENCH, snr_db=200, rest_drive=0), replace(LOOP, settle=90)
    expected = Job(Model(BOARD, quiet), patient).run()
    job = Job(Rtl(BOARD, quiet), patient)
    device, (states, _, scores) = job.device, job.outputs
    device.zynq.fabric.poll_clocks, device.zynq.fabric.converters["free_running"] = 200, True

    job.fill()
    untouched = device.read(scores)[0].copy()
    in_mid_sequence(monkeypatch, device, lambda: stall(device.zynq.fabric, 6000))
    faults, dispatched = device.ring(assemble(job.operations, device.window, BOARD, quiet))
    assert faults & Fault.UNDERRUN and dispatched == 3
    assert np.abs(device.read(states)[0] - expected[0].astype(int)).mean() > 20
    np.testing.assert_array_equal(device.read(scores)[0], untouched)

    in_mid_sequence(monkeypatch, device, lambda: stall(device.zynq.fabric, 6000))
    found = job.run()
    assert device.usage["retries"] == 1
    assert np.abs(found[0] - expected[0].astype(int)).max() <= 1
    np.testing.assert_array_equal(found[2], found[0].astype(int) @ job.inputs[1].T)


@pytest.mark.parametrize(("settle", "low", "high"), [(0, 5, 100), (32, 0, 2)])
def test_the_default_settling_time_makes_a_real_loop_start_at_rest(settle, low, high):
    quiet, loop = replace(BENCH, snr_db=200, rest_drive=0), replace(LOOP, settle=settle)
    rtl = Rtl(BOARD, quiet)
    rtl.zynq.fabric.converters["free_running"] = True
    found, expected = (Job(d, loop).run()[0].astype(int) for d in (rtl, Model(BOARD, quiet)))
    second_sequence = ROWS // 2
    assert low <= np.abs(found - expected)[second_sequence].mean() <= high


@pytest.mark.parametrize("array", ["inputs", "outputs"])
def test_a_bus_error_is_named(job, array):
    ddr, window = job.device.zynq.fabric.ddr, job.device.window
    address = window.physical_address + window.offset(getattr(job, array)[0]) + 5000
    ddr["refuse_from"], ddr["refuse_to"] = address, address + 512
    with pytest.raises(DeviceError, match="bus error"):
        job.run()
    ddr["refuse_to"] = 0


PRODUCT = {"opcode": Opcode.MULTIPLY, "m": 9, "n": 9, "k": 9, "out": 70_000, "out_stride": 64}
SEQUENCE = {"opcode": Opcode.OPTICAL, "groups": 1, "length": 30_000, "hold": 1, "out": 70_000}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (PRODUCT | {"out": 2**31}, "outside the buffer window"),
        (PRODUCT | {"out_stride": -20_000}, "outside the buffer window"),
        (PRODUCT | {"a_stride": 2**20}, "outside the buffer window"),
        (SEQUENCE | {"out": 385_000}, "outside the buffer window"),
        (SEQUENCE | {"drive": 385_000}, "outside the buffer window"),
        ({"opcode": 0}, "unknown opcode"),
        (SEQUENCE | {"opcode": 0x42}, "unknown opcode"),
        (PRODUCT | {"k": 0}, "size of zero"),
        (SEQUENCE | {"hold": 0}, "size of zero"),
    ],
)
def test_the_fabric_refuses_a_bad_command(job, monkeypatch, fields, cause):
    def with_bad_command(*arguments):
        first, *rest = assemble(*arguments)
        anywhere = range(len(job.device.window.bytes))
        return [first, first._replace(code=pack(fields), writes=anywhere), *rest]

    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=cause):
        patch.setattr(driver, "assemble", with_bad_command)
        job.run()


def test_the_driver_refuses_a_foreign_array_before_anything_runs(job):
    x, mask = job.inputs
    job.device.usage.clear()
    with pytest.raises(InputError, match="outside the buffer window"):
        job.device.run([*job.operations, Multiply(x, mask, np.zeros((ROWS, NODES), np.int32))])
    assert job.device.usage["doorbells"] == 0


@seeds
def test_a_reset_in_mid_burst_and_mid_sequence(job, monkeypatch, seed):
    fabric = job.device.zynq.fabric

    def reset():
        while not fabric.ddr["write_beat"]:
            fabric.run(1)
        stall(fabric, 300)
        fabric.write(OFFSETS["reset"], 1)
        fabric.run(8)
        assert fabric.dac == REST

    in_mid_sequence(monkeypatch, job.device, reset, seed)
    with pytest.raises(DeviceError, match="reset while it ran"):
        job.run()


@seeds
def test_ctrl_c_leaves_the_fabric_idle(job, monkeypatch, seed):
    def interrupt():
        raise KeyboardInterrupt

    in_mid_sequence(monkeypatch, job.device, interrupt, seed)
    with pytest.raises(KeyboardInterrupt):
        job.run()
    assert not job.device.overlay["busy"]


def test_memory_that_never_answers_is_a_timeout(job, monkeypatch):
    fabric, job.device.timeout = job.device.zynq.fabric, 0.1
    in_mid_sequence(monkeypatch, job.device, lambda: stall(fabric, 10**12))
    began = time.monotonic()
    with pytest.raises(DeviceError, match=r"timeout.*words read"):
        job.run()
    assert time.monotonic() - began < 30
    assert fabric.dac == REST
    fabric.ddr["stall_to"], job.device.timeout = 0, 60


def stop_clock(fabric, clocks):
    fabric.converters["stop_from"] = fabric.clock
    fabric.converters["stop_to"] = fabric.clock + clocks


@seeds
def test_a_sequence_is_repeated_after_the_converter_clock_paused(job, monkeypatch, seed):
    in_mid_sequence(monkeypatch, job.device, lambda: stop_clock(job.device.zynq.fabric, 90), seed)
    assert_right(job.run())
    assert job.device.usage["retries"] == 1


def test_a_stopped_converter_clock_is_named(job, monkeypatch):
    fabric = job.device.zynq.fabric
    in_mid_sequence(monkeypatch, job.device, lambda: stop_clock(fabric, 10**12))
    with pytest.raises(DeviceError, match="converter clock stopped"):
        job.run()
    assert fabric.dac != REST
    stop_clock(fabric, 0)
    fabric.run(1)
    assert fabric.dac == REST


@pytest.mark.parametrize("while_running", [False, True])
@pytest.mark.parametrize("seen_by_pynq", [False, True])
def test_a_replaced_bitstream_is_noticed(monkeypatch, while_running, seen_by_pynq):
    job = Job(Rtl(BOARD, BENCH))
    zynq = job.device.zynq
    zynq.fabric.poll_clocks, timestamp = 200, zynq.timestamp

    def reload():
        Overlay(build(BOARD), zynq)
        if not seen_by_pynq:  # as when another process loads it
            zynq.timestamp = timestamp

    if while_running:
        in_mid_sequence(monkeypatch, job.device, reload)
    else:
        reload()
    with pytest.raises(DeviceError, match="bitstream was replaced"):
        job.run()
    assert zynq.fabric.dac == [0]
    job.device.close()
    assert_right(
        Job(
            driver.Driver(
                replace(BOARD, has_converters=True), BENCH, Overlay(build(BOARD), zynq), 2**27
            )
        ).run()
    )


def test_a_wrong_bitstream_is_refused(monkeypatch):
    overlay = Rtl(BOARD, BENCH).overlay
    with pytest.raises(DeviceError, match="dac_bits 8, but red-pitaya has 14"):
        driver.Driver(BOARDS["red-pitaya"], BENCH, overlay, 2**27)
    monkeypatch.setattr(driver, "contract_hash", lambda: 0x1234)
    with pytest.raises(DeviceError, match="this Lightloop has 00001234"):
        driver.Driver(BOARD, BENCH, overlay, 2**27)
    monkeypatch.setattr(driver, "IDENTITY", 0)
    with pytest.raises(DeviceError, match="not a Lightloop core"):
        driver.Driver(BOARD, BENCH, overlay, 2**27)


@pytest.mark.parametrize("forgotten", ["flush", "invalidate"])
def test_forgotten_cache_maintenance_gives_stale_data(job, monkeypatch, forgotten):
    device, (x, _) = job.device, job.inputs
    right = job.run()
    with monkeypatch.context() as patch:
        patch.setattr(device.zynq, forgotten, lambda *arguments: None)
        device.write(x, 0)
        device.run(job.operations)
        np.testing.assert_array_equal(device.read(job.outputs[0])[0], right[0])
    device.write(x, 0)
    device.run(job.operations)
    assert (device.read(job.outputs[0])[0] != right[0]).any()


def test_a_write_keeps_its_neighbours_in_the_cache_line(job):
    states = job.outputs[0]
    job.fill()
    job.device.run(job.operations)
    job.device.write(states[0, 5:6], 99)
    expected = Job(Model(BOARD, BENCH)).run()[0]
    expected[0, 5] = 99
    np.testing.assert_array_equal(job.device.read(states)[0], expected)
