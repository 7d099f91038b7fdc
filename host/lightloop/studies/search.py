"""Fig. S5: a particle swarm searches Fourier series for g, knowing nothing of f."""

import statistics
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lightloop.base.reports import drawing, table
from lightloop.float_networks.activations import activation
from lightloop.float_networks.settings import FloatSettings
from lightloop.studies import Request, Result
from lightloop.studies.swept import error_cell, errors_of, swept
from lightloop.sweep import Between, Candidate, Swarm
from lightloop.sweep.findings import ranked
from lightloop.training.surrogate import HARMONICS, Fourier, Function, eta

_X = np.linspace(-np.pi, np.pi, 200)


class Searched(NamedTuple):
    derivative: Function
    generations: list[list[Candidate]]  # each ranked
    leaders: list[Candidate]
    retrained: dict[str, Candidate]  # with seeds that the search never used

    def likeness(self, candidate: Candidate) -> float:
        """Return |eta| for a candidate's g. Random feedback makes its sign irrelevant."""
        return abs(eta(self.derivative, _series(candidate)))


def figs5(request: Request) -> Result:
    request, swarm, nodes, epochs = request.capped(), Swarm(16, 10), 100, 5
    if request.full:
        swarm, nodes, epochs = Swarm(128, 20), 800, 20
    elif request.is_tiny:
        swarm = Swarm(4, 2)
    fixed = {"network": "dense", "nodes": nodes, "layers": 4, "epochs": epochs, "validation": 0.2}
    found = {
        name: _search(request, name, swarm, fixed) for name in request.parts(("tanh", "random"))
    }
    with drawing(request.out / "figs5.png", 10, 2.8 * len(found)) as figure:
        for panels, name in zip(figure.subplots(len(found), 3, squeeze=False), found, strict=True):
            _draw(panels, name, found[name])
    values = {name: _values(searched) for name, searched in found.items()}
    rows = [
        [
            name,
            *map(error_cell, searched.retrained.values()),
            "{:.2f} to {:.2f}".format(*values[name]["mean_eta"]),
            f"{values[name]['best_eta']:.2f}",
        ]
        for name, searched in found.items()
    ]
    errors = [f"Test error %, {name}" for name in next(iter(found.values())).retrained]
    return Result(
        values,
        f"{request.caption(epochs, len(request.seeds()))} {nodes} nodes x 4 layers; "
        f"{swarm.particles} particles x {swarm.generations} generations, ranked on validation "
        "data. The errors are from training again with new seeds.",
        table(["f", *errors, "The swarm's mean size of η", "The best one's"], rows),
    )


def _search(request: Request, name: str, swarm: Swarm, fixed: dict[str, Any]) -> Searched:
    fixed, series = fixed | {"activation": name}, Between(-1, 1, count=2 * HARMONICS + 1)
    findings = swept(request, f"swarm-{name}", {"g_series": series}, swarm=swarm, **fixed)
    generations = [ranked(trials) for trials in findings.generations]
    middling = generations[0][len(generations[0]) // 2]
    choices: dict[str, dict[str, Any]] = {
        "the searched g": {"g_series": [findings.best.point["g_series"]]},
        "g = f'": {"g_shape": ["derivative"]},
        "the first generation's median g": {"g_series": [middling.point["g_series"]]},
        "g = 1": {"g_series": ["1"]},
    }
    seeds = {"seed": [seed + 1 for seed in request.seeds()]}
    grids = [choice | seeds for choice in choices.values()]
    again = swept(request, f"retrained-{name}", grids, **fixed).planned
    derivative = activation(name, FloatSettings.activation_seed).derivative
    leaders = list(findings.leaders.values())
    return Searched(derivative, generations, leaders, dict(zip(choices, again, strict=True)))


def _series(candidate: Candidate) -> Fourier:
    return Fourier.normalised(map(float, candidate.point["g_series"].split(",")))


def _values(searched: Searched) -> dict[str, Any]:
    first, *_, last = searched.generations
    return {
        "g_series": ",".join(map(repr, _series(searched.leaders[-1]).coefficients)),
        "best_eta": searched.likeness(searched.leaders[-1]),
        "mean_eta": [statistics.fmean(map(searched.likeness, each)) for each in (first, last)],
        "errors": {name: errors_of(each) for name, each in searched.retrained.items()},
    }


def _draw(panels: list[Axes], name: str, searched: Searched) -> None:
    progress, *shapes = panels
    numbers, generations = range(1, len(searched.generations) + 1), searched.generations
    means = [statistics.fmean(errors_of(c)[0] for c in each) for each in generations]
    progress.plot(numbers, means, "o-", color="0.6", label="the swarm's mean")
    progress.plot(numbers, [errors_of(c)[0] for c in searched.leaders], "o-", label="best so far")
    progress.set(title=f"f: {name}", xlabel="generation", ylabel="test error (%)")
    progress.legend(fontsize="small")
    exact = searched.derivative(_X)
    for axes, place in zip(shapes, (0, -1), strict=True):
        for candidate in generations[place]:
            axes.plot(_X, _series(candidate)(_X), color="0.8", linewidth=0.5)
        best = _series(searched.leaders[place])(_X)
        axes.plot(_X, best, label="best g")
        axes.plot(_X, exact * (best @ exact) / (exact @ exact), "k--", label="f', scaled to it")
        axes.set(title=f"generation {numbers[place]}", xlabel="x")
    shapes[0].legend(fontsize="small")
