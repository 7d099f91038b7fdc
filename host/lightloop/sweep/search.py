"""A sweep from start to finish."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from lightloop.base.arrays import Array
from lightloop.base.files import Source, key, replacing, write_json
from lightloop.base.locks import sole_writer
from lightloop.base.messages import log
from lightloop.data.sets import Dataset
from lightloop.device.interface import declared
from lightloop.errors import InputError, LightloopError, needs_extra
from lightloop.sweep.findings import Candidate, Findings, described, shown
from lightloop.sweep.ledger import TABLE, Ledger
from lightloop.sweep.plan import Plan, Vary
from lightloop.sweep.plot import draw_findings
from lightloop.sweep.space import Point, Swarm, dimensions, point_at
from lightloop.sweep.trial import Job, Trial
from lightloop.sweep.workers import Workers, in_turn, on_processes

PLOT, BEST = "sweep.png", "best.json"

_MOST_WORKERS = 1024

Opener = Callable[[Dataset], AbstractContextManager[Workers]]


def sweep(
    vary: Vary,
    out: Source,
    *,
    data: Source | Dataset = "mnist-sample",
    limit: int | None = None,
    target: str | None = None,
    swarm: Swarm | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Findings:
    """Train what the folder `out` lacks of these trials, and write its table and plot.

    `vary` gives settings a list of values each, and several such grids may come in a list. A
    `Between` in place of a list has a `swarm` search them. The `keywords` go to every estimator.
    Trials run on so many `workers` here, or on the Dask scheduler at the address `cluster`.

        found = sweep({"nodes": [64, 128], "seed": range(3)}, "runs/width", epochs=5)
        print(found.best.point, found.best.test)
    """
    named = "" if isinstance(data, Dataset) else str(data)
    plan = Plan(vary, swarm, keywords, named)
    try:
        opener = _opener(plan, workers, cluster)
        if plan.swarm:
            from lightloop.sweep.swarm import minimise
    except ModuleNotFoundError as error:
        raise LightloopError(needs_extra("this sweep", error, "sweep")) from error
    arrays, folder = plan.read(data, limit, target), Path(out).expanduser()
    with sole_writer(folder):
        with _Search(plan, arrays, folder, opener, progress) as search:
            if plan.swarm:
                minimise(search.costs, dimensions(plan.axes), plan.swarm)
            else:
                search.train(plan.points)
        findings = Findings(search.generations)
        _write(folder, findings, plan)
    return findings


class _Search(ExitStack):
    """Starts the workers only when a trial is missing."""

    def __init__(
        self, plan: Plan, data: Dataset, folder: Path, opener: Opener, progress: bool
    ) -> None:
        super().__init__()
        self.generations: list[list[Trial]] = []
        self._plan, self._open, self._progress = plan, partial(opener, data), progress
        self._ledger = Ledger(folder, plan.estimator.kind, plan.keywords, data)
        self._known: dict[str, Trial] = {}
        self._workers: Workers | None = None

    def train(self, points: Sequence[Point]) -> list[Trial]:
        """Train what is missing of one generation, and return all its trials."""
        plan, known, jobs = self._plan, self._known, []
        for name, point in {key(point): point for point in points}.items():
            if trial := known.get(name) or self._ledger.find(point):
                known[name] = trial
            else:
                jobs.append(Job(plan.estimator.kind, plan.keywords, point))
        if jobs:
            self._workers = self._workers or self.enter_context(self._open())
            for done, trial in enumerate(self._workers(jobs), len(points) - len(jobs) + 1):
                self._ledger.keep(trial)
                known[key(trial.point)] = trial
                self._tell(trial, f"trial {done}/{len(points)}")
        self.generations.append([known[key(point)] for point in points])
        return self.generations[-1]

    def costs(self, places: Array) -> list[float]:
        plan, seeds = self._plan, self._plan.seeds
        points = [point_at(plan.axes, place, plan.specs) for place in places]
        trials = iter(self.train([point | seed for point in points for seed in seeds]))
        found = [Candidate(point, [next(trials) for _ in seeds]) for point in points]
        if len(self.generations) == 1 and all(each.failed for each in found):
            raise _nothing_ranked(self.generations[0])  # the swarm has nothing to steer by
        return [math.inf if each.failed else each.cost for each in found]

    def _tell(self, trial: Trial, count: str) -> None:
        if self._progress:
            generation = f"generation {len(self.generations) + 1}, " if self._plan.swarm else ""
            figures = (f"validation {n} {shown(n, v)}" for n, v in trial.validation.items())
            outcome = next(figures, f"failed: {trial.error}")
            log.info(f"{generation}{count}: {described(trial.point)}: {outcome}")


def _opener(plan: Plan, workers: int | None, cluster: str | None) -> Opener:
    device = plan.keywords.get("device", "model")
    if workers is not None and workers not in range(1, _MOST_WORKERS + 1):
        raise InputError(f"workers must be from 1 to {_MOST_WORKERS}, not {workers!r}")
    if not (isinstance(device, str) and declared(device).simulated):
        if cluster or (workers or 1) > 1:
            raise InputError("this device takes one trial at a time; leave out workers and cluster")
        return in_turn
    if plan.has_own_physics and not (workers or cluster):
        return in_turn  # the function may drive a bench, which trials must not share
    if cluster is None:
        return partial(on_processes, count=workers)
    if workers:
        raise InputError("a cluster has its own workers; leave workers out")
    from lightloop.sweep.cluster import on_cluster

    return partial(on_cluster, address=cluster)


def _nothing_ranked(trials: Sequence[Trial]) -> LightloopError:
    first = next(trial for trial in trials if trial.error)
    return LightloopError(f"nothing could be ranked; at {described(first.point)}: {first.error}")


def _write(folder: Path, findings: Findings, plan: Plan) -> None:
    with replacing(folder / TABLE) as file:
        file.write(findings.csv().encode())
    if not findings.ranking:
        for stale in (PLOT, BEST):
            (folder / stale).unlink(missing_ok=True)
        raise _nothing_ranked(findings.trials)
    write_json(folder / BEST, plan.config(findings.best.trials[0].point))
    draw_findings(folder / PLOT, findings)
