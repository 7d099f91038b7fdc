"""What the studies that are sweeps share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from lightloop.errors import InputError
from lightloop.studies import Request, mean_and_spread
from lightloop.sweep import Candidate, Findings, Trial, sweep
from lightloop.sweep.findings import candidates, described
from lightloop.sweep.plan import Vary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


#: The delay reservoir as the paper's bench trains it.
BENCH: dict[str, Any] = {"feed": "rows", "shift": 0}
METHOD: dict[str, Any] = {"rule": "random", "g": "physical"}


def swept(request: Request, name: str, vary: Vary, **keywords: Any) -> Findings:
    """Each data set and size has a folder of its own, and resumes from it."""
    source = f"-{request.data.resolve().name}" if request.data else ""
    size = "-full" * request.full + f"-first-{request.limit}" * bool(request.limit)
    if "data" not in keywords:
        keywords |= {"data": request.source, "limit": request.limit}
    return sweep(vary, request.out / f"{name}{source}{size}", **keywords)


def in_order(findings: Findings) -> list[Candidate]:
    """As they were planned. A figure must not pass over a failure."""
    for trial in findings.trials:
        if trial.error:
            raise InputError(f"training failed at {described(trial.point)}: {trial.error}")
    return candidates(findings.trials)


def error_of(trial: Trial) -> float:
    """On the test set, in per cent."""
    return 100 * (1 - trial.test["accuracy"])


def errors_of(candidate: Candidate) -> list[float]:
    return [error_of(trial) for trial in candidate.trials]


def error_cell(candidate: Candidate) -> str:
    return mean_and_spread(errors_of(candidate), 1)


def layer_angles(trial: Trial) -> list[list[float]]:
    """In degrees, by epoch and by hidden layer."""
    return [[v for name, v in each.measures.items() if "angle/" in name] for each in trial.history]


def angles_of(candidate: Candidate) -> list[float]:
    """For each epoch, the mean alignment angle over layers and seeds."""
    return list(np.mean([layer_angles(trial) for trial in candidate.trials], axis=(0, 2)))


def band(axes: "Axes", x: ArrayLike, y: ArrayLike, form: str = ".-", **style: Any) -> None:
    """The mean of each row of y, and the range from its least to its greatest value."""
    rows = np.asarray(y)
    (line,) = axes.plot(x, rows.mean(axis=1), form, **style)
    axes.fill_between(x, rows.min(axis=1), rows.max(axis=1), color=line.get_color(), alpha=0.2)


def plot_errors(
    axes: "Axes", places: Sequence[float], found: Sequence[Candidate], form: str, label: str
) -> None:
    band(axes, places, [errors_of(each) for each in found], form, label=label)
    axes.set_ylabel("test error (%)")
    axes.grid(visible=True, alpha=0.3)
