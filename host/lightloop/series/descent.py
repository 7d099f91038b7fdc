"""Masks and readouts trained by aDFA, with each step of a series as an image of one row.

A step's error reaches the masks through that step's drive alone, never back through time.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.boards import Board
from lightloop.contract.formats import largest
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.reservoir.network import Network
from lightloop.reservoir.trainer import Trainer, initial_parameters
from lightloop.series.capture import Groups
from lightloop.series.sequences import Sequences
from lightloop.series.settings import SeriesSettings
from lightloop.series.tasks import Goals
from lightloop.training.epochs import Update, train_epochs
from lightloop.training.losses import Figures, classified, softmax
from lightloop.training.optimiser import Parameter
from lightloop.training.runs import Epoch, Run

_Pass = tuple[Array, Array, Array]  # the streamed steps that count, their outputs and their goals

_GROUPS = 4  # in a batch, each from its own place in the series


def network_for(
    settings: SeriesSettings, board: Board, channels: int, outputs: int, input_range: float
) -> Network:
    return Network(
        steps=1,
        inputs=channels,
        classes=outputs,
        nodes=settings.nodes,
        layers=settings.layers,
        loop=settings.loop_at(board.core.operand_bits),
        phase=settings.phase,
        input_range=input_range,
        group=settings.replay + -(-settings.batch // _GROUPS),
        rule=settings.rule,
        g=settings.g,
        seed=settings.seed,
        readout="every",
    )


def starting_parameters(network: Network, settings: SeriesSettings) -> dict[str, Parameter]:
    """Draw the parameters, with a bias in each node and a first mask of three levels.

    That mask has no large entries to add cubic terms, and its zeros make the nodes differ more.
    """
    parameters, random = initial_parameters(network), np.random.default_rng([settings.seed, 3])
    masks = {each.name: parameters[each.name] for each in network.masks()}
    for layer, mask in enumerate(masks.values()):
        if not layer:
            levels = random.integers(-1, 2, (network.inputs, network.nodes))
            mask.weights[:-1] = levels * np.sqrt(1.5 / network.inputs) * settings.scale
        bias = random.uniform(-settings.spread, settings.spread, network.nodes)
        mask.weights[-1] = bias / (1 if layer else network.input_range)
    return parameters if settings.descends else masks


def trained_solution(network: Network, parameters: dict[str, Parameter]) -> Array:
    """Stack all layers' readouts as one solution, with a last row of zeros as intercept."""
    weights = [parameters[each.name].weights.T for each in network.readouts()]
    return np.vstack([*weights, np.zeros(network.classes)])


def trainer_for(network: Network, parameters: dict[str, Parameter], device: Device) -> Trainer:
    trainer = Trainer(network, parameters, device, _GROUPS * network.group)
    if trainer.part < _GROUPS * network.group:
        raise InputError("a batch does not fit the device's memory; use a smaller batch or replay")
    return trainer


def descend(
    trainer: Trainer,
    run: Run[SeriesSettings],
    inputs: Sequences,
    goals: Goals,
    counted: Array,
    held_out: slice,
    progress: bool,
) -> Iterator[Epoch]:
    """Train on the `counted` steps before `held_out`, from where the run's history ends."""
    network, device, settings = trainer.network, trainer.device, run.settings
    length, replay = network.group, settings.replay
    groups = Groups.of(inputs.lengths, length - replay, replay)
    one = largest(device.board.core.operand_bits) / network.input_range
    early = np.arange(len(counted)) < held_out.start
    training, validation = counted & early, counted & ~early

    def having(wanted: Array) -> Array:
        return np.flatnonzero(np.logical_or.reduceat(wanted, groups.keep))

    def forward(chosen: Array, wanted: Array, score: Callable[[Array], Array]) -> _Pass:
        steps, kept = (each.ravel() for each in groups.steps(chosen, length))
        kept &= wanted[steps]
        scores = score(device.quantise(inputs.at(steps)[:, None], one))[kept]
        return kept, softmax(scores) if goals.one_hot else scores, goals[steps[kept]]

    def figures(outputs: Array, truth: Array) -> Figures:
        if goals.one_hot:
            return classified(outputs, truth.argmax(axis=1))
        return {"loss": float(np.square(outputs - truth).mean())}

    def step(update: Update) -> Figures:
        kept, outputs, truth = forward(
            update.samples, training, lambda x: trainer.forward(x, update.number, 0)
        )
        errors = np.zeros((len(kept), goals.outputs))
        errors[kept] = outputs - truth
        # Errors have no natural size here, so each batch's fill the operands.
        size = max(abs(errors).max(), abs(errors).sum(axis=1).max() / 2, 1e-12)
        trainer.backward(errors / size, update.number, 0)
        trainer.descend(kept.sum() / size, update.number, update.rate, settings.decay)
        return figures(outputs, truth)

    def assess() -> Figures:
        if not validation.any():
            return {}
        found = figures(*forward(having(validation), validation, trainer.scores)[1:])
        if goals.one_hot:
            return {"validation_accuracy": found["train_accuracy"]}
        return {"validation_loss": found["loss"]}

    samples, schedule = having(training), replace(settings, batch=_GROUPS)
    for epoch in train_epochs(schedule, samples, step, assess, len(run.history), progress):
        steps_per_group = int(training.sum()) / len(samples)
        yield replace(epoch, images_per_second=epoch.images_per_second * steps_per_group)
