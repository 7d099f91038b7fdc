"""Fig. S7: error and alignment against the noise on f and on g."""

import math
from typing import Any

from lightloop.base.reports import drawing, table
from lightloop.studies import Request, Result
from lightloop.studies.swept import BENCH, METHOD, Lines, angles_of, plot_errors, swept
from lightloop.sweep import Candidate

NOISES = (0.0, 0.01, 0.04, 0.1, 0.3, 1.0)

#: Nodes at the default size, and at the full one. The last is the modelled bench.
_NODES = {"dense": (200, 800), "reservoir": (50, 404), "loop": (101, 404)}
_EPOCHS = (8, 20)


def snr_db(deviation: float) -> float:
    """Convert the noise's deviation to an SNR, against a full swing of the cosine."""
    return 20 * math.log10(math.sqrt(0.5) / deviation) if deviation else 200.0


def figs7(request: Request) -> Result:
    request = request.capped()
    lines = Lines((name, _line(request, name)) for name in request.parts(_NODES))
    titles = {name: f"{name}, {_NODES[name][request.full]} x 4" for name in lines}
    with drawing(request.out / "figs7.png", 3.4 * len(lines), 5.4) as figure:
        for column, (name, line) in enumerate(lines.items(), 1):
            top = figure.add_subplot(2, len(lines), column, title=titles[name], xlabel="noise ε")
            plot_errors(top, NOISES, line, "o-", name)
            top.set_xscale("symlog", linthresh=NOISES[1], linscale=0.5)
            top.set(xlim=(0, NOISES[-1]), ylim=(0, None))
            low = figure.add_subplot(2, len(lines), len(lines) + column, xlabel="epoch")
            for noise, angles in zip(NOISES, map(angles_of, line), strict=True):
                low.plot(range(1, len(angles) + 1), angles, label=f"ε = {noise:g}")
            low.set_ylabel("alignment angle (degrees)")
            low.grid(alpha=0.3)
        low.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    rows = lines.rows("Test error %: ", "Mean angle: ", titles)
    return Result(
        {"noise": NOISES, "errors": lines.errors(), "angles": lines.angles()},
        f"{request.caption(_EPOCHS[request.full], len(request.seeds()))} "
        "The test has the noise too.",
        table(["Deviation of the noise", *(f"{noise:g}" for noise in NOISES)], rows),
    )


def _line(request: Request, name: str) -> list[Candidate]:
    fixed: dict[str, Any] = {"nodes": _NODES[name][request.full], "layers": 4, "angles": True}
    if name == "loop":
        vary, fixed = {"snr_db": [snr_db(noise) for noise in NOISES]}, fixed | BENCH | METHOD
    else:
        vary, fixed = {"noise": list(NOISES)}, fixed | {"network": name}
    grid = {**vary, "seed": request.seeds()}
    return swept(request, f"noise-{name}", grid, epochs=_EPOCHS[request.full], **fixed).planned
