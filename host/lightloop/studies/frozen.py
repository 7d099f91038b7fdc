"""Fig. 3 of the aDFA paper: training through layers and recurrences that are fixed."""

from typing import Any

import numpy as np

from lightloop.base.reports import drawing, table
from lightloop.studies import Request, Result, mean_and_spread
from lightloop.studies.robustness import RIVALS, SINES, Outcomes, draw_angles, scan_table
from lightloop.studies.swept import band

_ELMS: dict[str, dict[str, Any]] = {
    "backpropagation": {"rule": "backprop"},
    "DFA": {"rule": "dfa"},
    "readout only": {"rule": "readout"},
}
_RESERVOIRS: dict[str, dict[str, Any]] = {
    "DFA, 2 layers": {"rule": "dfa", "layers": 2},
    "DFA, 1 layer": {"rule": "dfa", "layers": 1},
    "readout only, 2 layers": {"rule": "readout", "layers": 2},
    "readout only, 1 layer": {"rule": "readout", "layers": 1},
}


def fig3(request: Request) -> Result:
    wide, nodes, epochs, seeds = (800, 404, 20, 5) if request.full else (400, 48, 8, 2)
    elm = {"network": ["elm"], "nodes": [wide]}
    reservoir = {"network": ["reservoir"], "nodes": [nodes]}
    grids: list[dict[str, Any]] = [
        {**elm, "rule": ["backprop", "dfa", "readout"], "seed": range(seeds)},
        {**reservoir, "layers": [2, 1], "rule": ["dfa", "readout"], "seed": range(seeds)},
        {**reservoir, "layers": [4], **SINES, "seed": range(seeds)},
        {**reservoir, "layers": [4], "rule": ["readout"]},
    ]
    trials = Outcomes(request, "frozen", grids, epochs)
    found = {
        network: {name: trials.at(network=network, **row) for name, row in rows.items()}
        for network, rows in (("elm", _ELMS), ("reservoir", _RESERVOIRS))
    }
    scan, (control,) = trials.scan(), trials.at(rule="readout", layers=4)

    with drawing(request.out / "fig3.png", 12, 7) as figure:
        top, bottom = np.asarray(figure.subplots(2, 3))
        titles = "(a) ELM with a frozen layer", "(b) reservoirs"
        for axes, title, rows in zip(top[:2], titles, found.values(), strict=True):
            for name, repeats in rows.items():
                accuracies = 100 - np.transpose([trial["curve"] for trial in repeats])
                band(axes, range(1, epochs + 1), accuracies, label=name)
            axes.set(title=title, xlabel="epoch", ylabel="validation accuracy (%)")
        for rule, (name, colour) in RIVALS.items():
            errors = [[trial["error"] for trial in repeats] for repeats in scan[rule]]
            band(top[2], [each[0]["eta"] for each in scan[rule]], errors, label=name, color=colour)
        top[2].axhline(control["error"], color="grey", linestyle=":", label="readout only")
        top[2].set(title="(c) reservoir of 4 layers", xlabel="η", ylabel="test error (%)")
        for axes in top:
            axes.legend(fontsize="small")
        draw_angles(bottom, scan)

    lines = (
        [network, name, mean_and_spread([trial["error"] for trial in repeats], 1)]
        for network, rows in found.items()
        for name, repeats in rows.items()
    )
    return Result(
        {**found, "readout": control, "scan": scan},
        f"Simulated in float32: ELMs of {wide} nodes and reservoirs of {nodes}, {trials.method}.",
        table(["Network", "Trained by", "Test error %"], lines),
        f"The reservoir of 4 layers, whose readout alone gives {control['error']:.1f} %:",
        scan_table(scan),
    )
