"""A sweep's trials, ranked by the data that training held out. The test data ranks nothing."""

import csv
import io
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from lightloop.base.files import key
from lightloop.sweep.space import Point
from lightloop.sweep.trial import Trial

_MERITS = ("accuracy", "memory_capacity")  # every other figure is an error
_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # how one starts, to a spreadsheet


@dataclass(frozen=True)
class Candidate:
    """The trials that differ in nothing but their seed."""

    point: Point
    trials: list[Trial]

    @property
    def failed(self) -> bool:
        return any(trial.error for trial in self.trials)

    @property
    def figure(self) -> str:
        return next(iter(self.trials[0].validation))

    @property
    def validation(self) -> float:
        return statistics.fmean(trial.validation[self.figure] for trial in self.trials)

    @property
    def test(self) -> float:
        return statistics.fmean(trial.test[self.figure] for trial in self.trials)

    @property
    def cost(self) -> float:
        """The mean validation figure, with the sign that makes lower better."""
        return -self.validation if self.figure in _MERITS else self.validation


@dataclass(frozen=True)
class Findings:
    """The trials of each generation, in the order planned. A grid is one generation."""

    generations: list[list[Trial]]

    @cached_property
    def trials(self) -> list[Trial]:
        """Every trial once, though a swarm may come back to it."""
        return list({key(t.point): t for trials in self.generations for t in trials}.values())

    @property
    def planned(self) -> list[Candidate]:
        """The candidates in the order planned."""
        return candidates(self.trials)

    @cached_property
    def ranking(self) -> list[Candidate]:
        """The candidates, best first and ties in order. One failed seed leaves a candidate out."""
        return ranked(self.trials)

    @cached_property
    def leaders(self) -> dict[int, Candidate]:
        """The best candidate so far, after each generation in which one was ranked."""
        firsts = {n: r[0] for n, each in enumerate(self.generations, 1) if (r := ranked(each))}
        so_far = accumulate(firsts.values(), lambda *pair: min(pair, key=lambda c: c.cost))
        return dict(zip(firsts, so_far, strict=True))

    @property
    def best(self) -> Candidate:
        return self.ranking[0]

    @property
    def varied(self) -> list[str]:
        return list(dict.fromkeys(name for trial in self.trials for name in trial.point))

    def rows(self) -> list[dict[str, Any]]:
        """Return a table row for each trial, the best first."""
        born = {
            key(trial.point): {"generation": number} if len(self.generations) > 1 else {}
            for number, trials in reversed(list(enumerate(self.generations, 1)))
            for trial in trials
        }
        places: dict[str, dict[str, Any]] = {
            key(trial.point): {"rank": rank, f"mean_validation_{each.figure}": each.validation}
            for rank, each in enumerate(self.ranking, 1)
            for trial in each.trials
        }
        unset = dict.fromkeys(["rank", *self.varied])
        rows = [
            unset | trial.point | born[name] | places.get(name, {}) | _results(trial)
            for trial in self.trials
            for name in [key(trial.point)]
        ]
        return sorted(rows, key=lambda row: row["rank"] or len(rows) + 1)

    def csv(self) -> str:
        rows, text = self.rows(), io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
        return text.getvalue()


def candidates(trials: Iterable[Trial]) -> list[Candidate]:
    groups: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[key(unseeded(trial.point))].append(trial)
    return [Candidate(unseeded(group[0].point), group) for group in groups.values()]


def ranked(trials: Iterable[Trial]) -> list[Candidate]:
    return sorted((each for each in candidates(trials) if not each.failed), key=lambda c: c.cost)


def unseeded(point: Point) -> Point:
    return {name: value for name, value in point.items() if name != "seed"}


def shown(figure: str, value: float) -> str:
    return format(value, ".2%" if "accuracy" in figure else ".4g")


def described(point: Point) -> str:
    return ", ".join(f"{name} {value}" for name, value in point.items())


def _results(trial: Trial) -> dict[str, Any]:
    return {
        **{f"validation_{name}": value for name, value in trial.validation.items()},
        **{f"test_{name}": value for name, value in trial.test.items()},
        **(trial.history[-1].measures if trial.history else {}),
        "weights_sha256": trial.weights_sha256,
        "error": trial.error,
    }


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value
