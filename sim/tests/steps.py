"""A small network, and its training steps on a device."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from hypothesis import settings

from lightloop.contract.boards import Board, Core
from lightloop.device.calibration import Calibration
from lightloop.device.operations import Loop
from lightloop.reservoir.network import Network
from lightloop.reservoir.trainer import Trainer, initial_parameters

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def network(nodes=12, delay=13, mode="optical", bits=8, **changes):
    net = Network(4, 5, 3, nodes, 3, Loop(mode, delay, 0.7, bits, bits), 1.2, 2.0, group=4)
    return replace(net, **changes)


def device(kind, net, snr_db=200, **attributes):
    bits = net.loop.state_bits
    core = Core(operand_bits=bits, dac_bits=bits, adc_bits=bits)
    fibre_gain = net.loop.gain * (net.loop.mode != "digital")
    bench = Calibration(net.loop.delay, fibre_gain, latency=3, snr_db=snr_db)
    opened = kind(Board("test", core, converter_hz=10e6), bench)
    vars(opened).update(attributes)
    return opened


def problem(net, images):
    """Inputs, labels, and parameters that are nowhere zero, so that every gradient counts."""
    random, parameters = np.random.default_rng(1), initial_parameters(net)
    for parameter in parameters.values():
        idle = parameter.weights == 0
        parameter.weights[idle] = random.uniform(-0.2, 0.2, idle.sum())
    inputs = random.uniform(-2, 2, (images, net.steps, net.inputs)).astype(np.float32)
    return inputs, random.integers(0, net.classes, images), parameters


def take_steps(opened, net, inputs, labels, parameters, steps=1):
    """The trainer, and the probabilities of its last step."""
    trainer = Trainer(net, deepcopy(parameters), opened, len(inputs))
    operands = opened.quantise(inputs, (2 ** (net.loop.state_bits - 1) - 1) / net.input_range)
    results = [trainer.train(operands, labels, step + 1, 1e-3, 0.2) for step in range(steps)]
    return trainer, results[-1]


def distance(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)
