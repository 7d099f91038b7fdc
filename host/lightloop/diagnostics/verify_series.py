"""A long series on the gateware, compared state by state with the model."""

from contextlib import closing

import numpy as np

from lightloop.base.fields import Choices
from lightloop.calibration.session import take_session
from lightloop.diagnostics.verify import twin_of
from lightloop.errors import InputError
from lightloop.series.capture import Capture
from lightloop.series.descent import network_for, starting_parameters
from lightloop.series.sequences import Sequences
from lightloop.series.settings import SeriesSettings, resolve

MAX_STEPS = 10_000_000

_CHANNELS, _INPUT_RANGE = 2, 3.0


def verify_series(choices: Choices, device: str, steps: int) -> tuple[SeriesSettings, int, int]:
    """Stream a random series on the device and on the model, and compare the states.

    Returns the settings as chosen, how many states were compared, and how many differ.
    """
    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"series must be from 1 to {MAX_STEPS:,} steps, not {steps}")
    choices = SeriesSettings.checked(choices) | {"calibrate": False, "scale": 0.5}
    lengths = np.array([steps])
    with closing(take_session(choices | {"device": device}, progress=True)) as session:
        settings = resolve(choices, session, lengths, _CHANNELS)
        values = np.random.default_rng(settings.seed).normal(size=(steps, _CHANNELS))
        inputs = Sequences(values.astype(np.float32), lengths)
        network = network_for(settings, session.device.board, _CHANNELS, 1, _INPUT_RANGE)
        parameters = starting_parameters(network, settings)
        found, expected = (
            Capture(settings, parameters, _INPUT_RANGE, each).blocks(
                inputs, slice(0, steps), fitting=False
            )
            for each in (session.device, twin_of(session.device))
        )
        pairs = zip(found, expected, strict=True)
        counts = [(a.size, int(np.sum(a != b))) for (_, a), (_, b) in pairs]
    compared, mismatches = np.sum(counts, axis=0).tolist()
    return settings, compared, mismatches
