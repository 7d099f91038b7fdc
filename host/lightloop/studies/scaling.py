"""Figs. 5a and 5b: the modelled bench's error against its depth, and against the phase of g."""

import math

from lightloop.base.reports import drawing, table
from lightloop.data.sets import load
from lightloop.reservoir.g import slope
from lightloop.studies import Request, Result
from lightloop.studies.swept import BENCH, METHOD, Lines, error_cell, errors_of, plot_errors, swept
from lightloop.training.surrogate import Surrogate, eta

_EPOCHS = 10
_PASSES = 240_000  # samples; in a quarter of that, training the masks earns nothing yet
_BATCH = 64


def fig5a(request: Request) -> Result:
    """Plot the test error against depth. A depth of 0 is one layer whose mask stays random."""
    widths, depths = ([101, 202, 404], range(6)) if request.full else ([50, 101], range(5))
    seeds, epochs, lines = request.seeds(1), _epochs(request), Lines()
    for device in request.parts(("model", "ideal")):
        nodes = widths if device == "model" else widths[-1:]
        untrained = {"layers": depths[1:2], "rule": ["readout"]}
        trained = {"layers": depths[1:]} | {name: [value] for name, value in METHOD.items()}
        grids = [
            {"nodes": [n], "rate": [_rate(n)], **each, "seed": seeds}
            for n in nodes
            for each in (untrained, trained)
        ]
        fixed = BENCH | {"device": device, "epochs": epochs, "batch": _BATCH}
        found = swept(request, f"depth-{device}", grids, **fixed).planned
        for n in nodes:
            lines[f"{n} nodes on {device}"] = [c for c in found if c.point["nodes"] == n]
    with drawing(request.out / "fig5a.png", 5.5, 3.8) as figure:
        axes = figure.add_subplot(xlabel="trained layers (0: the readout alone)", xticks=depths)
        for name, line in lines.items():
            plot_errors(axes, depths, line, "o-" if "model" in name else "ks--", name)
        axes.legend()
    rows = ([name, *map(error_cell, line)] for name, line in lines.items())
    page = table(["Test error %, by layers", *map(str, depths)], rows)
    return Result(lines.errors(), request.caption(epochs, len(seeds)), page)


def fig5b(request: Request) -> Result:
    """Plot the test error and the alignment angle against eta, which the phase of g sets.

    On `ideal`, an estimated g is exact, as in the paper's simulation.
    """
    nodes, layers, steps = (404, 4, 8) if request.full else (101, 2, 4)
    phases = [math.pi * step / steps for step in range(steps + 1)]
    etas = [eta(slope, Surrogate(g_phase=phase).surrogate(slope)) for phase in phases]
    seeds, epochs, lines = request.seeds(1), _epochs(request), Lines()
    fixed = BENCH | {"nodes": nodes, "epochs": epochs, "batch": _BATCH, "rate": _rate(nodes)}
    for device in request.parts(("model", "ideal")):
        g = "physical" if device == "model" else "estimated"
        own = fixed | METHOD | {"g": g, "device": device, "layers": layers, "angles": True}
        found = swept(request, f"phase-{device}", {"g_phase": phases, "seed": seeds}, **own)
        lines[f"{g} g on {device}"] = found.planned
    untrained = swept(request, "readout", {"seed": seeds}, **fixed, layers=1, rule="readout")
    (control,), angles = untrained.planned, lines.angles()
    with drawing(request.out / "fig5b.png", 9, 3.6) as figure:
        left, right = figure.subplots(1, 2, subplot_kw={"xlabel": "η", "xticks": [-1, 0, 1]})
        for name, line in lines.items():
            plot_errors(left, etas, line, "o-", name)
            right.plot(etas, angles[name], "o-")
        plot_errors(left, [-1, 1], [control] * 2, "k:", "one layer, the readout alone")
        left.legend()
        right.axhline(90, color="k", linestyle=":")
        right.set_ylabel("mean alignment angle (degrees)")
        right.grid(alpha=0.3)
    rows = lines.rows("Test error %, ", "Angle, ", {name: name for name in lines})
    return Result(
        {"eta": etas, "errors": lines.errors(), "angles": angles, "readout": errors_of(control)},
        f"{request.caption(epochs, len(seeds))} {nodes} nodes x {layers} layers. One layer with "
        f"the readout alone trained errs on {error_cell(control)} %.",
        table(["η", *(f"{each:.2f}" for each in etas)], rows),
    )


def _rate(nodes: int) -> float:
    """Return the learning rate for this width. It was chosen on validation data, at 101 nodes."""
    return min(0.5 / nodes, 0.005)


def _epochs(request: Request) -> int:
    """Choose the epochs. Short of the full size, more data gets fewer, to bound the time."""
    if request.full:
        return _EPOCHS
    samples = len(load(request.source, request.limit).y_train)
    return min(math.ceil(_PASSES / samples), _EPOCHS)
