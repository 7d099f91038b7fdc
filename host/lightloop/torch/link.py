"""A module's hold on its device: opened when needed, and laid out again after others use it."""

import math
from collections.abc import Mapping
from copy import copy
from typing import Any

from lightloop.base.arrays import Array
from lightloop.calibration.session import Bench
from lightloop.device.interface import Buffer, Device
from lightloop.errors import InputError
from lightloop.reservoir.assembly import build_network
from lightloop.settings import Settings
from lightloop.torch.trainer import LayerTrainer
from lightloop.training.params import portable
from lightloop.training.surrogate import take_function

INPUT_RANGE = 4.0  # standard deviations in a full-scale operand


class Link:
    """`shape` is steps, inputs and outputs. `keywords` are `device`, `g_function` and `Bench`'s."""

    _bench: Bench | None = None
    _device: Device | None = None
    _trainer: LayerTrainer | None = None
    _allocations = 0

    def __init__(self, settings: Settings, shape: tuple[int, int, int], **keywords: Any) -> None:
        if not isinstance(keywords["device"], str | Device):
            raise InputError(
                f"device must be a name such as 'model' or an open Device, not "
                f"{keywords['device']!r:.40}; move the module's tensors with .to()"
            )
        if settings.rule == "ff-masks":
            raise InputError("ff-masks needs labels, which a module never sees; use DeepReservoir")
        self.settings, self._shape, self._keywords = settings, shape, keywords
        try:
            self.trainer(1)  # refuses what cannot run
        except BaseException:
            self.close()
            raise

    def trainer(self, batch: int) -> LayerTrainer:
        """One whose arrays are valid, with room for `batch` samples if memory allows."""
        device, trainer = self._device or self._connect(), self._trainer
        if trainer is None or trainer.batch < batch or self._allocations != self._count():
            group = self.network.group
            batch = max(math.ceil(batch / group) * group, trainer.batch if trainer else 0)
            self._trainer = trainer = None  # frees its memory first
            self._trainer = trainer = LayerTrainer(self.network, device, batch)
            self._allocations = self._count()
            self.catch_up()
        return trainer

    def catch_up(self) -> None:
        assert self._bench
        self._bench.catch_up()

    def close(self) -> None:
        device, self._bench, self._device, self._trainer = self._device, None, None, None
        if device is not None and isinstance(self._keywords["device"], str):
            device.close()

    def __getstate__(self) -> dict[str, Any]:
        closed = dict.fromkeys(("_bench", "_device", "_trainer"))
        return vars(self) | closed | {"_keywords": portable(self._keywords)}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Link":
        twin = copy(self)
        twin._keywords = self._keywords
        return twin

    def _connect(self) -> Device:
        options = dict(self._keywords)
        wanted = options.pop("device")
        own_g = take_function({"g_function": options.pop("g_function")})
        self._bench = Bench(**options)
        self.settings, self._device = self._bench.connect(self.settings, wanted, None, False)
        board = self._device.board
        self.network = net = build_network(self.settings, board, *self._shape, INPUT_RANGE, own_g)
        #: The most samples whose gradients one accumulator can sum.
        self.longest_batch = board.core.max_terms // net.steps // net.group * net.group
        return self._device

    def _count(self) -> int:
        """Of allocations on the caller's device. Nobody else can reach one opened by name."""
        device = self._keywords["device"]
        if isinstance(device, str):
            return 0
        if not isinstance(device.allocate, _Counted):
            device.allocate = _Counted(device)
        return int(device.allocate.calls)


class _Counted:
    """Takes the place of a device's `allocate`, since each call voids all earlier arrays."""

    def __init__(self, device: Device) -> None:
        self._allocate, self.calls = device.allocate, 0

    def __call__(self, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        self.calls += 1
        return self._allocate(buffers)
