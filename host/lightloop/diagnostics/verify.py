"""One training step on the gateware: profiled, and compared element by element with the model."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices
from lightloop.board.profile import Profile
from lightloop.calibration.session import take_session
from lightloop.contract.formats import largest
from lightloop.device.interface import Device, open_device
from lightloop.errors import InputError
from lightloop.reservoir.assembly import build_network, resolve
from lightloop.reservoir.feed import as_map, suit_data
from lightloop.reservoir.network import Network
from lightloop.reservoir.presets import preset_for, suit_accumulator
from lightloop.reservoir.settings import Feed, Settings
from lightloop.reservoir.trainer import Trainer, initial_parameters


class Verdict(NamedTuple):
    compared: int
    mismatches: dict[str, int]  # by array, for those that have any
    profile: Profile


def verify(network: Network, device: Device, batch: int) -> Verdict:
    """Take one step on the device and on the model. Compare every array, and the new weights."""
    twin, step = random_step(network, twin_of(device), batch)
    step()
    trainer, profile = profile_step(network, device, batch)
    found, expected = _contents(trainer), _contents(twin)
    counts = {name: int(np.count_nonzero(found[name] != expected[name])) for name in expected}
    compared = sum(array.size for array in expected.values())
    return Verdict(compared, {name: count for name, count in counts.items() if count}, profile)


def twin_of(device: Device) -> Device:
    """Open the model of a device that runs gateware."""
    if device.counters() is None:
        raise InputError("verify compares gateware with the model; choose device rtl or pynq")
    model = open_device("model", device.board, device.calibration)
    model.capacity = device.capacity  # so that both hold the same part of a split batch
    return model


def profile_step(network: Network, device: Device, batch: int) -> tuple[Trainer, Profile]:
    """Take one step on a device that has counters, and read them."""
    trainer, step = random_step(network, device, batch)
    before, began = Counter(device.counters()), time.perf_counter()
    step()
    usage = Counter(device.counters()) - before
    host_seconds = time.perf_counter() - began - usage["nanoseconds_waited"] / 1e9
    weights = sum(each.parameter.weights.size for each in trainer.trained)
    return trainer, Profile(device.board, usage, batch, weights, host_seconds)


@contextmanager
def on_nominal_bench(
    choices: Choices, device: str | Device, rows: int | None = None
) -> Iterator[tuple[Settings, Network, Device]]:
    """Open a device uncalibrated, and yield the settings, a network of 10 classes and the device.

    It takes 28 rows of 28 values; or, for the preset `best`, colour images of 32 x 32.
    """
    given = Settings.checked(choices)
    is_colour = given.get("preset") == "best"
    shape = (rows or 32, rows or 32, 3) if is_colour else (rows or 28, 28, 1)
    with closing(take_session(choices | {"device": device}, progress=True)) as session:
        preset = (
            preset_for(given, "colour", shape, session.is_on_board) if "preset" in given else {}
        )
        given = suit_data({"feed": "rows"} | preset | given, shape)
        _, down, across, inputs = as_map(np.zeros((1, *shape), np.int8), Feed.of(given)).shape
        given = suit_accumulator(given, choices, down * across)
        settings = resolve(given | {"calibrate": False}, session)
        board = session.device.board
        network = build_network(settings, board, down * across, inputs, 10, 1.7, columns=across)
        yield settings, network, session.device


def random_step(
    network: Network, device: Device, batch: int
) -> tuple[Trainer, Callable[[], object]]:
    """Return a trainer with no zero weights, and its training step on random inputs."""
    random = np.random.default_rng(network.seed)
    parameters = initial_parameters(network)
    # A fresh network's zeros would make every delta zero, and hide any fault behind it.
    for parameter in parameters.values():
        weights = parameter.weights
        spread = 1 / math.sqrt(weights.shape[1])
        weights += (weights == 0) * random.uniform(-spread, spread, weights.shape)
    trainer = Trainer(network, parameters, device, batch)
    values = random.uniform(-1, 1, (batch, network.steps, network.inputs))
    inputs = device.quantise(values, largest(device.board.core.operand_bits))
    labels = random.integers(network.classes, size=batch)
    return trainer, partial(trainer.train, inputs, labels, step=1, rate=1e-3, decay=0.1)


def _contents(trainer: Trainer) -> dict[str, Array]:
    held = trainer.layers.arrays
    arrays = zip(held, trainer.device.read(*held.values()), strict=True)
    return dict(arrays) | {f"{name} weights": p.weights for name, p in trainer.parameters.items()}
