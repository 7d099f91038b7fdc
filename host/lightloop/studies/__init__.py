"""What `lightloop reproduce` regenerates. Each study is a function from `Request` to `Result`."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightloop.base.files import replacing as replacing

STUDIES = {
    "accuracy": "accuracy:reproduce",
    "forward-forward": "forward_forward:reproduce",
    "series": "series:reproduce",
    "fig2": "surrogates:fig2",
    "fig3": "frozen:fig3",
    "fig5a": "scaling:fig5a",
    "fig5b": "scaling:fig5b",
    "fig5c": "timing:fig5c",
    "figs1": "photonic:figs1",
    "figs2": "photonic:figs2",
    "figs5": "search:figs5",
    "figs7": "noise:figs7",
}


class Request(NamedTuple):
    out: Path  # exists
    data: Path | None = None  # if None, the shipped sample
    full: bool = False  # the paper's size, not one that takes minutes
    limit: int | None = None  # of training samples, and of test samples
    only: Sequence[str] = ()  # the parts to run, if not all


class Result(NamedTuple):
    values: dict[str, Any]  # JSON
    page: str  # Markdown


def mean_and_spread(values: Sequence[float], digits: int) -> str:
    if not values:
        return "not run"
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"
