"""The module, and the node that stands for the device in autograd's graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightloop.base.arrays import Array
from lightloop.base.fields import AUTOMATIC, Fields, documented, setting
from lightloop.base.messages import PROGRESS
from lightloop.calibration.session import BENCH, take_session
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.reservoir.assembly import build_network, resolve
from lightloop.reservoir.layers import longest_batch
from lightloop.reservoir.network import Role
from lightloop.reservoir.rules import RULES, require_error_driven
from lightloop.reservoir.settings import Learning, Readouts, Settings, Stacking
from lightloop.reservoir.trainer import matrices_of
from lightloop.settings import LoopSettings, Schedule
from lightloop.torch.trainer import LayerTrainer
from lightloop.training.params import as_keywords
from lightloop.training.surrogate import Surrogate, take_function

INPUT_RANGE = 4.0  # standard deviations in a full-scale operand

_GROUPS = Readouts, Surrogate, LoopSettings, Stacking
_SETTINGS = {name: spec for group in _GROUPS for name, spec in group.specs().items()}
_SETTINGS["seed"] = Schedule.specs()["seed"]._replace(meaning="fixes the modelled noise")
del _SETTINGS["angles"]
_FAR = 64  # times the measured deviation, at which a batch must be in another unit
_INFERENCE_BATCH = 128  # the most samples that memory is set aside for, without a backward pass


@dataclass(frozen=True)
class _Shape(Fields):
    steps: int = setting(AUTOMATIC, "steps in a sample", 1, 1 << 17)
    inputs: int = setting(AUTOMATIC, "values in a step", 1, 1 << 17)
    outputs: int = setting(AUTOMATIC, "values that the readout gives", 1, 1 << 17)


@documented(_Shape.specs() | _SETTINGS | BENCH | PROGRESS, positional=3)
class DelayReservoir(nn.Module):
    """Maps (batch, steps, inputs) to (batch, outputs) through delay-loop layers and a readout.

    `backward` gives the gradients of augmented direct feedback alignment, to the weights and to
    the layers before. The first batch fixes one mean and one deviation that standardise all inputs.
    `settings` holds the settings as they were chosen to suit the bench.

        model = nn.Sequential(nn.Linear(28, 16), DelayReservoir(28, 16, 10, device="model"))
    """

    settings: Settings
    input_mean: Tensor
    input_deviation: Tensor  # 0 until it is measured
    passes: Tensor  # in training, which key the modelled noise

    def __init__(
        self, steps: int, inputs: int, outputs: int, *, progress: bool = True, **keywords: Any
    ) -> None:
        super().__init__()
        self._shape = _Shape(steps, inputs, outputs)
        self._shown = as_keywords({**vars(self._shape), "device": "model", **keywords})
        self._session = take_session(keywords, progress)
        self._choices = Settings.checked(keywords)
        if foreign := sorted(keywords.keys() - _SETTINGS):
            raise InputError(
                f"{foreign[0]} is not a setting of the module; leave it to your training loop"
            )
        require_error_driven(Learning.of(self._choices).rule, "a module")
        with self._session.closed_on_failure():
            self._trainer(1)  # refuses what cannot run
        self._names = [each.name for each in matrices_of(self._network)]
        for each in matrices_of(self._network):
            if each.learns:
                self.register_parameter(each.name, nn.Parameter(torch.empty(each.shape)))
            else:
                self.register_buffer(each.name, torch.empty(each.shape))
        self.register_buffer("input_mean", torch.zeros(()))
        self.register_buffer("input_deviation", torch.zeros(()))
        self.register_buffer("passes", torch.zeros((), dtype=torch.int64))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw weights from PyTorch's generator, and forget the inputs' scale.

        Readouts and feedback start like `nn.Linear`: at zero they would starve the other layers.
        """
        random = np.random.default_rng(int(torch.randint(2**31, ())))
        for each in matrices_of(self._network):
            weights, bound = (
                getattr(self, each.name),
                1 if each.role is Role.MASK else each.shape[1] ** -0.5,
            )
            if each.learns and each.role is not Role.MASK:
                weights.uniform_(-bound, bound)
            else:
                weights.copy_(torch.from_numpy(each.initial(random) * bound))
        for counter in (self.input_mean, self.input_deviation, self.passes):
            counter.zero_()

    @torch.no_grad()
    def measure(self, x: Tensor) -> None:
        """Standardise inputs by this batch's mean and deviation from now on."""
        deviation, mean = torch.std_mean(self._as_steps(x).double(), correction=0)
        if not 0 < deviation < math.inf:
            raise InputError("the batch to measure is constant or not finite; give a typical one")
        kept = torch.stack([mean, deviation]).to(self.input_mean.dtype)
        if not (0 < kept[1] < math.inf and abs(kept[0] - mean) < deviation):
            raise InputError(
                f"an input of {mean:.3g} +- {deviation:.3g} is beyond {kept.dtype}; "
                "rescale and centre it, or call the module's double()"
            )
        self.input_mean.copy_(mean)
        self.input_deviation.copy_(deviation)

    # The compiler would trace the driver's NumPy as if it were arithmetic.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, x: Tensor) -> Tensor:
        x, stretch = self._standardised(x)
        weights = {name: getattr(self, name) for name in self._names}
        if x.requires_grad and not RULES[self.settings.rule].feeds_back:
            raise InputError(
                f"the rule {self.settings.rule} sends no gradient to the layers before; "
                "freeze them, detach the input, or choose another rule"
            )
        if stretch > 1:
            # The mask takes up what the operands cannot hold, so that nothing clips.
            x, mask = x / stretch, weights[Role.MASK.of(0)]
            weights[Role.MASK.of(0)] = torch.cat([mask[:-1] * stretch, mask[-1:]])
        learns = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *weights.values()))
        outputs = []
        for index, chunk in enumerate(torch.split(x, self._longest_batch)):
            self._trainer(len(chunk) if learns else min(len(chunk), _INFERENCE_BATCH))
            if not self.training:
                self._session.catch_up()
            step = int(self.passes.add_(1)) if self.training else -index
            arguments = self, step, chunk, *weights.values()
            outputs.append(_Pass.apply(*arguments))  # type: ignore[no-untyped-call]
        return torch.cat(outputs)

    def close(self) -> None:
        """Release a device that was opened by name. The next use opens it again."""
        self._session.close()

    def __enter__(self) -> "DelayReservoir":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def extra_repr(self) -> str:
        return self._shown

    def _trainer(self, batch: int) -> LayerTrainer:
        """One whose arrays are valid, with room for `batch` samples if memory allows."""
        session = self._session
        if not session.is_open:
            with session.closed_on_failure():
                own_g = take_function(choices := dict(self._choices))
                self.settings = resolve(choices, session)
                self._choices |= self.settings.chosen()  # the same again, if it is opened again
                shape = self._shape.steps, self._shape.inputs, self._shape.outputs
                self._network = build_network(
                    self.settings, session.device.board, *shape, INPUT_RANGE, own_g
                )
                self._longest_batch, self._room = longest_batch(self._network, session.device), 0
        self._room = max(math.ceil(batch / self.settings.group) * self.settings.group, self._room)

        def lay_out(device: Device) -> LayerTrainer:
            trainer = LayerTrainer(self._network, device, self._room)
            session.catch_up()
            return trainer

        return session.holding(lay_out, lambda trainer: trainer.batch >= batch)

    def _as_steps(self, x: Tensor) -> Tensor:
        steps, inputs = self._shape.steps, self._shape.inputs
        if not isinstance(x, Tensor) or x.is_complex():
            raise InputError("the input must be a tensor of real numbers; use torch.as_tensor")
        if x.layout != torch.strided:
            raise InputError("the input is a sparse tensor; make it dense, with to_dense()")
        sample = [size for size in x.shape[1:] if size != 1]
        accepted = [size for size in (steps, inputs) if size != 1], [steps * inputs]
        if not (x.dim() and len(x)) or sample not in accepted:
            raise InputError(
                f"the input has shape {tuple(x.shape)}; give it as (batch, {steps}, {inputs}), "
                "with at least one sample"
            )
        return x.reshape(-1, steps, inputs)

    def _standardised(self, x: Tensor) -> tuple[Tensor, float]:
        """The standardised input, and the power of two by which it exceeds the operands' range."""
        x = self._as_steps(x)
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        # A constant batch, such as zeros that try a model's shapes, says nothing of the scale.
        if not self.input_deviation and 0 < x.max() - x.min() < math.inf:
            self.measure(x)
        x = (x - self.input_mean.item()) / (self.input_deviation.item() or 1)
        sizes = x.detach().abs()
        if not math.isfinite(peak := sizes.max().item()):
            raise InputError(
                "the input holds NaN or infinity; check the data and the layers before"
            )
        if peak > _FAR and (size := sizes.mean().item()) > _FAR:
            raise InputError(
                f"the input is {size:.3g} times as large as when it was measured; give it in the "
                "same unit, call measure(x), or put a normalising layer before the reservoir"
            )
        return x, 2.0 ** math.ceil(math.log2(max(peak / INPUT_RANGE, 1)))


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, module: DelayReservoir, step: int, x: Tensor, *weights: Tensor) -> Tensor:
        trainer = module._trainer(1)
        trainer.load(_named(module, weights))
        device = trainer.layers.device
        operands = device.quantise(_array(x), trainer.layers.one / INPUT_RANGE)
        ctx.module, ctx.step, ctx.ticket, ctx.place = module, step, object(), x.device
        ctx.save_for_backward(torch.from_numpy(operands), *weights)
        return torch.from_numpy(trainer.outputs(operands, step, ctx.ticket)).to(weights[0])

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError("aDFA's gradients have no derivative; leave create_graph out")
        module, (operands, *weights) = ctx.module, ctx.saved_tensors
        trainer = module._trainer(len(operands))
        if trainer.held is not ctx.ticket:
            trainer.load(_named(module, weights))
        wanted = ctx.needs_input_grad[2:]
        found = trainer.feed_back(operands.numpy(), _array(errors), ctx.step, ctx.ticket, wanted[0])
        gradients = []
        for name, needed in zip(("inputs", *module._names), wanted, strict=True):
            if needed and name not in found:
                raise InputError(f"this rule does not train {name}; freeze it, or change the rule")
            place = ctx.place if name == "inputs" else errors.device
            gradients.append(torch.from_numpy(found[name]).to(place) if needed else None)
        return None, None, *gradients


def _named(module: DelayReservoir, weights: Sequence[Tensor]) -> dict[str, Array]:
    arrays = (_array(matrix.float()) for matrix in weights)
    return dict(zip(module._names, arrays, strict=True))


def _array(tensor: Tensor) -> Array:
    """Convert to NumPy, in at least float32, which the devices can take."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy(force=True)
