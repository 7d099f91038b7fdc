"""A sweep's folder: what all its trials share, and a file for each one that has finished."""

import csv
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from lightloop.base.arrays import sha256
from lightloop.base.files import PARTIAL, Results, key, write_json
from lightloop.base.imported import imported
from lightloop.base.locks import LOCK
from lightloop.data.sets import Dataset
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.sweep.findings import described
from lightloop.sweep.fingerprint import fingerprint
from lightloop.sweep.space import Point
from lightloop.sweep.trial import Trial
from lightloop.training.runs import Epoch
from lightloop.training.surrogate import take_function

RECORD, TABLE = "sweep.json", "table.csv"

_VERSION = "the Lightloop version"
_FINGERPRINT = "the fingerprint of"


class Ledger:
    """Keeps finished trials. It refuses a folder of other files, or of another sweep's trials.

    The caller holds the folder's lock. Another version's folder is read, and takes no new trial.
    """

    def __init__(self, folder: Path, kind: str, keywords: dict[str, Any], data: Dataset) -> None:
        self._folder, self._trials = folder, Results(folder / "trials")
        self._version = version("lightloop")
        shared = {
            _VERSION: self._version,
            "the kind of network": kind,
            "the data's digest": _digest(list(data)),
            **json.loads(json.dumps(keywords, default=_name)),
            **_functions(keywords),
        }
        if any(path.name != LOCK and path.suffix != PARTIAL for path in folder.iterdir()):
            self._recorded()
        if not any(folder.glob("trials/*.json")):
            write_json(folder / RECORD, shared)
        saved = self._recorded()
        self._written_by = saved[_VERSION]
        self._require_same(saved, shared | {_VERSION: self._written_by})
        self._varied: dict[str, dict[str, str]] = {}

    def find(self, point: Point) -> Trial | None:
        """A trial that has ended, or None for one that is to be trained."""
        functions = self._varied[key(point)] = _functions(point)
        try:
            saved = self._trials.find(point)
            history = [Epoch(**epoch) for epoch in saved["history"]]
            then = dict(saved.pop("functions", functions))
            trial = Trial(**saved | {"point": point, "history": history})
        except (KeyError, TypeError):  # it is missing or damaged
            return None if self._written_by == self._version else self._failure(point)
        self._require_same(then, functions)
        return trial

    def keep(self, trial: Trial) -> None:
        """A failure is not kept, so the next run of the sweep tries it again."""
        if not trial.error:
            functions = self._varied[key(trial.point)]
            self._trials.keep(trial.point, asdict(trial) | {"functions": functions})

    def _failure(self, point: Point) -> Trial:
        """The trial as it failed under another version, which only the table remembers."""
        with suppress(FileNotFoundError, ValueError, csv.Error):
            with (self._folder / TABLE).open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file):
                    cells = {name: str(cell).removeprefix("'") for name, cell in row.items()}
                    if row.get("error") and all(cells.get(n) == str(v) for n, v in point.items()):
                        return Trial(point, error=cells["error"])
        raise InputError(
            f"the Lightloop version was {self._written_by} for the trials in {self._folder}, and "
            f"is {self._version} now, so the trial with {described(point)} cannot join them; "
            "ask only for the trials that are there, or use another folder"
        )

    def _recorded(self) -> dict[str, Any]:
        try:
            saved = dict(json.loads((self._folder / RECORD).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            saved = {}
        if _VERSION not in saved:  # a user's own config may well be called sweep.json
            raise InputError(
                f"{self._folder} exists and is not a sweep, or its {RECORD} is damaged; "
                "choose a new or empty folder"
            )
        return saved

    def _require_same(self, saved: dict[str, Any], given: dict[str, Any]) -> None:
        for name in given | saved:
            # Another version took no fingerprints, or may have taken them differently.
            exempt = name.startswith(_FINGERPRINT) and self._written_by != self._version
            if saved.get(name) != given.get(name) and not exempt:
                then, now = (each.get(name, "not fixed") for each in (saved, given))
                raise InputError(
                    f"{name} was {then} for the trials in {self._folder}, and is {now} now; "
                    "give the same again, or use another folder"
                )


def _functions(settings: dict[str, Any]) -> dict[str, str]:
    """Identify functions and open devices by value, since a name says nothing of edits."""
    found = {}
    for name, value in settings.items():
        if name == "g_function" and (g := take_function({name: value})):
            found[name] = f"the curve {_digest(g(np.linspace(-4, 4)).round(6))}"
        elif name in ("transform_function", "set_bias") or isinstance(value, Device):
            found[f"{_FINGERPRINT} {name}"] = fingerprint(imported(value))
    return found


def _digest(data: Any) -> str:
    """Hash an array, or a list of them, such as sequences of unequal length."""
    if isinstance(data, list | tuple) and len(data) and not np.isscalar(data[0]):
        parts = [_digest(each) for each in data]
    else:
        array = np.atleast_1d(data)
        array = array.astype(str) if array.dtype.hasobject else array  # not the objects' addresses
        parts = [repr((array.shape, array.dtype.str)), sha256(array)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def _name(value: Any) -> str:
    """Name a path, a callback or an open device, which JSON cannot hold."""
    if isinstance(value, os.PathLike):
        return str(value)
    return str(getattr(value, "__qualname__", type(value).__qualname__))
