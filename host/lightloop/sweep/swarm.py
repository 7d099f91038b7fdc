"""Particle-swarm search, by pymoo."""

from collections.abc import Callable, Sequence

import numpy as np
from pymoo.algorithms.soo.nonconvex.pso import PSO
from pymoo.core.problem import Problem

from lightloop.base.arrays import Array
from lightloop.sweep.space import Swarm


def minimise(costs: Callable[[Array], Sequence[float]], dimensions: int, swarm: Swarm) -> None:
    """Minimise `costs` over the unit cube. It gets each generation's places, one to a row.

    The places follow from the seed and the earlier costs alone. A search resumes by being run
    again, with those costs read back.
    """
    algorithm = PSO(pop_size=swarm.particles)
    cube = Problem(n_var=dimensions, n_obj=1, xl=0.0, xu=1.0)
    algorithm.setup(cube, termination=("n_gen", swarm.generations), seed=swarm.seed)
    for _ in range(swarm.generations):
        particles = algorithm.ask()
        particles.set("F", np.array(costs(particles.get("X")))[:, None])
        with np.errstate(over="ignore"):  # in pymoo's sigmoid, harmlessly
            algorithm.tell(infills=particles)
