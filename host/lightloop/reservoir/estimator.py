"""The deep reservoir, as users meet it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.augment import augmented
from lightloop.data.scaling import Scaling
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.reservoir.assembly import build_network
from lightloop.reservoir.feed import as_steps, suit_data, whitening_for
from lightloop.reservoir.g import slope
from lightloop.reservoir.network import Network
from lightloop.reservoir.presets import overridden, preset_for
from lightloop.reservoir.rules.ff_masks import LocalNetwork, MaskTrainer
from lightloop.reservoir.trainer import Trainer
from lightloop.reservoir.true_gradient import mask_gradients
from lightloop.settings import Settings
from lightloop.training.classifier import Classifier
from lightloop.training.epochs import Update, split_validation, suit_count, train_epochs
from lightloop.training.estimator import Examples, OnDevice
from lightloop.training.losses import Figures, classified
from lightloop.training.runs import Epoch, Run
from lightloop.training.surrogate import alignment_angle, eta, take_function


class DeepReservoir(Classifier[Settings], OnDevice[Settings]):
    """A classifier of delay-loop layers, trained by augmented direct feedback alignment.

    The keywords are the fields of `Settings`, and those of `OnDevice`.

        with DeepReservoir(nodes=202, layers=3, device="model") as net:
            net.fit(x_train, y_train)
            print(net.score(x_test, y_test))
    """

    kind, settings_type = "reservoir", Settings
    layout = (
        *("nodes", "layers", "rule", "readout", "merge", "pool"),
        *("feed", "patch", "stride", "whiten"),
    )
    _trainer: Trainer | None = None

    def __init__(self, **keywords: Any) -> None:
        self._own_g = take_function(keywords)
        super().__init__(**keywords)

    @classmethod
    def claims(cls, settings: Mapping[str, Any], data: str) -> bool:
        return True

    def close(self) -> None:
        self._trainer = None
        super().close()

    def _start(self, examples: Examples) -> None:
        grids, _, classes = examples
        chosen = overridden(preset_for(self.settings.preset, grids), self._given)
        settings = suit_data(self.settings_type.named(chosen), grids.shape[1:])
        settings = suit_count(settings, len(grids), chosen)
        settings.surrogate(slope, self._own_g)  # refuses a custom g that has no function
        scaling = Scaling.of(grids)
        whitening = whitening_for(grids, scaling, settings)
        settings, device = self._connect(settings, free_nodes=not settings.preset)
        parameters = self._network(settings, scaling, classes, device).initial_parameters()
        fixed = {} if whitening is None else {"whitening": whitening}
        self._run = Run(
            self.kind, settings, scaling, classes, parameters, fixed, physics=device.physics
        )
        self._scores_of(self._prepare(), scaling.quantise(grids[: settings.group], device))

    def _epochs(self, examples: Examples) -> Iterator[Epoch]:
        run, trainer, labels = self.run, self._prepare(), examples.targets
        settings, operands = run.settings, run.scaling.quantise(examples.inputs, trainer.device)
        held_out, kept = split_validation(len(labels), settings)
        correlation = eta(slope, settings.surrogate(slope, self._own_g))
        batches = math.ceil(len(kept) / settings.batch)
        measures: Figures = {}

        def step(update: Update) -> Figures:
            truth = labels[update.samples]
            grids = augmented(operands[update.samples], settings, update.random)
            steps, exact = as_steps(grids, settings), {}
            if settings.angles and settings.rule != "readout" and update.number % batches == 0:
                weights = {name: each.weights for name, each in run.parameters.items()}
                whitening = run.fixed.get("whitening")
                exact = mask_gradients(trainer.network, weights, steps, truth, whitening)
            probabilities = trainer.train(steps, truth, update.number, update.rate, settings.decay)
            if exact:
                measures.update(eta=correlation, **_angles(trainer, exact))
            return classified(probabilities, truth)

        def assess() -> Figures:
            if not len(held_out):
                return measures
            guesses = self._scores_of(trainer, operands[held_out]).argmax(axis=1)
            return measures | {"validation_accuracy": float((guesses == labels[held_out]).mean())}

        return train_epochs(settings, kept, step, assess, len(run.history), self.progress)

    def _scores(self, grids: Array) -> Array:
        trainer = self._prepare()
        self._bench.catch_up()
        return self._scores_of(trainer, self.run.scaling.quantise(grids, trainer.device))

    def _scores_of(self, trainer: Trainer, operands: Array) -> Array:
        """A part is whole groups, so its size changes nothing."""
        settings, part = self.run.settings, trainer.part
        return np.concatenate(
            [
                trainer.scores(as_steps(operands[first : first + part], settings), first)
                for first in range(0, len(operands), part)
            ]
        )

    def _prepare(self) -> Trainer:
        # Someone else may have allocated on a caller's device since the last use.
        if self._trainer is None or not isinstance(self.device, str):
            run, device = self.run, self._device()
            network = self._network(run.settings, run.scaling, run.classes, device)
            if network.shapes() != {name: p.weights.shape for name, p in run.parameters.items()}:
                raise InputError("these settings do not fit the saved weights; use the run's own")
            whole_groups = math.ceil(run.settings.batch / network.group) * network.group
            whitening = run.fixed.get("whitening")
            rule = MaskTrainer if isinstance(network, LocalNetwork) else Trainer
            self._trainer = rule(network, run.parameters, device, whole_groups, whitening)
        return self._trainer

    def _network(
        self, settings: Settings, scaling: Scaling, classes: Array, device: Device
    ) -> Network:
        _, steps, inputs = as_steps(np.zeros((1, *scaling.shape), np.int8), settings).shape
        if settings.g_shape == "custom" and self._own_g is None:
            settings = replace(settings, g_shape=None)  # a loaded run predicts without its g
        shape = steps, inputs, len(classes)
        return build_network(settings, device.board, *shape, scaling.range, self._own_g)


def _angles(trainer: Trainer, exact: dict[str, Array]) -> Figures:
    """Between the true gradients and those that the device summed in its last step."""
    summed = ((name, sums) for name, sums, _ in trainer.gradients() if name in exact)
    return {f"angle/{name}": alignment_angle(sums, exact[name]) for name, sums in summed}
