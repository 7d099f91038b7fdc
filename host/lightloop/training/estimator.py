"""What every kind of network does for its user: fit, resume, save and load."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from numpy.typing import ArrayLike

from lightloop.base.arrays import Array, sha256
from lightloop.base.files import Source
from lightloop.calibration.session import Bench
from lightloop.data.sets import Dataset, load
from lightloop.device.interface import Device, OpticsKeys
from lightloop.errors import InputError
from lightloop.settings import L, S
from lightloop.training.curve import draw_curve
from lightloop.training.params import Params
from lightloop.training.runs import Epoch, Run, read_run, require_vacant, write_run

E = TypeVar("E", bound="Estimator[Any]")


class Examples(NamedTuple):
    """Training data, checked and in the form that its estimator trains on."""

    inputs: Array
    targets: Array
    classes: Array

    @property
    def digest(self) -> str:
        return sha256(self.inputs, self.targets)


class Estimator(Params, ABC, Generic[S]):
    """The keywords are the fields of `settings_type`. `progress` reports on standard error.

    After `fit` or `load`, `run` holds the weights, the history and the settings as chosen;
    `notes` is any JSON to save with them.
    """

    kind: ClassVar[str]
    settings_type: type[S]
    #: The settings that saved weights depend on.
    layout: ClassVar[tuple[str, ...]]

    def __init__(self, *, progress: bool = True, **settings: Any) -> None:
        self.settings = self.settings_type.named(settings)
        self.progress = progress
        self.notes: dict[str, Any] = {}
        self._given = {name: value for name, value in settings.items() if value is not None}
        self._run: Run[S] | None = None

    @classmethod
    @abstractmethod
    def claims(cls, settings: Mapping[str, Any], data: str) -> bool:
        """Whether these options of a command, and this name or path of data, mean this kind."""

    def read(self, source: Source, limit: int | None = None, target: str | None = None) -> Dataset:
        """What `--data`, `--limit` and `--target` stand for."""
        return load(source, limit, target)

    @abstractmethod
    def predict(self, x: ArrayLike) -> Any: ...

    @abstractmethod
    def evaluate(self, x: ArrayLike, y: ArrayLike) -> dict[str, float]:
        """The figures that a command reports, the main one first."""

    @abstractmethod
    def validation(self) -> dict[str, float | None]:
        """The main figure of `evaluate`, on the data that training held out."""

    @abstractmethod
    def _examples(self, x: ArrayLike, y: ArrayLike) -> Examples: ...

    @abstractmethod
    def _start(self, examples: Examples) -> None:
        """Set `_run` to an untrained one, and refuse whatever training would refuse."""

    @abstractmethod
    def _epochs(self, examples: Examples) -> Iterator[Epoch]:
        """Train on from the run's history. A checkpoint follows each epoch, and the end."""

    @property
    def run(self) -> Run[S]:
        if self._run is None:
            raise InputError(
                f"this network is not trained; call fit, or {type(self).__name__}.load"
            )
        return self._run

    def fit(
        self: E, x: ArrayLike, y: ArrayLike, *, out: Source | None = None, overwrite: bool = False
    ) -> E:
        """Train from fresh weights. The folder `out` gets a checkpoint after every epoch."""
        examples = self._examples(x, y)
        if out is not None:
            require_vacant(Path(out), overwrite)
        self.close()
        earlier = self._run
        try:
            self._start(examples)
        except BaseException:
            # Settings that are refused must not leave a run behind, or replace one.
            self._run = earlier
            self.close()
            raise
        self.run.data_sha256, self.run.notes = examples.digest, self.notes
        self._checkpoint(out)
        return self._train(examples, out)

    def resume(self: E, x: ArrayLike, y: ArrayLike, out: Source) -> E:
        """Finish the run in `out` on the same data, with the settings that it was started with."""
        run = self._read_own(out)
        for name, value in self._given.items():
            saved = getattr(run.settings, name)
            measured = name in ("gain", "delay") and run.bench and run.bench.get("record")
            if value != saved and not measured:
                raise InputError(f"the run in {out} has {name} {saved}, not {value}; leave it out")
        examples = self._examples(x, y)
        if examples.digest != run.data_sha256:
            raise InputError(f"the run in {out} was started on other data; give the same again")
        self.close()
        self._take_over(run)
        return self._train(examples, out)

    def save(self, folder: Source, *, overwrite: bool = False) -> None:
        require_vacant(Path(folder), overwrite)
        write_run(Path(folder), self.run)
        draw_curve(Path(folder), self.run)

    @classmethod
    def load(cls: type[E], folder: Source, device: str | Device | None = None, **bench: Any) -> E:
        """A saved run. `bench` changes settings that leave its shape alone, such as `loop`."""
        run = cls._read_own(folder)
        if device is not None:
            bench["device"] = device
        net = cls(**asdict(run.settings) | bench)
        for name in cls.layout:
            if (saved := getattr(run.settings, name)) != getattr(net.settings, name):
                raise InputError(f"the saved weights need {name} {saved}; leave it out")
        run.settings = net.settings
        net._run, net.notes = run, run.notes
        return net

    def close(self) -> None:
        """Release a device that was opened by name. The next use opens it again."""

    def __enter__(self: E) -> E:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    def _read_own(cls, folder: Source) -> Run[S]:
        run = read_run(Path(folder))
        if run.kind != cls.kind:
            raise InputError(
                f"the run in {folder} is a {run.kind} run, not a {cls.kind} one; "
                "open it with lightloop.load_run"
            )
        return run

    def _take_over(self, run: Run[S]) -> None:
        self._run, self.notes = run, run.notes

    def _train(self: E, examples: Examples, out: Source | None) -> E:
        run = self.run
        if not run.finished:
            for epoch in self._epochs(examples):
                run.history.append(epoch)
                self._checkpoint(out)
            run.finished = True
            self._checkpoint(out)
        if out is not None:
            draw_curve(Path(out), run)
        return self

    def _checkpoint(self, out: Source | None) -> None:
        if out is not None:
            write_run(Path(out), self.run)


