"""A bench whose values are not known: calibrated before use, tracked, and saved with the run."""

import logging
import math
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from lightloop.base.files import Source
from lightloop.calibration.actuator import SetBias, Supply, choose_actuator
from lightloop.calibration.measure import measure
from lightloop.calibration.optics_file import read_optics
from lightloop.calibration.record import Record, default_record, read_record
from lightloop.calibration.sizing import suit_record
from lightloop.calibration.tracker import Drift, Tracker
from lightloop.device.interface import Device, OpticsKeys
from lightloop.errors import InputError
from lightloop.reservoir.assembly import connect, limit_drive
from lightloop.settings import L

State = dict[str, Any]

_PHASE_TOLERANCE = 0.1  # radians

_warn = logging.getLogger("lightloop").warning


class Bench:
    """What the user has said about the bench, and what `connect` then finds out."""

    def __init__(
        self,
        optics: Source | OpticsKeys | None,
        calibration: Source | None,
        set_bias: SetBias | None,
        progress: bool,
    ) -> None:
        if set_bias is not None and not callable(set_bias):
            raise InputError(f"set_bias must be a function of a level, not {set_bias!r:.40}")
        self._optics = None if optics is None else read_optics(optics)
        self._named = None if calibration is None else read_record(Path(calibration).expanduser())
        self._set_bias, self._progress = set_bias, progress
        self._trusts_records, self._actuator = True, "none"
        self._device: Device | None = None
        self._tracker: Tracker | None = None

    def resume(self, saved: State | None, device: str | Device) -> None:
        """Trust no record from before the break, and by default model the run's own bench."""
        self._trusts_records = False
        if (
            isinstance(device, str)
            and self._optics is None
            and saved
            and saved.get("optics") is not None
        ):
            self._optics = read_optics(saved["optics"])

    def connect(
        self, settings: L, device: str | Device, saved: State | None, free_nodes: bool
    ) -> tuple[L, Device]:
        """Like `assembly.connect`. A modelled bench goes on from `saved`, if that is its state."""
        self._device = self._tracker = None
        connected = connect(settings, device, self._optics, partial(self._align, saved, free_nodes))
        if (self._named or self._set_bias) and not self._tracker:
            _warn("this run calibrates nothing, so calibration and set_bias are not used")
        return connected

    def catch_up(self) -> None:
        """Correct what has drifted since the last batch, however long ago that was."""
        if self._tracker and self._tracker.tracks:
            self._tracker.catch_up()

    def state(self) -> State | None:
        """For a checkpoint: JSON from which `connect` goes on exactly."""
        if self._device is None:
            return None
        device, tracker = self._device, self._tracker
        state = {"optics": self._optics, "load_id": device.load_id, "clock": device.clock()}
        if tracker:
            state |= {"record": tracker.record.values(), "drift": asdict(tracker.drift)}
            state |= {"actuator": self._actuator}
        return state

    def _align(
        self, saved: State | None, free_nodes: bool, settings: L, device: Device
    ) -> tuple[L, Device]:
        self._device = device
        clock, record, drift = _continuation(saved, device)
        offered = self._named or default_record()
        settings = limit_drive(settings, device, offered)
        assert settings.drive_limit
        if settings.calibrate:
            record = record or self._record(device, offered if self._trusts_records else None)
            calibration = replace(record.calibration, drive_limit=settings.drive_limit)
            record = replace(record, calibration=calibration)
            settings, self._tracker = self._track(settings, device, record, free_nodes)
            # A supply's level means nothing to another actuator.
            if drift and saved and saved.get("actuator") == self._actuator:
                self._tracker.restore(drift)
            else:
                self._tracker.acquire()
            if self._actuator == "none":
                settings = _accept_phase(settings, self._tracker.bias)
        elif not device.board.passes_dc:
            choose_actuator(replace(settings, actuator=None), device, False, None)
        if clock is not None:
            device.set_clock(clock)
        return settings, self._tracker or device

    def _record(self, device: Device, offered: Record | None) -> Record:
        if offered and offered.load_id == device.load_id:
            self._say(f"applying the calibration record: {offered}")
            return offered
        if offered:
            _warn("the calibration record is of another bench or bitstream load; measuring again")
        record = measure(device).record
        self._say(f"calibrated: {record}")
        return record

    def _track(
        self, settings: L, device: Device, record: Record, free_nodes: bool
    ) -> tuple[L, Tracker]:
        passes_dc = device.board.passes_dc and not record.dac_coupling
        self._actuator = choose_actuator(settings, device, passes_dc, self._set_bias)
        supplies = {"slow": None, "callback": self._set_bias}
        supply = None
        if self._actuator in supplies:
            supply = Supply(device, supplies[self._actuator], settings.settling)
        settings = suit_record(settings, device.board, record, free_nodes)
        self._say(
            f"{settings.nodes} nodes at hold {settings.hold}; bias actuator: {self._actuator}"
        )
        return settings, Tracker(device, record, settings, supply)

    def _say(self, message: str) -> None:
        if self._progress:
            print(message, file=sys.stderr)


def _continuation(
    saved: State | None, device: Device
) -> tuple[int | None, Record | None, Drift | None]:
    """What still holds of a saved state. Real optics have moved on, so for them nothing does."""
    if not saved or saved.get("clock") is None or saved.get("load_id") != device.load_id:
        return None, None, None
    try:
        if "record" not in saved:
            return int(saved["clock"]), None, None
        drift = Drift(**{name: value + 0 for name, value in saved["drift"].items()})
        return int(saved["clock"]), Record.of(saved["record"]), drift
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the run's bench state is damaged ({error}); copy it again") from error


def _accept_phase(settings: L, bias: float) -> L:
    """With no actuator, the working point is wherever the lab has put the bias."""
    bias = math.remainder(bias, math.tau)
    settings = settings.with_defaults(phase=bias)
    assert settings.phase is not None
    if abs(math.remainder(settings.phase - bias, math.tau)) > _PHASE_TOLERANCE:
        raise InputError(
            f"phase is {settings.phase:.2f}, but the bias is at {bias:.2f} rad and no actuator can "
            "move it; set the bias supply by hand, give set_bias, or train with phase left out"
        )
    return settings
