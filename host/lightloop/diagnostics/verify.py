"""One training step on the gateware: profiled, and compared element by element with the model."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.board.driver import Driver
from lightloop.board.profile import Profile
from lightloop.contract.formats import largest
from lightloop.device.interface import Device, open_device
from lightloop.errors import InputError
from lightloop.reservoir.network import Network
from lightloop.reservoir.trainer import Trainer


class Verdict(NamedTuple):
    compared: int
    mismatches: dict[str, int]  # by array, for those that have any
    profile: Profile


def verify(network: Network, device: Device, batch: int) -> Verdict:
    """Compares every array on the device, and the updated weights."""
    if not isinstance(device, Driver):
        raise InputError("verify compares gateware with the model; choose device rtl or pynq")
    model = open_device("model", device.board, device.calibration)
    model.capacity = device.capacity  # so that both hold the same part of a split batch
    twin, step = _prepare(network, model, batch)
    step()
    trainer, profile = profile_step(network, device, batch)
    found, expected = _contents(trainer), _contents(twin)
    counts = {name: int(np.count_nonzero(found[name] != expected[name])) for name in expected}
    compared = sum(array.size for array in expected.values())
    return Verdict(compared, {name: count for name, count in counts.items() if count}, profile)


def profile_step(network: Network, driver: Driver, batch: int) -> tuple[Trainer, Profile]:
    trainer, step = _prepare(network, driver, batch)
    driver.usage.clear()
    began = time.perf_counter() - driver.seconds_waited
    step()
    host_seconds = time.perf_counter() - driver.seconds_waited - began
    weights = sum(trainer.parameters[name].weights.size for name in network.trained())
    return trainer, Profile(driver.board, driver.usage.copy(), batch, weights, host_seconds)


def _prepare(network: Network, device: Device, batch: int) -> tuple[Trainer, Callable[[], object]]:
    """A trainer in which every product matters, and its step on random inputs."""
    random = np.random.default_rng(network.seed)
    parameters = network.initial_parameters()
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
    arrays = zip(trainer.arrays, trainer.device.read(*trainer.arrays.values()), strict=True)
    return dict(arrays) | {f"{name} weights": p.weights for name, p in trainer.parameters.items()}
