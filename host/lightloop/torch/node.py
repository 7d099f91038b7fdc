"""The node that stands for the device in autograd's graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightloop.base.arrays import Array
from lightloop.errors import InputError
from lightloop.torch.trainer import LayerTrainer

INPUT_RANGE = 4.0  # standard deviations in a full-scale operand


class Pass(torch.autograd.Function):
    """`trainer_for(samples)` gives a trainer with room for them, and `names` are the weights'."""

    @staticmethod
    def forward(
        ctx: Any,
        trainer_for: Callable[[int], LayerTrainer],
        names: Sequence[str],
        step: int,
        x: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        trainer = trainer_for(1)
        trainer.load(_named(names, weights))
        device = trainer.layers.device
        operands = device.quantise(_array(x), trainer.layers.one / INPUT_RANGE)
        ctx.trainer_for, ctx.names = trainer_for, names
        ctx.step, ctx.ticket, ctx.place = step, object(), x.device
        ctx.save_for_backward(torch.from_numpy(operands), *weights)
        return torch.from_numpy(trainer.outputs(operands, step, ctx.ticket)).to(weights[0])

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError("aDFA's gradients have no derivative; leave create_graph out")
        operands, *weights = ctx.saved_tensors
        wanted = ctx.needs_input_grad[3:]
        values = _array(errors)
        if not abs(values).max() < np.finfo(values.dtype).max / 4:  # which leaves room to scale it
            # As through any layer, an overflow goes on, so that a GradScaler skips the step.
            likes = operands.to(ctx.place, errors.dtype), *weights
            return None, None, None, *(torch.full_like(each, math.nan) for each in likes)
        trainer = ctx.trainer_for(len(operands))
        if trainer.held is not ctx.ticket:
            trainer.load(_named(ctx.names, weights))
        with np.errstate(over="ignore", invalid="ignore"):
            arguments = operands.numpy(), values, ctx.step, ctx.ticket, wanted[0]
            found = trainer.feed_back(*arguments)
        gradients = []
        for name, needed in zip(("inputs", *ctx.names), wanted, strict=True):
            if needed and name not in found:
                raise InputError(f"this rule does not train {name}; freeze it, or change the rule")
            place = ctx.place if name == "inputs" else errors.device
            gradients.append(torch.from_numpy(found[name]).to(place) if needed else None)
        return None, None, None, *gradients


def _named(names: Sequence[str], weights: Sequence[Tensor]) -> dict[str, Array]:
    return {name: _array(matrix.float()) for name, matrix in zip(names, weights, strict=True)}


def _array(tensor: Tensor) -> Array:
    """Convert to NumPy, in at least float32, which the devices can take."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy(force=True)
