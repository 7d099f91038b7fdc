"""From settings to an open device and the network that runs on it."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

from lightloop.calibration.record import Record, default_record
from lightloop.contract.boards import BOARDS, DEFAULT_BOARD, Board, find_board
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Device, OpticsKeys, open_device
from lightloop.device.lowering import smallest_hold
from lightloop.device.operations import Loop, LoopMode
from lightloop.errors import InputError
from lightloop.reservoir.g import require_modulator, turn_and_table
from lightloop.reservoir.network import Derivative, Feedback, Network, Readout
from lightloop.reservoir.rules.ff_masks import LocalNetwork
from lightloop.reservoir.stacking import Stack, layer_settings, require_stackable
from lightloop.settings import L, LoopSettings, Settings
from lightloop.training.optimiser import MAX_WEIGHTS
from lightloop.training.surrogate import Function

_LONGEST_RING = 3636  # nodes in the aDFA paper's fibre; larger layers span several round trips
FEEDBACK: dict[str, Feedback] = {
    "learned": "learned",
    "random": "random",
    "readout": "none",
    "ff-masks": "random",  # its masks learn; `LocalNetwork` drops the feedback itself
}


def connect(
    settings: L,
    device: str | Device,
    optics: OpticsKeys | None = None,
    align: Callable[[L, Device], tuple[L, Device]] | None = None,
) -> tuple[L, Device]:
    """The device, and the settings with every choice about the loop made.

    A device given by name is opened with the nominal calibration for these settings. One that is
    already open has a calibration, and the choices follow that instead. If the bench has to be
    measured, `align` does that, and makes the choices that depend on it.
    """
    if isinstance(settings, Settings):
        require_stackable(settings, device, is_measured=optics is not None)
    if isinstance(device, str):
        board = find_board(settings.board or DEFAULT_BOARD)
        nominal = assumed(settings, board)
        opened = open_device(device, board, _nominal_calibration(nominal, board), optics)
    elif optics is not None:
        raise InputError("an open device has its bench already; give optics when it is opened")
    else:
        opened = device
    with ExitStack() as on_failure:
        if opened is not device:
            on_failure.callback(opened.close)
        settings, working = _choose_loop(settings, opened), opened
        if opened.needs_calibration and settings.loop != "emulated":
            if align:
                settings, working = align(settings, opened)
            else:
                settings = limit_drive(settings, opened, default_record())
        bench = working.calibration
        if opened is device and settings.loop in (None, "optical"):
            settings = settings.with_defaults(gain=bench.feedback_gain)
            hold = _suit_bench(settings, opened.board, bench).hold or 1
            settings = settings.with_defaults(delay=max(round(bench.delay / hold), 1))
        settings = _suit_bench(settings, opened.board, bench)
        if isinstance(settings, Settings):
            require_modulator(settings, opened)
            if layers := layer_settings(settings):
                own = (_nominal_calibration(each, opened.board) for each in layers)
                working = Stack([open_device(str(device), opened.board, each) for each in own])
        on_failure.pop_all()
    return settings, working


def limit_drive(settings: L, device: Device, record: Record | None) -> L:
    """A limit protects the modulator, so it outlives the load that its record was made for."""
    limit = settings.drive_limit or (record or device).calibration.drive_limit
    device.set_calibration(replace(device.calibration, drive_limit=limit))
    return replace(settings, drive_limit=limit)


def assumed(settings: L, board: Board) -> L:
    """The settings as they would be completed for a bench that is built to suit them."""
    return _suit_bench(settings, board, Calibration(delay=1))


def build_network(
    settings: Settings,
    board: Board,
    steps: int,
    inputs: int,
    classes: int,
    input_range: float,
    own_g: Function | None = None,
) -> Network:
    """The network for settings that came from `connect`."""
    assert settings.phase is not None
    g_turn, g_table = turn_and_table(settings, own_g)
    dimensions = 2 if settings.feed == "patches" else 1
    is_local = settings.rule == "ff-masks"
    network = (LocalNetwork if is_local else Network)(
        steps=steps,
        inputs=inputs + classes * is_local,
        classes=classes,
        nodes=settings.nodes,
        layers=settings.layers,
        loop=loop_of(settings, board),
        phase=settings.phase,
        input_range=input_range,
        group=settings.group,
        feedback=FEEDBACK[settings.rule],
        derivative=cast(Derivative, settings.g),
        seed=settings.seed,
        merge=(1 + settings.merge) ** dimensions,
        pool=settings.pool**dimensions,
        readout=cast(Readout, settings.readout),
        deep_rate=settings.deep_rate,
        g_turn=g_turn,
        g_table=g_table,
        stack=tuple((loop_of(each, board), each.phase or 0.0) for each in layer_settings(settings)),
    )
    if steps % max(network.merge ** (network.layers - 1), network.pool):
        raise InputError(f"{steps} steps cannot be merged and pooled evenly; use a power of two")
    weights = sum(math.prod(shape) for shape in network.shapes().values())
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"this network has {weights:,} weights, and the most is {MAX_WEIGHTS:,}; "
            "use fewer nodes, layers or steps"
        )
    return network


def _choose_loop(settings: L, device: Device) -> L:
    if device.has_optics:
        return settings
    if settings.loop not in (None, "emulated"):
        raise InputError(
            f"this device has no converters for the {settings.loop} loop; set loop to emulated"
        )
    return replace(settings, loop="emulated")


def _suit_bench(settings: L, board: Board, bench: Calibration) -> L:
    gain, phase = settings.working_point
    settings = replace(settings, board=board.name if board.name in BOARDS else None).with_defaults(
        loop="optical",
        delay=min(settings.nodes, _LONGEST_RING) + 1,
        gain=gain,
        phase=phase,
        snr_db=min(bench.snr_db, 200),
        rate=min(1e-3 * 202 / settings.nodes, 3e-3),
    )
    return settings.with_defaults(
        hold=smallest_hold(loop_of(settings, board), board, bench.latency)
    )


def loop_of(settings: LoopSettings, board: Board) -> Loop:
    """The loop for settings that came from `connect`, with operands for drive and states."""
    s, bits = settings, board.core.operand_bits
    assert s.loop and s.delay and s.gain is not None
    mode = cast(LoopMode, s.loop)
    return Loop(mode, s.delay, s.gain, bits, bits, s.hold or 1, s.average, s.settle, s.wrap)


def _nominal_calibration(settings: LoopSettings, board: Board) -> Calibration:
    loop = loop_of(settings, board)
    assert settings.snr_db is not None
    fibre_gain = 0.0 if loop.mode == "digital" else loop.gain
    return Calibration(loop.delay * loop.hold, fibre_gain, snr_db=settings.snr_db)
