"""The kinds of network, and which one some settings ask for."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightloop.base.files import Source
    from lightloop.training.estimator import Estimator

#: By the name that a run records. The first that claims some settings trains them.
KINDS = {
    "series": "lightloop.series.estimator:SeriesReservoir",
    "float": "lightloop.float_networks.estimator:FloatNetwork",
    "forward-forward": "lightloop.forward_forward.estimator:ForwardForward",
    "reservoir": "lightloop.reservoir.estimator:DeepReservoir",
}


def estimator_of(kind: str) -> "type[Estimator[Any]]":
    estimator: type[Estimator[Any]] = pkgutil.resolve_name(KINDS[kind])
    return estimator


def estimator_for(settings: Mapping[str, Any], data: str = "") -> "type[Estimator[Any]]":
    """The class that trains these settings on the data that has this name or path."""
    return next(each for each in map(estimator_of, KINDS) if each.claims(settings, data))


def load_run(folder: "Source", device: Any = None, **changes: Any) -> "Estimator[Any]":
    """A saved run of any kind, as its class's `load` opens it."""
    from lightloop.training.runs import kind_of

    return estimator_of(kind_of(Path(folder))).load(folder, device, **changes)
