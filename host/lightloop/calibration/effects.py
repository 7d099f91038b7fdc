"""Refuses settings that the open bench would ignore, so that no run or sweep claims them."""

from functools import partial

from lightloop.base.fields import Choices
from lightloop.calibration.sizing import GAIN_TOLERANCE, Needs, complete
from lightloop.contract.boards import DEFAULT_BOARD
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.settings import LoopSettings

_SNR_TOLERANCE = 1.0  # dB, which is what measuring it may err by
_NOISELESS = 24, 200  # the default, and the value that means no noise


def require_effective(
    given: Choices, chosen: LoopSettings, needs: Needs, device: Device, is_measured: bool
) -> None:
    """`given` is what the user asked for, and `chosen` what the bench made of it."""
    refuse, board = partial(LoopSettings.refuse_unused, given), device.board

    def refuse_unless(name: str, is_met: bool, cause: str) -> None:
        if name in given and not is_met:
            raise InputError(f"{name} {given[name]} would have no effect, since {cause}")

    wanted = given.get("board", "")
    refuse_unless("board", wanted == board.name, f"the open device is a {board.name}; leave it out")
    if not device.has_noise or chosen.loop == "emulated":
        cause = f"{'the emulated loop' if device.has_noise else 'this device'} has no converters"
        least = complete(
            {n: v for n, v in chosen.chosen().items() if n != "hold"}, needs, board
        ).hold
        refuse(("average", "settle"), cause)
        refuse_unless("hold", chosen.hold == least, f"{cause}; leave it out")
        refuse_unless("snr_db", chosen.snr_db in _NOISELESS, f"{cause} or noise; leave it out")
        if not device.has_noise:
            refuse(("wrap",), cause)
            refuse_unless("board", wanted == DEFAULT_BOARD, f"{cause}; leave it out")
    else:
        snr_db = min(device.calibration.snr_db, 200)
        is_met = abs(chosen.snr_db - snr_db) <= _SNR_TOLERANCE
        refuse_unless("snr_db", is_met, f"this bench has its own, {snr_db:.0f} dB; leave it out")
    if chosen.hold == 1:
        refuse(("average",), "a node is held for one sample")
    if not (is_measured and chosen.calibrate):
        refuse(("actuator", "settling"), "this bench is not calibrated")
    if not is_measured:
        cause = "nothing here drives a modulator; leave it out, or give optics"
        refuse_unless("drive_limit", chosen.drive_limit == 1, cause)
    for name, tolerance, remedy in (
        (
            "gain",
            GAIN_TOLERANCE,
            "adjust its attenuator, or open it and set loop to digital",
        ),
        ("delay", 0, "change its fibre, or open it and set loop to digital"),
        ("hold", 0, "leave it or the delay out"),
    ):
        found = getattr(chosen, name)
        is_met = abs(given.get(name, found) - found) <= tolerance
        refuse_unless(name, is_met, f"the measured bench has {found:.3g}; {remedy}")
