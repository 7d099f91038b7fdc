"""The module, and the node that stands for the device in autograd's graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lightloop.base.arrays import Array
from lightloop.base.fields import Ruled, ruled
from lightloop.base.files import Source
from lightloop.contract.formats import largest
from lightloop.device.interface import Device, OpticsKeys
from lightloop.errors import InputError
from lightloop.settings import LoopSettings, Settings, Stacking
from lightloop.torch.link import INPUT_RANGE, Link
from lightloop.training.params import as_keywords
from lightloop.training.surrogate import Surrogate

_SETTINGS = {
    *(name for group in (LoopSettings, Stacking, Surrogate) for name in group.rules()),
    *("layers", "rule", "g", "readout", "merge", "pool"),
} - {"epochs", "batch", "rate", "decay", "validation", "angles"}
_FAR = 64  # times the measured deviation, at which a batch must be in another unit
_INFERENCE_BATCH = 128  # the most samples that memory is set aside for, without a backward pass


@dataclass(frozen=True)
class _Shape(Ruled):
    steps: int = ruled(1, "steps in a sample", 1, 1 << 17)
    inputs: int = ruled(1, "values in a step", 1, 1 << 17)
    outputs: int = ruled(1, "values that the readout gives", 1, 1 << 17)


class DelayReservoir(nn.Module):
    """Maps (batch, steps, inputs) to (batch, outputs) through delay-loop layers and a readout.

    `backward` gives the gradients of augmented direct feedback alignment, to the weights and to
    the layers before. The keywords are those of `DeepReservoir` that describe the layers, the loop
    and the bench. The first batch fixes one mean and one deviation that standardise all inputs.

        model = nn.Sequential(nn.Linear(28, 16), DelayReservoir(28, 16, 10, device="model"))
    """

    input_mean: Tensor
    input_deviation: Tensor  # 0 until it is measured
    passes: Tensor  # in training, which key the modelled noise

    def __init__(
        self,
        steps: int,
        inputs: int,
        outputs: int,
        *,
        device: str | Device = "model",
        progress: bool = True,
        optics: Source | OpticsKeys | None = None,
        calibration: Source | None = None,
        set_bias: Callable[[float], object] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        shape, chosen = _Shape(steps, inputs, outputs), Settings.named(settings)
        if foreign := sorted(settings.keys() - _SETTINGS):
            raise InputError(
                f"{foreign[0]} is not a setting of the module; leave it to your training loop"
            )
        self._given = as_keywords({**vars(shape), "device": device, **settings})
        self._link = Link(
            chosen,
            (shape.steps, shape.inputs, shape.outputs),
            device=device,
            g_function=settings.get("g_function"),
            optics=optics,
            calibration=calibration,
            set_bias=set_bias,
            progress=progress,
        )
        network = self._link.network
        for name, size in network.shapes().items():
            if name in network.trained():
                self.register_parameter(name, nn.Parameter(torch.empty(size)))
            else:
                self.register_buffer(name, torch.empty(size))
        self.register_buffer("input_mean", torch.zeros(()))
        self.register_buffer("input_deviation", torch.zeros(()))
        self.register_buffer("passes", torch.zeros((), dtype=torch.int64))
        self.reset_parameters()

    @property
    def settings(self) -> Settings:
        """As chosen to suit the bench."""
        return self._link.settings

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw weights from PyTorch's generator, and forget the inputs' scale.

        Readouts and feedback start like `nn.Linear`: at zero they would starve the other layers.
        """
        network = replace(self._link.network, seed=int(torch.randint(2**31, ())))
        for name, start in network.initial_parameters().items():
            weights, bound = getattr(self, name), start.weights.shape[1] ** -0.5
            if name.startswith("mask"):
                weights.copy_(torch.from_numpy(start.weights))
            elif start.weights.any():  # random feedback, of +-1
                weights.copy_(torch.from_numpy(start.weights * bound))
            else:
                weights.uniform_(-bound, bound)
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
        link = self._link
        x, stretch = self._standardised(x)
        weights = {name: getattr(self, name) for name in link.network.shapes()}
        if x.requires_grad and not link.network.feedbacks():
            raise InputError(
                "the rule readout sends no gradient to the layers before; "
                "freeze them, detach the input, or choose another rule"
            )
        if stretch > 1:
            # The mask takes up what the operands cannot hold, so that nothing clips.
            x, mask = x / stretch, weights["mask0"]
            weights["mask0"] = torch.cat([mask[:-1] * stretch, mask[-1:]])
        learns = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *weights.values()))
        outputs = []
        for index, chunk in enumerate(torch.split(x, link.longest_batch)):
            link.trainer(len(chunk) if learns else min(len(chunk), _INFERENCE_BATCH))
            if not self.training:
                link.catch_up()
            step = int(self.passes.add_(1)) if self.training else -index
            arguments = link, step, chunk, *weights.values()
            outputs.append(_Pass.apply(*arguments))  # type: ignore[no-untyped-call]
        return torch.cat(outputs)

    def close(self) -> None:
        """Release a device that was opened by name. The next use opens it again."""
        self._link.close()

    def __enter__(self) -> "DelayReservoir":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def extra_repr(self) -> str:
        return self._given

    def _as_steps(self, x: Tensor) -> Tensor:
        steps, inputs = self._link.network.steps, self._link.network.inputs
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
        """And the power of two by which it exceeds the operands' range, or 1."""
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
    def forward(ctx: Any, link: Link, step: int, x: Tensor, *weights: Tensor) -> Tensor:
        trainer = link.trainer(1)
        trainer.load(_named(link, weights))
        device = trainer.device
        operands = device.quantise(_array(x), largest(device.board.core.operand_bits) / INPUT_RANGE)
        ctx.link, ctx.step, ctx.ticket, ctx.place = link, step, object(), x.device
        ctx.save_for_backward(torch.from_numpy(operands), *weights)
        return torch.from_numpy(trainer.outputs(operands, step, ctx.ticket)).to(weights[0])

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError("aDFA's gradients have no derivative; leave create_graph out")
        link, (operands, *weights) = ctx.link, ctx.saved_tensors
        trainer = link.trainer(len(operands))
        if trainer.held is not ctx.ticket:
            trainer.load(_named(link, weights))
        wanted = ctx.needs_input_grad[2:]
        found = trainer.feed_back(operands.numpy(), _array(errors), ctx.step, ctx.ticket, wanted[0])
        gradients = []
        for name, needed in zip(("inputs", *link.network.shapes()), wanted, strict=True):
            if needed and name not in found:
                raise InputError(f"this rule does not train {name}; freeze it, or change the rule")
            place = ctx.place if name == "inputs" else errors.device
            gradients.append(torch.from_numpy(found[name]).to(place) if needed else None)
        return None, None, *gradients


def _named(link: Link, weights: Sequence[Tensor]) -> dict[str, Array]:
    arrays = (_array(matrix.float()) for matrix in weights)
    return dict(zip(link.network.shapes(), arrays, strict=True))


def _array(tensor: Tensor) -> Array:
    """In at least float32, which NumPy and the devices can take."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy(force=True)
