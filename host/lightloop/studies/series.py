"""The series benchmarks on four benches, and a task that shows what trained masks earn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lightloop.base.messages import log
from lightloop.base.reports import table
from lightloop.data.sets import Dataset
from lightloop.errors import InputError
from lightloop.series.benchmarks import BENCHMARKS, load_benchmark
from lightloop.series.estimator import SeriesReservoir
from lightloop.studies import Request, Result

Keywords = dict[str, Any]

BENCHES: dict[str, Keywords] = {
    "ideal": {"device": "ideal"},
    "14 bits, no noise": {"board": "red-pitaya", "snr_db": 200},
    "14 bits, 24 dB": {"board": "red-pitaya"},
    "8 bits, 24 dB": {},
}
MASKS: dict[str, Keywords] = {
    "random masks": {},
    "learned feedback": {"rule": "learned"},
    "random feedback": {"rule": "random"},
    "learned, AdamW readout": {"rule": "learned", "solver": "adamw"},
}

_TRAINED = "trained-masks"


def reproduce(request: Request) -> Result:
    if request.data:
        raise InputError("series makes its own data; leave --data out")
    row = partial(_row, range(10 if request.full else 5), request.limit)
    values: dict[str, dict[str, Any]] = {}
    for name in request.parts([*BENCHMARKS, _TRAINED]):
        log.info(name)
        if name == _TRAINED:
            values[name] = row(hidden_product, MASKS, task="classification", nodes=48)
        else:
            values[name] = row(partial(load_benchmark, name), BENCHES, preset=name)
    groups = ([name for name in values if name != _TRAINED], {_TRAINED} & set(values))
    tables = [_table({name: values[name] for name in group}) for group in groups if group]
    return Result(values, "Modelled: the mean over seeds, and the range.", *tables)


def hidden_product(seed: int) -> Dataset:
    """Generate a task that no linear filter solves.

    The label says whether two hidden mixtures of 16 channels have the same sign.
    """
    random = np.random.default_rng(seed)
    x = random.normal(size=(15_000, 16))
    y = (x @ random.normal(size=(16, 2))).prod(axis=1) > 0
    return Dataset(x[:10_000], y[:10_000], x[10_000:], y[10_000:])


def _row(
    seeds: range,
    limit: int | None,
    make: Callable[[int], Dataset],
    columns: dict[str, Keywords],
    **shared: Any,
) -> dict[str, Any]:
    """Score each column's settings on one task. A seed draws both the series and the masks."""
    figures: dict[str, list[float]] = {name: [] for name in (*columns, "linear baseline")}
    for seed in seeds:
        x, y, x_test, y_test = (array[:limit] for array in make(seed))
        for name, keywords in columns.items():
            with SeriesReservoir(progress=False, seed=seed, **shared, **keywords) as net:
                found = net.fit(x, y).evaluate(x_test, y_test)
            metric = next(iter(found))
            figures[name].append(found[metric])
        figures["linear baseline"].append(found[f"linear_{metric}"])
    return {"metric": metric, "figures": figures}


def _table(rows: dict[str, dict[str, Any]]) -> str:
    def cell(values: list[float]) -> str:
        return f"{np.mean(values):.3g} ({min(values):.3g} to {max(values):.3g})"

    lines = [
        [name, row["metric"].replace("_", " "), *map(cell, row["figures"].values())]
        for name, row in rows.items()
    ]
    return table(["task", "metric", *next(iter(rows.values()))["figures"]], lines)
