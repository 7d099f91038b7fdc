"""The picture of a run's progress."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from lightloop.base.reports import drawing
from lightloop.training.runs import CURVE, Epoch, Run

_TITLE = ("network", "nodes", "layers", "rule")


def draw_curve(folder: Path, run: Run[Any]) -> None:
    """Plot a run's history, with panels for the loss, the error and each measure."""
    from matplotlib.ticker import MaxNLocator

    panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for number, epoch in enumerate(run.history, 1):
        for name, value in _plotted(epoch).items():
            panel, _, line = name.partition("/")
            panels[panel][line][number] = value
    with drawing(folder / CURVE, 4.5 * max(len(panels), 1), 3.6) as figure:
        settings = vars(run.settings)
        figure.suptitle(
            ", ".join(f"{name}: {settings[name]}" for name in _TITLE if name in settings)
        )
        for place, (panel, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), place, xlabel="epoch", ylabel=panel)
            for line, points in lines.items():
                axes.plot(list(points), list(points.values()), ".-", label=line)
            if any(lines):
                axes.legend()
            axes.set_ylim(bottom=min(axes.dataLim.ymin * 1.05, 0))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)


def _plotted(epoch: Epoch) -> dict[str, float]:
    shares = {"training": epoch.train_accuracy, "validation": epoch.validation_accuracy}
    errors = {f"error (%)/{name}": 100 * (1 - a) for name, a in shares.items() if a is not None}
    return {"training loss": epoch.loss, **errors, **epoch.measures}
