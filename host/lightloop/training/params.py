"""Scikit-learn's protocol for estimators, without scikit-learn."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.checks import column_names
from lightloop.data.named import NamedArray
from lightloop.data.readers.axes import refuse_axes
from lightloop.device.interface import Device
from lightloop.device.wrappers import portable
from lightloop.training.runs import Run

P = TypeVar("P", bound="Params")


class Params:
    """Remembers the constructor's keywords, and only those: a default would overrule a preset.

    An estimator is those keywords and its run. Copies and pickles take nothing else, so each opens
    a named device for itself. Copies share a device that the caller opened, and pickles leave it.
    """

    _params: dict[str, Any]
    _run: Run[Any] | None
    notes: dict[str, Any]
    _estimator_type = "regressor"

    def __new__(cls: type[P], **params: Any) -> P:
        made = super().__new__(cls)
        made._params = params
        return made

    def close(self) -> None:
        """Release what is open."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._params)

    def set_params(self: P, **changes: Any) -> P:
        """Change keywords. Settings apply from the next `fit`, and the device and bench at once."""
        changed = _built(type(self), self._params | changes)
        changed.__setstate__(self.__getstate__())
        self.close()
        self.__dict__ = vars(changed)
        return self

    @property
    def classes_(self) -> Array:
        if self._run is None or not len(self._run.classes):
            raise AttributeError(f"this {type(self).__name__} has not been fitted to labels")
        return self._run.classes

    @property
    def n_features_in_(self) -> int:
        """The values in one sample, or in one step of a series."""
        if self._run is None:
            raise AttributeError(f"this {type(self).__name__} has not been fitted")
        return math.prod(self._run.scaling.shape)

    @property
    def feature_names_in_(self) -> Array:
        if self._run is None or not self._run.notes.get("columns"):
            raise AttributeError(f"this {type(self).__name__} has not been fitted to named columns")
        return np.array(self._run.notes["columns"], object)

    def _note_columns(self, x: object) -> None:
        """Before a fit: a data frame's names, by which `lightloop predict` reads a table."""
        if self._run is not None:  # it keeps its own notes, in case this fit is refused
            self.notes = {name: note for name, note in self.notes.items() if name != "columns"}
        if names := column_names(x):
            if not isinstance(x, NamedArray):  # whose file has been judged as a whole
                refuse_axes(names, np.asarray(x, float))
            self.notes["columns"] = names

    def __sklearn_is_fitted__(self) -> bool:
        return self._run is not None

    def __sklearn_clone__(self: P) -> P:
        return _built(type(self), self._params)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        classifies = self._estimator_type == "classifier"
        return Tags(
            estimator_type=self._estimator_type,
            target_tags=TargetTags(required=True, multi_output=not classifies),
            classifier_tags=ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else RegressorTags(),
            input_tags=InputTags(three_d_array=True),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"_run": self._run, "notes": self.notes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return _built, (type(self), portable(self._params)), self.__getstate__()

    def __deepcopy__(self: P, memo: dict[int, Any]) -> P:
        twin = self.__sklearn_clone__()
        twin.__setstate__(deepcopy(self.__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({as_keywords(self._params)})"


def as_keywords(params: Mapping[str, Any]) -> str:
    """As they were typed, with an open device by its class and a function by its name."""

    def shown(value: Any) -> str:
        if isinstance(value, Device):
            return f"<{type(value).__name__}>"
        return str(getattr(value, "__name__", None) or repr(value))

    return ", ".join(f"{name}={shown(value)}" for name, value in params.items())


def _built(cls: type[P], params: Mapping[str, Any]) -> P:
    return cls(**params)
