"""Fig. 5c: a training step's time against the node count, on this CPU and on the boards."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from lightloop.base.fields import Choices
from lightloop.base.messages import log
from lightloop.base.reports import drawing, table
from lightloop.calibration.sizing import Needs, built_for, complete
from lightloop.contract.boards import BOARDS
from lightloop.diagnostics.cycles import CycleCounter
from lightloop.diagnostics.verify import on_nominal_bench, profile_step, random_step
from lightloop.float_networks.activations import activation
from lightloop.float_networks.networks import Blueprint
from lightloop.float_networks.settings import FloatSettings
from lightloop.studies import Request, Result
from lightloop.training.epochs import Update
from lightloop.training.losses import output_errors, softmax
from lightloop.training.optimiser import Parameter

NODES = (101, 202, 404, 909, 1818, 3636, 7272, 14544, 29088)

_SIDE, _CLASSES, _BATCH = 28, 10, 128
_RATE = 1e-8  # so small that the errors stay alive on one repeated batch
_LEAST_SECONDS = 0.3  # spent on each timing

#: Seconds per image, by node count.
Curve = dict[int, float]


def fig5c(request: Request) -> Result:
    """Time a training step here, and estimate it for each board. `limit` bounds nodes and batch."""
    request.takes_no_data()
    most = request.limit or NODES[-1]
    sizes, batch = [n for n in NODES if n <= max(most, NODES[1])], min(most, _BATCH)
    steps: dict[str, Callable[[int, int], Callable[[], object]]] = {
        "CPU, full matrix, aDFA": partial(_matrix_step, "adfa"),
        "CPU, full matrix, backprop": partial(_matrix_step, "backprop"),
        "CPU, ring, aDFA": _ring_step,
    }
    timed: dict[str, Curve] = {}
    for name, step in steps.items():
        log.info(f"timing {name}")
        step(sizes[0], batch)()  # compiles
        timed[name] = {n: _seconds(step(n, batch), 3 if request.full else 1) / batch for n in sizes}
    boards = {name: {n: estimate(_paper(n), name, batch) for n in sizes} for name in BOARDS}
    estimated: dict[str, Curve] = {}
    for name, found in boards.items():
        estimated[name] = {n: 1 / found[n]["estimated_images_per_second"] for n in sizes}
        estimated[f"{name}, fabric alone"] = {n: found[n]["fabric_seconds"] / batch for n in sizes}
    crossovers = {
        name: {cpu: crossover(curve, timed[cpu]) for cpu in timed}
        for name, curve in estimated.items()
    }
    parts = {name: {n: found[n]["part"] for n in sizes} for name, found in boards.items()}
    _draw(request, timed, estimated)

    heads = [f"{n:,}" for n in sizes]
    times = [
        [f"{name} ({kind})", *(f"{1e3 * seconds:.3g}" for seconds in curve.values())]
        for kind, curves in (("timed", timed), ("estimated", estimated))
        for name, curve in curves.items()
    ]
    words = {None: f"not by {heads[-1]}", sizes[0]: f"{heads[0]} or fewer"}
    ahead = [
        [name, *(words.get(n) or f"{n:,}" for n in row.values())]
        for name, row in crossovers.items()
    ]
    held = [[name, *row.values()] for name, row in parts.items()]
    return Result(
        {"timed": timed, "estimated": estimated, "crossovers": crossovers, "parts": parts},
        f"One layer, 28 rows of random values, batch {batch}. A board's time is a formula for "
        "its fabric's cycles at an assumed clock, plus an estimate for a Cortex-A9 host.",
        table(["Milliseconds per image, by nodes", *heads], times),
        table(["Nodes from which this is faster than", *timed], ahead),
        table(["Images that the board's memory holds at once", *heads], held),
    )


def estimate(choices: Choices, board: str, batch: int) -> dict[str, float]:
    """Count one step of 28 rows by formula, as `lightloop verify` would profile it.

    The extra value "part" is the number of images that the board's memory holds at once.
    """
    bench = built_for(complete(choices, Needs(choices["nodes"]), BOARDS[board]))
    with on_nominal_bench(choices, CycleCounter(BOARDS[board], bench)) as (_, network, counter):
        trainer, profile = profile_step(network, counter, batch)
    return replace(profile, host_seconds=0).values() | {"part": trainer.part}


def crossover(board: Curve, cpu: Curve) -> int | None:
    """Find the node count from which the board stays faster, by log-log interpolation."""
    leads = [(nodes, math.log(cpu[nodes] / board[nodes])) for nodes in board]
    if leads[-1][1] <= 0:
        return None
    for (high, ahead), (low, behind) in pairwise(reversed(leads)):
        if behind <= 0:
            return round(low * math.pow(high / low, behind / (behind - ahead)))
    return leads[0][0]


def _paper(nodes: int) -> Choices:
    return {"nodes": nodes, "layers": 1, "rule": "random", "g": "physical"}


def _ring_step(nodes: int, batch: int) -> Callable[[], object]:
    with on_nominal_bench(_paper(nodes), "model") as (_, network, model):
        return random_step(network, model, batch)[1]


def _matrix_step(rule: str, nodes: int, batch: int) -> Callable[[], None]:
    """Build a training step in which the ring is a full N x N matrix, as on the paper's CPU."""
    settings = FloatSettings.resolve(
        {"network": "reservoir", "nodes": nodes, "layers": 1, "rule": rule}
    )
    plan, random = Blueprint(settings, (_SIDE, _SIDE, 1), _CLASSES), np.random.default_rng(0)
    # The time does not depend on the values, and drawing them would triple the memory.
    fixed = {name: np.full(shape, 0.5 / nodes, np.float32) for name, shape in plan.shapes().items()}
    trained = {name: Parameter.starting_at(fixed.pop(name)) for name in (*plan.learning, "readout")}
    stack, (f, slope) = plan.stack(trained, fixed), activation("cos")
    inputs = plan.feed(random.random((batch, *plan.grid)))
    labels = random.integers(_CLASSES, size=batch)

    def step() -> None:
        error = output_errors(softmax(stack.forward(inputs, f).T), labels)
        stack.learn(error.T, slope, Update(labels, 1, _RATE, random), 0.0)

    return step


def _seconds(step: Callable[[], object], repeats: int) -> float:
    times: list[float] = []
    while len(times) < repeats or sum(times) < _LEAST_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _draw(request: Request, timed: Mapping[str, Curve], estimated: Mapping[str, Curve]) -> None:
    with drawing(request.out / "fig5c.png", 8, 4) as figure:
        axes = figure.add_subplot(xlabel="nodes", ylabel="training time per image (s)")
        for (name, curve), style in zip(timed.items(), ("ko-", "k^-", "kx-"), strict=True):
            axes.loglog(list(curve), list(curve.values()), style, label=f"{name} (timed)")
        for number, (name, curve) in enumerate(estimated.items()):
            style = f"C{number // 2}{':' if number % 2 else '-'}"
            axes.loglog(list(curve), list(curve.values()), style, label=f"{name} (estimated)")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