class OnDevice(Estimator[L]):
    """An estimator that streams through the delay loop.

    `device` is a name, or an open `Device` that stays the caller's to close. `optics` sets the
    modelled bench: a TOML file, or its keys. `calibration` names a record to apply. `set_bias`
    moves the modulator's bias supply to a level from 0 to 1.
    """

    def __init__(
        self,
        *,
        device: str | Device = "model",
        progress: bool = True,
        optics: Source | OpticsKeys | None = None,
        calibration: Source | None = None,
        set_bias: Callable[[float], object] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(progress=progress, **settings)
        self.device = device
        self._bench = Bench(optics, calibration, set_bias, progress)
        self._connected: Device | None = None

    def close(self) -> None:
        connected, self._connected = self._connected, None
        if connected is not None and isinstance(self.device, str):
            connected.close()

    def _connect(self, settings: L, free_nodes: bool = False) -> tuple[L, Device]:
        """For a new run: the device, and the settings with every choice about the loop made.

        With `free_nodes`, a measured fibre may change a node count that the user left open.
        """
        free_nodes &= "nodes" not in self._given
        settings, self._connected = self._bench.connect(settings, self.device, None, free_nodes)
        return settings, self._connected

    def _device(self) -> Device:
        """The device of `run`, opened if it is not open."""
        run = self.run
        if self._connected is None:
            run.settings, self._connected = self._bench.connect(
                run.settings, self.device, run.bench, False
            )
        if self._connected.physics != run.physics:
            raise InputError(
                f"these weights were trained through the {run.physics}, and this device is the "
                f"{self._connected.physics}; give the device that they were trained on"
            )
        return self._connected

    def _take_over(self, run: Run[L]) -> None:
        super()._take_over(run)
        self._bench.resume(run.bench, self.device)

    def _checkpoint(self, out: Source | None) -> None:
        self.run.bench = self._bench.state()
        super()._checkpoint(out)
