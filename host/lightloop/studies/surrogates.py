"""Fig. 2 of the aDFA paper: how much the choice of g matters to a dense network."""

import statistics
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lightloop.base.reports import drawing, table
from lightloop.studies import Request, Result
from lightloop.studies.robustness import RIVALS, SINES, Outcome, Outcomes, draw_angles, scan_table

_ACTIVATIONS = {"cos": ("o", "C1"), "tanh": ("^", "C2")}  # their markers and colours
_SHAPES = ("derivative", "sine", "cosine", "tanh", "triangle")
_CENTRES = (-1, -0.5, 0, 0.5, 1)  # of the bins of eta

#: By rule and by activation: the named shapes, and then the random series.
Survey = dict[str, dict[str, list[Outcome]]]


def fig2(request: Request) -> Result:
    nodes, epochs, series, seeds = (800, 20, 40, 5) if request.full else (200, 8, 7, 2)
    rivals = {"rule": list(RIVALS), "activation": list(_ACTIVATIONS)}
    repeats = {"seed": range(seeds if request.full else 1)}
    grids: list[dict[str, Any]] = [
        {**rivals, "g_shape": _SHAPES, **repeats},
        {**rivals, "g_shape": ["random"], "g_seed": range(series), **repeats},
        {**rivals, "rule": ["readout"]},
        {**SINES, "seed": range(seeds)},
    ]
    trials = Outcomes(request, "dense", grids, epochs, network="dense", layers=4, nodes=nodes)
    survey = {r: {f: trials.at(rule=r, activation=f) for f in _ACTIVATIONS} for r in RIVALS}
    control = {f: trials.at(rule="readout", activation=f)[0] for f in _ACTIVATIONS}
    scan = trials.scan()

    with drawing(request.out / "fig2.png", 12, 7) as figure:
        top, bottom = np.asarray(figure.subplots(2, 3))
        _draw_errors(top[0], survey, control)
        for axes, letter, rule in zip(top[1:], "bc", RIVALS, strict=True):
            for f, (_, colour) in _ACTIVATIONS.items():
                curves = [t["curve"] for t in trials.at(rule=rule, activation=f, g_shape="random")]
                lines = axes.plot(range(1, epochs + 1), np.transpose(curves), colour)
                lines[0].set_label(f"f = {f}")
            axes.set(title=f"({letter}) random g, {RIVALS[rule][0]}", xlabel="epoch")
            axes.set(ylabel="validation error (%)", ylim=(0, 100))
        top[1].legend(fontsize="small")
        draw_angles(bottom, scan)

    controls = ", ".join(f"{trial['error']:.1f} % with {f}" for f, trial in control.items())
    return Result(
        {"survey": survey, "readout": control, "scan": scan},
        f"Simulated in float32: 4 layers of {nodes}, {trials.method}.",
        _survey_table(survey),
        f"Training the readout alone gives a test error of {controls}.",
        scan_table(scan),
    )


def _binned(trials: list[Outcome]) -> dict[float, list[float]]:
    """Group the test errors by the centre nearest to their eta, leaving out empty bins."""
    bins = {c: [t["error"] for t in trials if round(2 * t["eta"]) == 2 * c] for c in _CENTRES}
    return {centre: errors for centre, errors in bins.items() if errors}


def _draw_errors(axes: Axes, survey: Survey, control: dict[str, Outcome]) -> None:
    for (rule, (name, colour)), (f, (marker, _)) in product(RIVALS.items(), _ACTIVATIONS.items()):
        etas, errors = zip(*((each["eta"], each["error"]) for each in survey[rule][f]), strict=True)
        label = name if f == "cos" else None
        axes.plot(etas, errors, colour + marker, fillstyle="none", label=label)
    best = min(trial["error"] for trial in control.values())
    axes.axhline(best, color="grey", linestyle=":", label="readout only")
    axes.set(title="(a) f = cos ○ and tanh △", xlabel="η", ylabel="test error (%)", ylim=(0, 125))
    axes.set_yticks(range(0, 101, 20))
    axes.legend(fontsize="small", loc="upper right")


def _survey_table(survey: Survey) -> str:
    def cell(errors: list[float]) -> str:
        return f"{statistics.median(errors):.1f} ({min(errors):.1f} to {max(errors):.1f})"

    rows = []
    for f in _ACTIVATIONS:
        bins = [_binned(survey[rule][f]) for rule in RIVALS]
        rows += [[f, c, len(bins[0][c]), *(cell(each[c]) for each in bins)] for c in bins[0]]
    names = (f"Test error %, {name}: median (range)" for name, _ in RIVALS.values())
    return table(["f", "η, within 0.25", "Runs", *names], rows)
