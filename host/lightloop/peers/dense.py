"""The paper's dense network, 4 layers of 800, against the same in float32 PyTorch."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count

import numpy as np
import torch
from threadpoolctl import threadpool_info

from lightloop.base.arrays import Array
from lightloop.float_networks.activations import activation
from lightloop.float_networks.networks import Blueprint
from lightloop.float_networks.settings import FloatSettings
from lightloop.peers.race import OURS, Entrant, Jobs, race
from lightloop.training.epochs import Update
from lightloop.training.losses import output_errors, softmax

_GRID, _CLASSES, _MANY = (28, 28, 1), 10, 1000
_RATE = 1e-8  # so small a rate keeps the errors alive on one repeated batch


class OurDense:
    """The step that `FloatNetwork` takes, on inputs that are standardised already."""

    def __init__(self, settings: FloatSettings) -> None:
        plan = Blueprint(settings, _GRID, _CLASSES)
        parameters, self.fixed = plan.initial()
        self.stack, self.decay = plan.stack(parameters, self.fixed), settings.decay
        self._f, derivative = activation("cos")
        self._g, self._numbers = settings.surrogate(derivative), count(1)
        self._random = np.random.default_rng(0)

    def scores(self, inputs: Array) -> Array:
        return self.stack.forward(inputs.T, self._f).T

    def train(self, inputs: Array, labels: Array, rate: float) -> None:
        error = output_errors(softmax(self.scores(inputs)), labels)
        update = Update(labels, next(self._numbers), rate, self._random)
        self.stack.learn(error.T, self._g, update, self.decay)


class TorchDense:
    """The same step in PyTorch, with gradients by hand into kept arrays, and fused AdamW."""

    def __init__(self, ours: OurDense) -> None:
        arrays = (layer.weights for layer in ours.stack.layers)
        self.layers = [(torch.tensor(w[:, :-1].T.copy()), torch.tensor(w[:, -1])) for w in arrays]
        tensors = [each for layer in self.layers for each in layer]
        for each in tensors:
            each.grad = torch.zeros_like(each)
        self._optimiser = torch.optim.AdamW(tensors, weight_decay=ours.decay, fused=True)
        feedback = ours.fixed.get("feedback")
        self._feedback = None if feedback is None else torch.tensor(feedback).mT.contiguous()

    def scores(self, inputs: Array) -> torch.Tensor:
        self._states, self._drives = [torch.from_numpy(inputs)], []
        for weights, bias in self.layers[:-1]:
            self._drives.append(torch.addmm(bias, self._states[-1], weights))
            self._states.append(self._drives[-1].cos())
        weights, bias = self.layers[-1]
        return torch.addmm(bias, self._states[-1], weights)

    def train(self, inputs: Array, labels: Array, rate: float) -> None:
        error = self.scores(inputs).softmax(dim=1)
        error[torch.arange(len(labels)), torch.from_numpy(labels)] -= 1
        deltas = self._deltas(error.div_(len(labels)))
        for (weights, bias), below, delta in zip(self.layers, self._states, deltas, strict=True):
            torch.mm(below.T, delta, out=weights.grad)
            torch.sum(delta, dim=0, out=bias.grad)
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()

    def _deltas(self, error: torch.Tensor) -> Iterable[torch.Tensor]:
        sines, deltas = [drive.sin_() for drive in self._drives], [error]
        if self._feedback is not None:
            errors = (error @ matrix for matrix in self._feedback)
            return [*map(torch.Tensor.mul_, sines, errors), error]
        for (weights, _), sine in zip(self.layers[:0:-1], sines[::-1], strict=True):
            deltas.append(sine.neg_().mul_(deltas[-1] @ weights.T))
        return reversed(deltas)


class AutogradDense:
    """The same step as PyTorch is usually written: modules, autograd and fused AdamW."""

    def __init__(self, ours: OurDense) -> None:
        self.layers = torch.nn.ModuleList()
        for layer in ours.stack.layers:
            weights = torch.tensor(layer.weights)
            linear = torch.nn.Linear(weights.shape[1] - 1, len(weights))
            linear.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})
            self.layers.append(linear)
        parameters = self.layers.parameters()
        self._optimiser = torch.optim.AdamW(parameters, weight_decay=ours.decay, fused=True)
        # Autograd gates by minus the sine, and g is the sine.
        self._feedback = [torch.tensor(-each.T) for each in ours.fixed.get("feedback", ())]

    def scores(self, inputs: Array) -> torch.Tensor:
        with torch.inference_mode():
            return self._forward(inputs)[-1]

    def train(self, inputs: Array, labels: Array, rate: float) -> None:
        self._optimiser.zero_grad()
        *states, scores = self._forward(inputs)
        scores.retain_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels)))
        if self._feedback:
            assert scores.grad is not None
            torch.autograd.backward(states, [scores.grad @ each for each in self._feedback])
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()

    def _forward(self, inputs: Array) -> list[torch.Tensor]:
        signals = [torch.from_numpy(inputs)]
        for layer in self.layers:
            drive = layer(signals[-1].detach() if self._feedback else signals[-1])
            signals.append(drive if layer is self.layers[-1] else drive.cos())
        return signals[1:]


Side = OurDense | TorchDense | AutogradDense


def compare(seconds: float) -> Jobs:
    blas = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
    torch.set_num_threads(max(blas, default=torch.get_num_threads()))
    random, batch = np.random.default_rng(0), FloatSettings.batch
    inputs = random.standard_normal((_MANY, math.prod(_GRID)), np.float32)
    labels = random.integers(0, _CLASSES, batch)

    def job(rule: str, images: int, call: Callable[[Side], object]) -> dict[str, float]:
        ours = OurDense(FloatSettings.resolve({"rule": rule}))
        sides: dict[str, Side] = {OURS: ours, "torch_by_hand": TorchDense(ours)}
        sides["torch_autograd"] = AutogradDense(ours)
        return race({n: Entrant(partial(call, side), images) for n, side in sides.items()}, seconds)

    def train(side: Side) -> None:
        side.train(inputs[:batch], labels, _RATE)

    return {
        "training": job("adfa", batch, train),
        "backpropagation": job("backprop", batch, train),
        "prediction_1": job("adfa", 1, lambda side: side.scores(inputs[:1])),
        f"prediction_{_MANY}": job("adfa", _MANY, lambda side: side.scores(inputs)),
    }
