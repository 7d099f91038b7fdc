"""The deep reservoir on a software device, against its peers."""

import math
import os
from functools import partial
from itertools import count

import numpy as np

from lightloop.contract.formats import largest
from lightloop.device.interface import Device
from lightloop.peers.race import OURS, Entrant, Jobs, race
from lightloop.peers.reservoirpy_forward import ReservoirPyForward
from lightloop.peers.torch_step import TorchStep
from lightloop.peers.torch_windows import TorchWindows
from lightloop.reservoir.network import Network, Role
from lightloop.reservoir.trainer import Trainer, initial_parameters, matrices_of

_PRECISIONS = ("float32", "bfloat16")
_MANY = 1000  # images to predict at once
_TORCH_PART = 200  # of them at a time, which is faster than all together
_RESERVOIRPY_PART = 8  # it takes images one by one, so more would only take longer
_RATE, _DECAY = 1e-8, 0.25  # so small a rate keeps the errors alive on one repeated batch


def compare(network: Network, device: Device, batch: int, seconds: float) -> Jobs:
    random, steps = np.random.default_rng(0), count(1)
    shape = (max(batch, _MANY), network.steps, network.inputs)
    inputs = random.uniform(-1.7, 1.7, shape).astype(np.float32)
    labels = random.integers(0, network.classes, batch)
    trainer = Trainer(network, initial_parameters(network), device, batch)
    scale = largest(device.board.core.operand_bits) / network.input_range
    operands = device.quantise(inputs[:batch], scale)
    snr_db, threads = device.calibration.snr_db, threads_of(device)
    kind = TorchWindows if network.spread else TorchStep
    peer = partial(kind, network, trainer.parameters, snr_db=snr_db, threads=threads)

    def training() -> dict[str, Entrant]:
        ours = Entrant(lambda: trainer.train(operands, labels, next(steps), _RATE, _DECAY), batch)
        entrants = {OURS: ours}
        for precision in _PRECISIONS:
            train = peer(batch, precision=precision).train
            call = partial(train, inputs[:batch], labels, _RATE, _DECAY)
            entrants[f"torch_{precision}"] = Entrant(call, batch)
        if products := getattr(device, "bare_products", None):
            entrants["int8_limit"] = Entrant(products, products() / training_macs(network))
        return entrants

    def prediction(images: int) -> dict[str, Entrant]:
        given, part = inputs[:images], min(images, _TORCH_PART)
        entrants = {OURS: Entrant(lambda: trainer.scores(device.quantise(given, scale)), images)}
        for precision in _PRECISIONS:
            scores = peer(part, precision=precision).scores
            entrants[f"torch_{precision}"] = Entrant(partial(scores, given[:part]), part)
        if kind is TorchWindows:  # ReservoirPy has no windows
            return entrants
        forward, few = ReservoirPyForward(network, trainer.parameters), given[:_RESERVOIRPY_PART]
        return entrants | {"reservoirpy": Entrant(partial(forward.scores, few), len(few))}

    return {
        "training": race(training(), seconds),
        **{f"prediction_{n}": race(prediction(n), seconds / 2) for n in (1, _MANY)},
    }


def threads_of(device: Device) -> int:
    return getattr(device, "threads", os.cpu_count() or 1)


def training_macs(network: Network) -> int:
    """Count the multiply-accumulates that one image takes in a training step under aDFA."""
    # A matrix takes one product forward or to feed back, and one more if it learns.
    held = matrices_of(network)
    uses = [each for each in held if each.role is not Role.FEEDBACK]
    uses += [*network.feedbacks(learn=False), *(each for each in held if each.learns)]
    return sum(
        math.prod(m.shape) * (network.steps_in(m.layer) if m.role is Role.MASK else 1) for m in uses
    )
