"""The accuracy tables: both presets beside the aDFA paper, and one layer beside `best`."""

import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from lightloop.base.files import Results
from lightloop.base.messages import log
from lightloop.base.reports import table
from lightloop.data.sets import load
from lightloop.errors import InputError
from lightloop.reservoir.estimator import DeepReservoir
from lightloop.reservoir.presets import variants
from lightloop.studies import Request, Result, mean_and_spread
from lightloop.training.runs import is_run

DATA_SETS = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar-10": "CIFAR-10"}
#: Nakajima et al., "Physical Deep Learning with Biologically Plausible Training Method".
PUBLISHED = {
    "Paper, bench": (97.80, 85.91, 47.83),
    "Paper, noiseless simulation": (99.03, 86.31, 56.85),
}


class Row(NamedTuple):
    title: str
    settings: dict[str, Any]
    seeds: int = 1
    device: str = "model"
    sets: tuple[str, ...] = (*DATA_SETS,)


ROWS = {
    "paper": Row("`paper`", {"preset": "paper"}, seeds=3),
    "paper-ideal": Row("`paper` on `ideal`", {"preset": "paper"}, device="ideal"),
    "best": Row("`best`", {"preset": "best"}, seeds=3),
    "one-layer": Row(
        "Control: one layer, with as much arithmetic as `best`",
        {"preset": "best", "layer_nodes": [1500], "patch": 6, "stride": 2},
        sets=("cifar-10",),
    ),
}

_load = lru_cache(maxsize=1)(load)


def reproduce(request: Request) -> Result:
    """Train what `out` lacks of the named rows and data sets, and report all that it holds."""
    out, data, _, limit, _ = request
    if data is None:
        raise InputError(f"give --data, a folder that holds {', '.join(DATA_SETS)}")
    rows, sets = request.parts(ROWS, DATA_SETS), request.parts(DATA_SETS, ROWS)
    for name in sets:
        if not (data / name).is_dir():
            raise InputError(f"{data} has no folder {name}; add it, or leave it out with --only")
    kept = Results(out / "results")
    for name, row in product(sets, rows):
        for work in _repeats(name, row):
            if not kept.find(work):
                kept.keep(work, _train(data / name, limit, row, work["seed"], out))
    results = {
        row: {name: [*filter(None, map(kept.find, _repeats(name, row)))] for name in DATA_SETS}
        for row in ROWS
    }

    def cells(key: str, scale: float, digits: int) -> Iterator[list[str]]:
        for name, row in ROWS.items():
            by_set = ([run[key] * scale for run in runs] for runs in results[name].values())
            yield [row.title, *(mean_and_spread(each, digits) for each in by_set)]

    published = ([name, *map("{:.2f}".format, values)] for name, values in PUBLISHED.items())
    tables = {
        "Test %": [*published, *cells("accuracy", 100, 2)],
        "CPU minutes for one run": cells("cpu_seconds", 1 / 60, 1),
    }
    return Result(results, *(table([head, *DATA_SETS.values()], tables[head]) for head in tables))


def _repeats(data: str, name: str) -> list[dict[str, Any]]:
    """Describe a row's runs. The preset's values count, so that a change to them trains again."""
    row = ROWS[name]
    work = {"data": data, "row": name, **row.settings, "preset": variants(row.settings["preset"])}
    return [work | {"seed": seed} for seed in range(row.seeds) if data in row.sets]


def _train(source: Path, limit: int | None, name: str, seed: int, runs: Path) -> dict[str, Any]:
    row, out = ROWS[name], runs / f"{source.name}-{name}-seed{seed}"
    log.info(f"training {out.name}")
    data, began = _load(source, limit), time.process_time()
    with DeepReservoir(device=row.device, progress=False, seed=seed, **row.settings) as net:
        net.fit(data.x_train, data.y_train, out=out, overwrite=is_run(out))
        seconds = time.process_time() - began
        return {"accuracy": net.score(data.x_test, data.y_test), "cpu_seconds": seconds}
