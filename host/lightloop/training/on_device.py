"""Estimators that stream through physics, and that know the physics they were trained on."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, TypeVar, cast

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices, Spec
from lightloop.base.files import Source
from lightloop.calibration.session import BENCH, State, modelled_bench, take_session
from lightloop.device.interface import Device, declared
from lightloop.errors import InputError
from lightloop.settings import LoopSettings, Tracking
from lightloop.training import probe
from lightloop.training.estimator import COMMON, Estimator
from lightloop.training.runs import Run, S

#: The keywords that every estimator on a device takes beside its settings.
ON_DEVICE = BENCH | COMMON
ON_DEVICE["transfer"] = Spec(False, "use trained weights even though the physics has changed", bool)

D = TypeVar("D", bound="OnDevice[Any]")

_REMEDY = "give the one that they were trained on, or move them with transfer=True (--transfer)"


class OnDevice(Estimator[S]):
    """An estimator that streams through the delay loop."""

    adjustable: ClassVar[Collection[str]] = (*LoopSettings.specs(), "seed", "batch")
    #: The change in the physics' response, as a share of its deviation, that the weights bear.
    tolerance: ClassVar[float] = 0.3

    def __init__(self, *, progress: bool = True, transfer: bool = False, **keywords: Any) -> None:
        self._session, self._transfers = take_session(keywords, progress), transfer
        super().__init__(progress=progress, **keywords)
        self._changes: Choices = {}

    @classmethod
    def load(cls: type[D], folder: Source, device: str | Device | None = None, **changes: Any) -> D:
        """Open a saved run on the bench that it was trained on, unless `changes` say otherwise."""
        net = super().load(folder, device, **changes)
        # Only these are judged. What was given for training need not matter to another bench.
        net._changes = {
            n: v for n, v in net._given.items() if n in changes.keys() & LoopSettings.specs()
        }
        return net

    @property
    def device(self) -> str | Device:
        return cast(str | Device, self._params.get("device", BENCH["device"].default))

    @property
    def _changes_loop(self) -> bool:
        return bool(self._changes.keys() - Tracking.specs())

    @property
    def _moved_on_purpose(self) -> bool:
        """Whether `load` was asked to try the weights on a nominal model of another loop."""
        is_nominal = self.run.physics == Device.physics and self._session.state() is None
        return is_nominal and self._changes_loop

    def close(self) -> None:
        self._session.close()

    @abstractmethod
    def _resolve(self, choices: Choices, saved: State | None = None) -> S:
        """Open the session, and make the choices that depend on the bench."""

    @classmethod
    def _keywords_for(cls, run: Run[S], changes: dict[str, Any]) -> dict[str, Any]:
        """By default a run opens on its own modelled bench, and never on hardware."""
        own, saved = dict(run.given), run.settings.chosen()
        if run.physics == Device.physics and "optics" not in changes:
            device = changes.get("device", "ideal" if run.ideal else BENCH["device"].default)
            own |= {"device": device} if run.ideal else {}
            kind = declared(device) if isinstance(device, str) else Device
            if kind.simulated and kind.has_noise and run.bench:
                own["optics"] = modelled_bench(run.bench, saved["phase"])
        if (own | changes).get("optics") is not None:
            own.pop("snr_db", None)  # the optics have their own
        return own | changes

    def _device(self) -> Device:
        """The device of `run`, which is opened if it is not open."""
        run, session = self.run, self._session
        if not session.is_open:
            with session.closed_on_failure():
                given, session.given = session.given, self._changes
                try:
                    settings = self._resolve(run.settings.chosen(), run.bench)
                finally:
                    session.given = given
                if session.device.physics != run.physics and not self._transfers:
                    raise InputError(
                        f"these weights were trained through the {run.physics}, and this device is "
                        f"the {session.device.physics}; {_REMEDY}"
                    )
                if self._changes_loop or not session.continues(run.bench):
                    self._require_same_physics(settings)
                run.settings = settings
        return session.device

    def _response(self, settings: Any) -> Array | None:
        """Probe the open bench."""
        device = self._session.device
        loop = settings.loop_at(device.board.core.operand_bits)
        return probe.loop_response(device, loop, settings.phase, settings.nodes)

    def _remember_physics(self) -> None:
        with self._session.aside():
            self.run.probe = self._response(self.run.settings)
        self.run.ideal = self._session.is_open and not self._session.device.has_noise

    def _require_same_physics(self, settings: S) -> None:
        if self.run.probe is not None and not (self._transfers or self._moved_on_purpose):
            with self._session.aside():
                now = self._response(settings)
            if now is not None and (difference := self._difference(self.run.probe, now)):
                raise InputError(
                    f"these weights were trained on other physics: {difference}; {_REMEDY}"
                )

    def _difference(self, then: Array, now: Array) -> str:
        """Describe a change that the weights would not bear, if there is one."""
        moved = probe.change(then, now)
        found = f"its response to a probe has changed by {100 * moved:.3g} %"
        return found if moved > self.tolerance else ""

    def _take_over(self, run: Run[S]) -> None:
        super()._take_over(run)
        self._session.resume(run.bench)

    def _checkpoint(self, out: Source | None) -> None:
        self.run.bench = self._session.state()
        super()._checkpoint(out)
