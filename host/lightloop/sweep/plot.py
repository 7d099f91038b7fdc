"""The picture of a sweep: the validation figure against each setting, and by generation."""

import math
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightloop.base.reports import drawing
from lightloop.sweep.findings import Findings, ranked

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 3
_MOST_LABELS = 16  # a setting that has more texts than this gets no panel
_LONGEST_LABEL = 24
_LOG_RATIO = 30  # of the largest value to the smallest


def draw_findings(path: Path, findings: Findings) -> None:
    names = [name for name in findings.varied if name != "seed" and _is_plotted(findings, name)]
    moved = len(findings.generations) > 1
    names = names or ([] if moved else findings.varied[:1])
    panels = len(names) + moved
    rows, columns = math.ceil(panels / _COLUMNS), min(panels, _COLUMNS)
    with drawing(path, 4.5 * columns, 3.4 * rows) as figure:
        for place in range(panels):
            label = f"validation {findings.best.figure.replace('_', ' ')}"
            axes = figure.add_subplot(rows, columns, place + 1, ylabel=label)
            if place < len(names):
                _against(axes, findings, names[place])
            else:
                _by_generation(axes, findings)
            axes.grid(alpha=0.3)
            axes.legend(fontsize="small")


def _values(findings: Findings, name: str) -> list[Any]:
    return list(dict.fromkeys(trial.point.get(name) for trial in findings.trials))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_plotted(findings: Findings, name: str) -> bool:
    values = _values(findings, name)
    return len(values) > 1 and (all(map(_is_number, values)) or len(values) <= _MOST_LABELS)


def _against(axes: "Axes", findings: Findings, name: str) -> None:
    values, best = _values(findings, name), findings.best
    numeric = all(map(_is_number, values))
    places = {value: value if numeric else place for place, value in enumerate(values)}
    done = [trial for trial in findings.trials if not trial.error]
    axes.plot(
        [places[trial.point.get(name)] for trial in done],
        [trial.validation[best.figure] for trial in done],
        ".",
        color="0.6",
        label="trial",
    )
    if name != "seed":
        leaders = {places[c.point.get(name)]: c.validation for c in reversed(findings.ranking)}
        if len(findings.generations) == 1:
            line = zip(*sorted(leaders.items()), strict=True)
            axes.plot(*line, "o-" if numeric else "o", label="best mean at this value")
        axes.plot(places[best.point.get(name)], best.validation, "r*", markersize=12, label="best")
    axes.set_xlabel(name)
    if not numeric:
        labels = [f"{value!s:.{_LONGEST_LABEL}}".replace("$", r"\$") for value in values]
        axes.set_xticks(range(len(values)), labels, rotation=30, ha="right")
    elif 0 < min(values) * _LOG_RATIO <= max(values):
        axes.set_xscale("log")
    elif all(isinstance(value, int) for value in values):
        axes.locator_params("x", integer=True)


def _by_generation(axes: "Axes", findings: Findings) -> None:
    leaders = findings.leaders
    scored = (ranked(findings.generations[number - 1]) for number in leaders)
    means = [statistics.fmean(each.validation for each in found) for found in scored]
    axes.plot(list(leaders), means, "o-", color="0.6", label="the swarm's mean")
    axes.plot(list(leaders), [c.validation for c in leaders.values()], "o-", label="best so far")
    axes.set_xlabel("generation")
    axes.locator_params("x", integer=True)
