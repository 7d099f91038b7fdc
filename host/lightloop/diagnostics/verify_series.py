"""A long series on the gateware, compared state by state with the model."""

from contextlib import closing

import numpy as np

from lightloop.board.driver import Driver
from lightloop.device.interface import open_device
from lightloop.errors import InputError
from lightloop.reservoir.assembly import connect
from lightloop.series.capture import Capture, connect_wide
from lightloop.series.descent import initial_parameters, network_for
from lightloop.series.sequences import Sequences
from lightloop.series.settings import SeriesSettings

MAX_STEPS = 10_000_000

_CHANNELS, _INPUT_RANGE = 2, 3.0


def verify_series(settings: SeriesSettings, device: str, steps: int) -> tuple[int, int]:
    """How many states were compared, and how many of them differ."""
    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"series must be from 1 to {MAX_STEPS:,} steps, not {steps}")
    settings.require_workable(_CHANNELS)
    settings, driver = connect_wide(settings, lambda s: connect(s, device), lambda d: d.close())
    with closing(driver):
        if not isinstance(driver, Driver):
            raise InputError("verify compares gateware with the model; choose device rtl or pynq")
        values = np.random.default_rng(settings.seed).normal(size=(steps, _CHANNELS))
        inputs = Sequences(values.astype(np.float32), np.array([steps]))
        settings = settings.suited_to(inputs.lengths, _CHANNELS).with_defaults(scale=0.5)
        network = network_for(settings, driver.board, _CHANNELS, 1, _INPUT_RANGE)
        parameters = initial_parameters(network, settings)
        found, expected = (
            Capture(settings, parameters, _INPUT_RANGE, each).blocks(
                inputs, slice(0, steps), fitting=False
            )
            for each in (driver, open_device("model", driver.board, driver.calibration))
        )
        pairs = zip(found, expected, strict=True)
        counts = [(a.size, np.count_nonzero(a != b)) for (_, a), (_, b) in pairs]
    compared, mismatches = np.sum(counts, axis=0).tolist()
    return compared, mismatches
