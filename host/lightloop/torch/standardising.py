"""What the module remembers between batches: its input's scale, and its count of passes."""

import math

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from lightloop.errors import InputError
from lightloop.torch.scale import MANY_SAMPLES, Scale

_REMEMBERED = 4096  # training passes that checkpointing can ask for again


class Standardising(nn.Module):
    """Keeps a `Scale` in buffers, so that it is part of the `state_dict`."""

    input_mean: Tensor
    input_deviation: Tensor  # 0 until it is measured
    input_bounds: Tensor  # the rest of the `Scale`
    input_trials: Tensor  # batches since the scale was measured, or 0 once it is fixed
    passes: Tensor  # in training, which key the modelled noise

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("input_mean", torch.zeros(()))
        self.register_buffer("input_deviation", torch.zeros(()))
        self.register_buffer("input_bounds", torch.zeros(2))
        self.register_buffer("input_trials", torch.zeros((), dtype=torch.int64))
        self.register_buffer("passes", torch.zeros((), dtype=torch.int64))
        self._recent: dict[tuple[float, ...], tuple[Scale, int]] = {}

    def _begin_pass(self, x: Tensor, longest_batch: int) -> tuple[Scale, int]:
        """The batch's scale, and the number that keys its modelled noise in training.

        Checkpointing runs `forward` again during `backward`, with PyTorch's generator put back.
        So a number drawn from that generator tells which pass is being repeated, as in dropout.
        """
        repeated = ModuleTracker().is_bw
        if not self.training:
            return self._scale() if repeated else self._scale_for(x), 0
        # The sum tells apart the passes of a program that seeds the generator before each.
        key = int(torch.randint(2**62, (), device="cpu")), x.sum().item()
        if repeated:
            if found := self._recent.get(key) or self._recent.get(key[:1]):
                return found
            raise InputError(
                "checkpointing cannot repeat the reservoir's pass; leave preserve_rng_state on, "
                "and call train() or eval() only after backward"
            )
        found = self._scale_for(x), int(self.passes) + 1
        self.passes.add_(math.ceil(len(x) / longest_batch))
        for each in (key, key[:1]):
            self._recent.pop(each, None)
            self._recent[each] = found
        while len(self._recent) > 2 * _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return found

    def _scale_for(self, x: Tensor) -> Scale:
        """Check a batch against the scale, which is on trial until a gradient depends on it.

        A batch that tries a model's shapes must not set the scale for good. So the first training
        batch replaces a scale from `eval()`, and a second batch replaces one that it does not fit.
        """
        scale, trials = self._scale(), int(self.input_trials)
        misfit = scale.misfit(x, self.training) if scale.deviation else ""
        replaces = (trials and self.training and not self.passes) or (
            trials == 1 and misfit and (self.training or len(x) >= MANY_SAMPLES)
        )
        if self.training and self.passes == 1 and len(x) >= MANY_SAMPLES and scale.deviation:
            # A dummy batch may have gone backwards too. At most one update has used its scale.
            replaces = replaces or not 1 / 4 < float(x.std()) / scale.deviation < 4
        if not scale.deviation or replaces:
            # A constant batch, such as zeros, says nothing of the scale.
            if x.min() == x.max():
                return Scale()
            scale = Scale.of(x, self.input_mean.dtype)
        elif misfit:
            raise InputError(misfit)
        elif not trials and not self.training:
            return scale
        elif self.training:
            scale = scale.widened(x)
        on_trial = trials or not self.input_deviation
        self._keep(scale, trials + 1 if on_trial else 0)
        return self._scale()

    def _fix_scale(self, x: Tensor, training: bool, gradient: Tensor) -> None:
        if self.input_trials and training and x.min() < x.max():
            self._keep(Scale.of(x, self.input_mean.dtype), trials=0)
        elif not training:
            self.input_trials.zero_()

    def _scale(self) -> Scale:
        return Scale(
            self.input_mean.item(), self.input_deviation.item(), *self.input_bounds.tolist()
        )

    def _keep(self, scale: Scale, trials: int) -> None:
        self.input_mean.fill_(scale.mean)
        self.input_deviation.fill_(scale.deviation)
        self.input_bounds.copy_(torch.tensor(scale[2:]))
        self.input_trials.fill_(trials)
