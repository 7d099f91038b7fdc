"""Forward-Forward, as users meet it."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.base.fields import Choices, documented
from lightloop.base.files import Source
from lightloop.base.imported import imported
from lightloop.calibration.session import BENCH, State
from lightloop.calibration.sizing import Needs
from lightloop.device.interface import Device
from lightloop.device.streaming import noise_key
from lightloop.errors import InputError
from lightloop.forward_forward.greedy import train_stack
from lightloop.forward_forward.layer import normalised
from lightloop.forward_forward.readout import MAX_FEATURES, features
from lightloop.forward_forward.settings import (
    ForwardOnLoop,
    ForwardSettings,
    require_used,
    suit_data,
)
from lightloop.forward_forward.stack import PART, Cascade
from lightloop.forward_forward.transforms import (
    Function,
    through_fibre,
    through_function,
    through_loop,
)
from lightloop.training import probe
from lightloop.training.classifier import Classifier, scaling_for
from lightloop.training.estimator import Examples
from lightloop.training.on_device import ON_DEVICE, OnDevice
from lightloop.training.ridge import linear
from lightloop.training.runs import Epoch, Run

MAX_HELD = 8 << 30  # bytes of what the physics returned, which training keeps


@documented(ForwardOnLoop.specs() | ON_DEVICE)
class ForwardForward(Classifier[ForwardSettings], OnDevice[ForwardSettings]):
    """A classifier of layers that each learn from a local loss, with physics between them.

    `transform` may also be a function from frames between 0 and 1, of shape (frames, rows,
    columns), to what the detector saw of each. It is not saved: give it to `load` again.

        net = ForwardForward(preset="best").fit(x_train, y_train)
        print(net.score(x_test, y_test))
    """

    kind, settings_type = "forward-forward", ForwardOnLoop
    _knows_function = False

    def __init__(self, *, transform: str | Function | None = None, **keywords: Any) -> None:
        named = keywords.pop("transform_function", None)
        self._function = transform if callable(transform) else imported(named)
        if self._function is not None:
            if not callable(self._function) or (named and transform not in (None, "function")):
                raise InputError("give one transform: by name, or as a function of frames")
            transform = "function"
        super().__init__(transform=transform, **keywords)

    @classmethod
    def claims(cls, settings: Mapping[str, Any], data: str) -> bool:
        return settings.get("rule") == "ff"

    @classmethod
    def load(
        cls, folder: Source, device: str | Device | None = None, **bench: Any
    ) -> "ForwardForward":
        net = super().load(folder, device, **bench)
        require_used(net.run.settings, bench)
        return net

    def close(self) -> None:
        self._knows_function = False
        super().close()

    def size(self) -> tuple[int, int]:
        """The trained parameters, and the digital multiplies and adds for one prediction."""
        run, stack = self.run, self._stack()
        maps = stack.through(np.zeros((1, *run.scaling.shape)), "trial")[:-1]
        operations = sum(
            stack.layer(index, each)[0].operations() for index, each in enumerate(maps)
        )
        readout, weights = self._readout(), sum(p.weights.size for p in run.parameters.values())
        return weights + readout.size, operations + 2 * readout[:-1].size

    def _start(self, examples: Examples) -> None:
        grids, _, classes = examples
        on_loop = {"transform": "loop"} if self._names_a_device else {}
        choices = suit_data(on_loop | self._given, grids.shape[1:], len(grids), len(classes))
        settings = ForwardSettings.of(choices)
        scaling, physics = scaling_for(examples, choices), settings.transform
        if not (scaling.balance or int(len(grids) * settings.validation)):
            raise InputError(
                f"none of {len(grids)} samples would be held out to choose the readout's "
                "strength; raise validation, or give more samples"
            )
        if settings.transform == "loop":
            settings, physics = self._resolve(choices), self._session.device.physics
        scales = {"scales": np.ones(settings.layers, np.float32)}
        self._run = Run(self.kind, settings, scaling, classes, {}, scales, physics=physics)
        self._try_out(grids)

    @property
    def _names_a_device(self) -> bool:
        return bool(self.device != BENCH["device"].default)

    def _resolve(self, choices: Choices, saved: State | None = None) -> ForwardSettings:
        # The loop keeps its usual length, since `nodes` here counts kernels.
        choices = self._session.open(ForwardOnLoop.defaults() | choices, Needs(gain=0.3), saved)
        return ForwardOnLoop(**choices)

    def _try_out(self, grids: Array) -> None:
        """Send one sample through, to find the sizes and refuse them before any training."""
        settings, maps = self.run.settings, self._stack().through(grids[:1], "trial")
        if (read := self._read(maps).size) > MAX_FEATURES:
            raise InputError(
                f"the readout would see {read:,} features, and the most is {MAX_FEATURES:,}; "
                "use fewer nodes or readout_layers, or a larger pool"
            )
        variants = 1 if settings.goodness == "classes" else 3
        if (held := len(grids) * variants * sum(each.nbytes for each in maps)) > MAX_HELD:
            raise InputError(
                f"training would hold {held >> 30} GiB of features, and the most is "
                f"{MAX_HELD >> 30}; use fewer samples or nodes, or a larger pool"
            )

    def _epochs(self, examples: Examples) -> Iterator[Epoch]:
        grids, labels, _ = examples
        return train_stack(self.run, self._stack(), grids, labels, self.progress)

    def _scores(self, grids: Array) -> Array:
        readout, stack = self._readout(), self._stack()
        self._session.catch_up()
        parts = (stack.through(grids[p], "prediction", p.start) for p in split(len(grids), PART))
        return np.concatenate([linear(self._read(maps), readout) for maps in parts])

    def _read(self, maps: list[Array]) -> Array:
        return features(maps[1:][-self.run.settings.readout_layers :])

    def _readout(self) -> Array:
        if "readout" not in self.run.fixed:
            raise InputError("this run has no readout yet, since training stopped; resume it")
        return self.run.fixed["readout"]

    def _stack(self) -> Cascade:
        run, name = self.run, self.run.settings.transform
        if name == "loop":
            device = self._device()  # which may change the settings
            return Cascade(run, through_loop(cast(ForwardOnLoop, run.settings), device))
        if self._names_a_device or any(self._params.get(key) for key in BENCH.keys() - {"device"}):
            raise InputError(
                f"transform {name} uses no device or bench; set it to loop, or leave those out"
            )
        if name != "function":
            return Cascade(run, through_fibre(run.settings) if name == "fibre" else None)
        if self._function is None:
            raise InputError(
                "this network needs your function; give it as transform, "
                "or as --transform-function MODULE:FUNCTION"
            )
        if not self._knows_function:
            self._require_same_physics(run.settings)
            self._knows_function = True
        return Cascade(run, through_function(self._function))

    def _response(self, settings: Any) -> Array | None:
        """Probe a function or a loop with frames like the first layer's. The fibre is fixed."""
        if settings.transform == "loop":
            transform = through_loop(settings, self._session.device)
        elif self._function is not None:
            transform = through_function(self._function)
        else:
            return None
        blank = np.zeros((1, *self.run.scaling.shape))
        digital = Cascade(self.run, None)
        maps = digital.crossed(0, digital.embedded(blank), "trial")
        frames = probe.drives(maps.shape[1:])
        return probe.as_response(normalised(transform(frames, noise_key("probe"), 0)))
