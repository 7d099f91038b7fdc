"""What moves a modulator's bias: a DAC offset, the board's slow output, or the lab's callback."""

import math
import time
from collections.abc import Callable

from lightloop.device.interface import Device
from lightloop.errors import DeviceError, InputError
from lightloop.settings import Tracking

SetBias = Callable[[float], object]

_NO_DC = "behind an AC-coupled DAC an offset cannot move the bias"
_OTHERS = "give set_bias, a function that moves the bias supply (--set-bias MODULE:FUNCTION)"


def choose_actuator(
    settings: Tracking, device: Device, passes_dc: bool, set_bias: SetBias | None, moves_bias: bool
) -> str:
    """Choose `dac`, `slow` or `callback`; or `none`, if nothing has to move the bias."""
    usable = {"callback": set_bias is not None, "dac": passes_dc, "slow": device.has_slow_output}
    if settings.actuator and not usable[settings.actuator]:
        causes = {
            "callback": f"there is no callback; {_OTHERS}",
            "dac": f"{_NO_DC}; choose slow or callback",
            "slow": f"{device.board.name} has no slow output; {_OTHERS}",
        }
        raise InputError(f"actuator {settings.actuator}: {causes[settings.actuator]}")
    name = settings.actuator or next((name for name in usable if usable[name]), "none")
    if name == "none":
        cause = f"{_NO_DC}, and {device.board.name} has no slow output; {_OTHERS}, or"
        if moves_bias:
            raise InputError(f"physical g needs a bias actuator: {cause} use estimated g")
        if settings.track and settings.calibrate:
            raise InputError(f"drift correction needs a bias actuator: {cause} set --no-track")
    return name


class Supply:
    """A bias supply, taken to be linear, whose `level` runs from 0 to 1."""

    def __init__(self, device: Device, set_bias: SetBias | None, settling: float) -> None:
        self._device, self._set_bias, self._settling = device, set_bias, settling
        self.is_callback = set_bias is not None
        self.name = "set_bias callback" if self.is_callback else "slow output"

    def move(self, level: float) -> None:
        if self._set_bias is None:
            self._device.set_slow_output(level, self._settling)
            return
        try:
            self._set_bias(level)
        except Exception as error:
            raise DeviceError(
                f"set_bias({level:.4f}) raised {type(error).__name__}: {error}; fix it, then resume"
            ) from error
        time.sleep(self._settling)

    def measure_span(self, bias_at: Callable[[float], float]) -> float:
        """Measure the radians of bias that the supply's whole range covers.

        The steps double in size, so that none is mistaken by a whole turn.
        """
        span, after = 0.0, bias_at(0.5)
        for step in (2.0**-n for n in range(7, 0, -1)):
            # Going back to the middle shows how much of the change was drift.
            before, stepped, after = after, bias_at(0.5 + step), bias_at(0.5)
            moved = stepped - before - math.remainder(after - before, math.tau) / 2
            span += math.remainder(moved - span * step, math.tau) / step
        if abs(span) < 0.5:
            raise DeviceError(
                f"the {self.name} does not move the bias; check its cable and amplifier, "
                "or allow a longer settling time"
            )
        return span

    def level_for(self, radians: float, span: float, near: float) -> float:
        """Find the level closest to `near` that adds `radians` of bias, modulo whole turns."""
        nearest = near + math.remainder(radians - span * near, math.tau) / span
        turn = math.tau / abs(span)
        for level in (nearest, nearest - turn, nearest + turn):
            if 0 <= level <= 1:
                return level
        raise DeviceError(
            f"the {self.name} spans {abs(span):.1f} rad and cannot reach the working point; "
            "amplify it to span more than 6.3 rad, or, if it does, allow a longer settling time"
        )
