"""What the studies that are sweeps share."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from lightloop.errors import InputError
from lightloop.studies import Request, mean_and_spread
from lightloop.sweep import Candidate, Findings, Trial, sweep
from lightloop.sweep.findings import described
from lightloop.sweep.plan import Vary

#: The delay reservoir as the paper's bench trains it.
BENCH: dict[str, Any] = {"feed": "rows", "shift": 0}
METHOD: dict[str, Any] = {"rule": "random", "g": "physical"}


class Lines(dict[str, list[Candidate]]):
    """The curves of a figure by name, each with a candidate for every point."""

    def errors(self) -> dict[str, list[list[float]]]:
        """Return the test errors, by curve, point and seed."""
        return {name: [errors_of(each) for each in line] for name, line in self.items()}

    def angles(self) -> dict[str, list[float]]:
        """Return the mean alignment angles, by curve and point."""
        return {n: [statistics.fmean(angles_of(each)) for each in line] for n, line in self.items()}

    def rows(self, errors: str, angles: str, titles: dict[str, str]) -> list[list[str]]:
        """Tabulate the errors and then the angles, with these words before each curve's title."""
        return [
            *([errors + titles[n], *map(error_cell, line)] for n, line in self.items()),
            *([angles + titles[n], *map("{:.0f}°".format, a)] for n, a in self.angles().items()),
        ]


def swept(request: Request, name: str, vary: Vary, **keywords: Any) -> Findings:
    """Run or resume a sweep, in a folder for its data set and size. Refuse any failed trial."""
    source = f"-{request.data.resolve().name}" if request.data else ""
    size = "-full" * request.full + f"-first-{request.limit}" * bool(request.limit)
    if "data" not in keywords:
        keywords |= {"data": request.source, "limit": request.limit}
    findings = sweep(vary, request.out / f"{name}{source}{size}", **keywords)
    for trial in findings.trials:
        if trial.error:
            raise InputError(f"training failed at {described(trial.point)}: {trial.error}")
    return findings


def error_of(trial: Trial) -> float:
    """Return a trial's test error, in per cent."""
    return 100 * (1 - trial.test["accuracy"])


def errors_of(candidate: Candidate) -> list[float]:
    return [error_of(trial) for trial in candidate.trials]


def error_cell(candidate: Candidate) -> str:
    return mean_and_spread(errors_of(candidate), 1)


def layer_angles(trial: Trial) -> list[list[float]]:
    """Return a trial's alignment angles in degrees, by epoch and by hidden layer."""
    return [[v for name, v in each.measures.items() if "angle/" in name] for each in trial.history]


def angles_of(candidate: Candidate) -> list[float]:
    """Return each epoch's mean alignment angle, over layers and seeds."""
    return list(np.mean([layer_angles(trial) for trial in candidate.trials], axis=(0, 2)))


def band(axes: Axes, x: ArrayLike, y: ArrayLike, form: str = ".-", **style: Any) -> None:
    """Plot the mean of each row of y, and shade from its least to its greatest value."""
    rows = np.asarray(y)
    (line,) = axes.plot(x, rows.mean(axis=1), form, **style)
    axes.fill_between(x, rows.min(axis=1), rows.max(axis=1), color=line.get_color(), alpha=0.2)


def plot_errors(
    axes: Axes, places: Sequence[float], found: Sequence[Candidate], form: str, label: str
) -> None:
    band(axes, places, [errors_of(each) for each in found], form, label=label)
    axes.set_ylabel("test error (%)")
    axes.grid(visible=True, alpha=0.3)
