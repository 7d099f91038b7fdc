"""Supplement S1 of the aDFA paper: the Mach-Zehnder mesh, and the diffractive splitter."""

from itertools import product
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.messages import log
from lightloop.base.reports import drawing, table
from lightloop.float_networks.diffractive import DiffractiveNetwork, power
from lightloop.studies import Request, Result, mean_and_spread
from lightloop.studies.robustness import RIVALS, Outcomes
from lightloop.studies.swept import band

_MESH_RULES = RIVALS | {"backprop": ("backpropagation", "C2"), "readout": ("readout only", "C7")}

_WINDOW, _WAIST = 3e-3, 100e-6
#: The paper does not give the spots' spacing.
_SPOTS = [((x - 1.5) * 400e-6, (y - 1.5) * 400e-6) for x, y in product(range(4), repeat=2)]
_DESIGNS: dict[str, dict[str, Any]] = {
    "DFA, clear feedback": {"rule": "dfa"},
    "DFA, random feedback": {"rule": "dfa", "feedback": "random"},
    "backpropagation": {"rule": "backprop"},
    "last plate only": {"rule": "readout"},
}


def figs1(request: Request) -> Result:
    depths, epochs, seeds = (range(1, 11), 20, 5) if request.full else ((1, 2, 4, 7, 10), 8, 1)
    grid = {"rule": list(_MESH_RULES), "layers": depths, "seed": range(seeds)}
    trials = Outcomes(request, "mesh", grid, epochs, network="mesh", batch=256)
    found = {rule: [trials.at(rule=rule, layers=n) for n in depths] for rule in _MESH_RULES}
    errors = {rule: [[t["error"] for t in each] for each in found[rule]] for rule in found}
    with drawing(request.out / "figs1.png", 6, 4) as figure:
        axes = figure.add_subplot(xlabel="layers", ylabel="test error (%)", xticks=depths)
        for rule, (name, colour) in _MESH_RULES.items():
            band(axes, depths, errors[rule], label=name, color=colour)
        axes.set(title="Meshes of 64 ports: f = tanh |z|², g = cos |z|²", ylim=(0, None))
        axes.legend()
    rows = (
        [name, *(mean_and_spread(each, 1) for each in errors[rule])]
        for rule, (name, _) in _MESH_RULES.items()
    )
    title = f"Simulated in float32: meshes of 64 ports, {trials.method}."
    page = table(["Test error %, by layers", *map(str, depths)], rows)
    return Result({"layers": list(depths), **found}, title, page)


def figs2(request: Request) -> Result:
    """Design the diffractive splitter by each rule. With no samples, a limit cuts the epochs."""
    request.takes_no_data()
    pixels, epochs = 600 if request.full else 150, min(request.limit or 600, 600)
    size = {"pixels": pixels, "pitch": _WINDOW / pixels, "epochs": epochs}
    nets = {name: DiffractiveNetwork(progress=False, **size, **d) for name, d in _DESIGNS.items()}
    shown = next(iter(nets.values()))
    source, spots = shown.beam(_WAIST), np.stack([shown.beam(_WAIST, *at) for at in _SPOTS])
    target, values = spots.sum(axis=0), {}
    for name, net in nets.items():
        log.info(f"training {name}")
        shares = _coupled(net.fit(source, target).predict(source), spots) / power(source)
        values[name] = {
            "loss": net.history[-1].loss,
            "efficiency": float(shares.sum()),
            "evenness": float(shares.min() / shares.max()),
        }

    with drawing(request.out / "figs2.png", 11, 5.6) as figure:
        grid, half = figure.add_gridspec(2, 4), _WINDOW * 1e3 / 2

        def picture(place: Any, title: str, image: Array, **style: Any) -> None:
            axes = figure.add_subplot(place, title=title, xlabel="mm")
            axes.imshow(image, extent=(-half, half, -half, half), origin="lower", **style)

        for n, phases in enumerate(shown.phases):
            title = f"({'bcde'[n]}) plate {n + 1}, -π to π"
            picture(grid[0, n], title, phases, cmap="twilight", vmin=-np.pi, vmax=np.pi)
        axes = figure.add_subplot(grid[1, :2], title="(f) squared error", xlabel="epoch")
        for name, net in nets.items():
            axes.semilogy(range(1, epochs + 1), [epoch.loss for epoch in net.history], label=name)
        axes.legend(fontsize="small", loc=(0.58, 0.15))
        picture(grid[1, 2], "(g) target intensity", abs(target) ** 2)
        picture(grid[1, 3], "(h) DFA, clear feedback", abs(shown.predict(source)) ** 2)

    head = ["Trained by", "Squared error", "Power in the 16 beams", "Weakest / strongest beam"]
    rows = (
        [name, f"{v['loss']:.2g}", f"{100 * v['efficiency']:.1f} %", f"{v['evenness']:.2f}"]
        for name, v in values.items()
    )
    title = f"Simulated in float32: 4 plates of {pixels} x {pixels} pixels, {epochs} epochs."
    return Result(values, title, table(head, rows))


def _coupled(field: Array, modes: Array) -> Array:
    """Return the power that the field couples into each mode."""
    return np.asarray(abs((modes.conj() * field).sum(axis=(1, 2))) ** 2 / power(modes))
