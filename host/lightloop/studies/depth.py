"""Accuracy against depth, for each rule and its controls, and what a wrong calibration costs."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from lightloop.base.files import Results
from lightloop.base.messages import log
from lightloop.base.reports import drawing, table
from lightloop.contract.boards import BOARDS, DEFAULT_BOARD
from lightloop.data.sets import load
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Device, open_device
from lightloop.reservoir.estimator import DeepReservoir
from lightloop.reservoir.presets import variants
from lightloop.studies import Request, Result
from lightloop.studies.controls import Linearised

_NODES = 48, 96, 192, 192
_NETWORK: dict[str, Any] = {"preset": "best", "patch": 4, "stride": 2, "shift": 0, "warp": 0}
_EPOCHS = 2, 12  # at the default size, and at the full one
_RATES = [round(8e-3 * 3.0**power, 6) for power in range(-4, 4)]
_FIRST_RATE = _RATES.index(8e-3)
_GAIN, _WRONG_GAIN, _WRONG_PHASE = 0.3, 1.2, 0.3


def _miscalibrated(delay: int) -> Device:
    """A bench whose modulator answers more strongly than the host believes, at another bias."""
    belief = Calibration(delay, _GAIN, bias=0)
    truth = {"feedback_gain": _GAIN * _WRONG_GAIN, "v_pi": belief.v_pi / _WRONG_GAIN}
    truth |= {"delay": delay, "bias": _WRONG_PHASE}
    return open_device("model", BOARDS[DEFAULT_BOARD], belief, truth)


class Line(NamedTuple):
    title: str
    settings: dict[str, Any]
    device: Callable[[int], str | Device] = lambda _: "model"  # for a loop with this delay
    depths: tuple[int, ...] = (1, 2, 3, 4)


def _wrong(rule: str) -> Line:
    settings = {"rule": rule, "calibrate": False}
    return Line(f"`{rule}`, wrongly calibrated", settings, _miscalibrated, (3,))


LINES = {
    "local": Line("`local`", {"rule": "local"}),
    "learned": Line("Learned feedback", {"rule": "learned"}),
    "random": Line("Random feedback", {"rule": "random"}),
    "backprop": Line("`backprop`", {"rule": "backprop"}),
    "readout": Line("Control: untrained masks", {"rule": "readout"}),
    "linear": Line("Control: linear optics", {"rule": "local"}, lambda _: Linearised()),
    **{f"{rule}-wrong": _wrong(rule) for rule in ("local", "backprop")},
}


def reproduce(request: Request) -> Result:
    kept, epochs = Results(request.out / "results"), _EPOCHS[request.full]
    data = cache(partial(load, request.source, request.limit))

    def trial(name: str, depth: int, rate: float) -> dict[str, float]:
        line, nodes = LINES[name], _NODES[:depth]
        settings = _NETWORK | line.settings | {"layer_nodes": nodes, "epochs": epochs, "rate": rate}
        work = settings | {"line": name, "preset": variants("best")}
        work |= {"data": request.source, "limit": request.limit}
        if not kept.find(work):
            log.info(f"training {name} with {depth} layers at the rate {rate}")
            x, y, x_test, y_test = data()
            loop = {"gain": _GAIN, "delay": max(nodes) + 1}
            device = line.device(max(nodes) + 1)
            with DeepReservoir(device=device, progress=False, **loop, **settings) as net:
                validation = net.fit(x, y).run.history[-1].validation_accuracy
                scores = {"validation": validation or 0, "test": net.score(x_test, y_test)}
            kept.keep(work, scores | {"rate": rate})
        return dict(kept.find(work))

    found = {
        name: {depth: _tuned(partial(trial, name, depth)) for depth in LINES[name].depths}
        for name in request.parts(LINES)
    }
    _draw(request, found)
    depths = range(1, len(_NODES) + 1)
    rows = (
        [LINES[name].title, *(f"{100 * by[n]['test']:.1f}" if n in by else "" for n in depths)]
        for name, by in found.items()
    )
    caption = f"{request.caption(epochs, 1)} Each cell has the rate that was best on validation."
    return Result(found, caption, table(["Test %, by layers", *map(str, depths)], rows))


def _tuned(trial: Callable[[float], dict[str, float]]) -> dict[str, float]:
    """Move the rate by threes, until neither neighbour is better on the validation data."""
    place = _FIRST_RATE
    while True:
        near = [n for n in (place, place - 1, place + 1) if 0 <= n < len(_RATES)]
        best = max(near, key=lambda n: trial(_RATES[n])["validation"])
        if best == place:
            return trial(_RATES[place])
        place = best


def _draw(request: Request, found: dict[str, dict[int, dict[str, float]]]) -> None:
    with drawing(request.out / "depth.png", 7.5, 4) as figure:
        axes = figure.add_subplot(xlabel="layers", ylabel="test accuracy (%)")
        for name, by_depth in found.items():
            accuracies = [100 * each["test"] for each in by_depth.values()]
            form, title = "o-" if len(by_depth) > 1 else "x", LINES[name].title.replace("`", "")
            axes.plot([*by_depth], accuracies, form, label=title)
        axes.set_xticks(range(1, len(_NODES) + 1))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
