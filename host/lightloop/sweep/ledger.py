"""A sweep's folder: what all its trials share, and a file for each one that has finished."""

import hashlib
import json
import os
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from lightloop.base.arrays import sha256
from lightloop.base.files import Results, write_json
from lightloop.data.sets import Dataset
from lightloop.errors import InputError
from lightloop.sweep.space import Point
from lightloop.sweep.trial import Trial
from lightloop.training.runs import Epoch
from lightloop.training.surrogate import take_function

RECORD = "sweep.json"

_VERSION = "the Lightloop version"


class Ledger:
    """Keeps finished trials. It refuses a folder of other files, or of another sweep's trials."""

    def __init__(self, folder: Path, kind: str, keywords: dict[str, Any], data: Dataset) -> None:
        self._folder, self._trials = folder, Results(folder / "trials")
        self._shared = shared = {
            _VERSION: version("lightloop"),
            "the kind of network": kind,
            "the data's digest": _digest(list(data)),
            **json.loads(json.dumps(keywords, default=_name)),
        }
        if own_g := take_function(dict(keywords)):  # whose name says nothing of edits to it
            shared["g_function"] = f"the curve {_digest(own_g(np.linspace(-4, 4)).round(6))}"
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            self._recorded()
        if any(folder.glob("trials/*.json")):
            self._require_same()
        else:
            folder.mkdir(parents=True, exist_ok=True)
            write_json(folder / RECORD, shared)

    def find(self, point: Point) -> Trial | None:
        try:
            saved = self._trials.find(point)
            history = [Epoch(**epoch) for epoch in saved["history"]]
            return Trial(**saved | {"point": point, "history": history})
        except (KeyError, TypeError):
            return None  # a missing or damaged trial is trained again

    def keep(self, trial: Trial) -> None:
        """A failure is not kept, so the next run of the sweep tries it again."""
        if not trial.error:
            self._require_same()  # another sweep can take a folder that has no trial yet
            self._trials.keep(trial.point, asdict(trial))

    def _recorded(self) -> dict[str, Any]:
        try:
            saved = dict(json.loads((self._folder / RECORD).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
            saved = {}
        if _VERSION not in saved:  # a user's own config may well be called sweep.json
            raise InputError(
                f"{self._folder} exists and is not a sweep, or its {RECORD} is damaged; "
                "choose a new or empty folder"
            )
        return saved

    def _require_same(self) -> None:
        saved, shared = self._recorded(), self._shared
        for name in shared | saved:
            if saved.get(name) != shared.get(name):
                then, now = (each.get(name, "not fixed") for each in (saved, shared))
                raise InputError(
                    f"{name} was {then} for the trials in {self._folder}, and is {now} now; "
                    "give the same again, or use another folder"
                )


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
