"""What Figs. 2, 3 and S1 share: sweeps of float networks, and g = sin(x + theta) by two rules."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes

from lightloop.base.reports import table
from lightloop.data.sets import Dataset, load
from lightloop.errors import InputError
from lightloop.studies import Request, mean_and_spread
from lightloop.studies.swept import band, error_of, layer_angles, swept
from lightloop.sweep import Trial
from lightloop.sweep.plan import Vary

#: The rules that use a g, and their names and colours in a figure.
RIVALS = {"adfa": ("aDFA", "C3"), "backprop-g": ("backpropagation with g", "C0")}

_PHASES = [n * math.pi / 4 for n in range(5)]  # with f = cos, they take eta from -1 to 1
_SAMPLES = 12_000  # that train or validate, unless the study is full
_HELD_OUT = 10  # one sample in so many

#: The grid of a `Scan`.
SINES: dict[str, Any] = {"rule": list(RIVALS), "g_shape": ["sine"], "g_phase": _PHASES}


class Outcome(TypedDict):
    eta: float
    error: float  # % of the test set, which only the finished network meets
    curve: list[float]  # % of the held-out samples, after each epoch
    angles: list[list[float]]  # degrees, by epoch and by hidden layer


#: By rule, by phase and by seed.
Scan = dict[str, list[list[Outcome]]]


class Outcomes:
    """Runs the one sweep that holds all of a figure's trials, and looks up their outcomes."""

    def __init__(self, request: Request, name: str, vary: Vary, epochs: int, **fixed: Any) -> None:
        request.parts()
        data, most = load(request.source, request.limit), None if request.full else _SAMPLES
        if len(data.y_train) < _HELD_OUT:
            raise InputError(f"this figure needs {_HELD_OUT} training samples; give more")
        data = Dataset(data.x_train[:most], data.y_train[:most], data.x_test, data.y_test)
        fixed |= {"epochs": epochs, "validation": 1 / _HELD_OUT, "angles": True}
        found = swept(request, name, vary, data=data, **fixed).planned
        self._trials = [trial for candidate in found for trial in candidate.trials]
        self.method = (
            f"{epochs} epochs on {len(data.y_train):,} samples, a tenth of them held out, "
            f"and {len(data.y_test):,} test samples"
        )

    def at(self, **point: Any) -> list[Outcome]:
        """Return the outcomes of the trials that had these values, in the order planned."""
        return [_outcome(trial) for trial in self._trials if point.items() <= trial.point.items()]

    def scan(self) -> Scan:
        return {rule: [self.at(rule=rule, g_phase=phase) for phase in _PHASES] for rule in RIVALS}


def draw_angles(panels: Sequence[Axes], scan: Scan) -> None:
    """Draw panels d, e and f: the mean angle against eta, and layer 2's course under each rule."""
    overall, *courses = panels
    for (rule, points), axes, letter in zip(scan.items(), courses, "ef", strict=True):
        name, colour = RIVALS[rule]
        means = [[np.mean(trial["angles"]) for trial in seeds] for seeds in points]
        band(overall, [seeds[0]["eta"] for seeds in points], means, label=name, color=colour)
        for seeds in points:
            second = np.array([trial["angles"] for trial in seeds])[..., 1].T
            band(axes, np.arange(len(second)) + 1, second, label=f"η = {_rounded(seeds[0]['eta'])}")
        axes.set(title=f"({letter}) layer 2, {name}", xlabel="epoch")
    overall.set(title="(d) mean over layers and epochs", xlabel="η")
    for axes in panels:
        axes.axhline(90, color="grey", linestyle=":")
        axes.set(ylabel="alignment angle (degrees)", ylim=(-5, 185), yticks=range(0, 181, 45))
    for axes in panels[:2]:
        axes.legend(fontsize="small")


def scan_table(scan: Scan) -> str:
    def row(rule: str, seeds: list[Outcome]) -> list[str]:
        angles = np.array([trial["angles"] for trial in seeds])
        errors = mean_and_spread([trial["error"] for trial in seeds], 1)
        figures = (f"{angle:.1f}" for angle in (angles.mean(), angles.max()))
        return [RIVALS[rule][0], _rounded(seeds[0]["eta"]), errors, *figures]

    head = ["g = sin(x + θ)", "η", "Test error %", "Mean angle", "Largest angle"]
    return table(head, (row(rule, seeds) for rule, points in scan.items() for seeds in points))


def _outcome(trial: Trial) -> Outcome:
    eta = trial.history[-1].measures["eta"]
    curve = [100 * (1 - (epoch.validation_accuracy or 0)) for epoch in trial.history]
    return Outcome(eta=eta, error=error_of(trial), curve=curve, angles=layer_angles(trial))


def _rounded(eta: float) -> str:
    return f"{round(eta, 2) + 0:g}"  # adding 0 takes the sign off a zero
