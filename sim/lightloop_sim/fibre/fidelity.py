"""How far the reduced fibre is from the solver. `python -m lightloop_sim.fibre.fidelity` says."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.sets import load
from lightloop_sim.fibre import camera, solver
from lightloop_sim.fibre.reduced import Fibre

STEP = 4e-4  # m
POINTS = 288
_STRETCH = 500  # a pulse this many times longer is steady, on the scale of any walk-off
_CASES: tuple[dict[str, Any], ...] = (
    {},
    {"pulse_energy": 150},
    {"pulse_energy": 500},
    {"pulse_energy": 1500},
    {"sections": 4},
    {"coupling": 0},
    {"splitting": 0},
    {"splitting": 0, "profile": 2},
)


def errors(fibre: Fibre, frames: Array, solved: Array) -> tuple[float, float]:
    """Return the relative rms errors of the reduced model and of a linear fibre, from `solved`."""
    reduced, linear = (
        float(np.linalg.norm(each.light(frames) - solved) / np.linalg.norm(solved))
        for each in (fibre, replace(fibre, pulse_energy=0))
    )
    return reduced, linear


def pulsed_errors(fibre: Fibre, frames: Array, step: float, points: int) -> tuple[float, float]:
    """Return the `errors` of the whole model, against the solver with a real pulse."""
    return errors(fibre, frames, solver.light(fibre, frames, step, points))


def steady_errors(fibre: Fibre, frames: Array, step: float) -> tuple[float, float]:
    """Return the `errors` for a steady beam at peak power, which isolates four-wave mixing."""
    watts = fibre.peak_power(fibre.chirp)
    fields = solver.propagate(fibre, solver.launch(fibre, frames), 1.0, step, watts)
    solved = camera.illuminate(fibre, np.moveaxis(fields, -1, 0), *frames.shape[1:])
    duration, energy = _STRETCH * fibre.duration, _STRETCH * fibre.pulse_energy
    steady = replace(fibre, duration=duration, pulse_energy=energy, wavelengths=1)
    return errors(steady, frames, solved)


def main() -> None:
    digits = load("mnist-sample").x_train[:4].reshape(-1, 28, 28)
    frames = np.pad(digits / np.float32(255), ((0, 0), (2, 2), (2, 2)))
    row = "{:44} reduced {:6.1%}   linear {:6.1%}".format
    for case in _CASES:
        print(row(f"steady {case}", *steady_errors(Fibre(**case), frames, STEP)), flush=True)
    print(row("pulsed {}", *pulsed_errors(Fibre(), frames[:1], STEP, POINTS)))


if __name__ == "__main__":
    main()
