"""What `lightloop reproduce` regenerates. Each study is a function from `Request` to `Result`."""

import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightloop.base.messages import log
from lightloop.errors import InputError

STUDIES = {
    "accuracy": "accuracy:reproduce",
    "depth": "depth:reproduce",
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
_SAMPLE = 5000  # training images that are shipped


class Request(NamedTuple):
    out: Path  # exists
    data: Path | None = None  # if None, the shipped sample
    full: bool = False  # the paper's size, not one that takes minutes
    limit: int | None = None  # of training samples, and of test samples
    only: Sequence[str] = ()  # the parts to run, if not all

    @property
    def source(self) -> str:
        return str(self.data or ("mnist" if self.full else "mnist-sample"))

    @property
    def is_tiny(self) -> bool:
        return (self.limit or _SAMPLE) < _SAMPLE

    def capped(self) -> "Request":
        """Short of the full size, ask for no more data than the shipped sample has."""
        return self if self.full or self.limit else self._replace(limit=_SAMPLE)

    def seeds(self, usual: int = 2) -> range:
        return range(5 if self.full else 1 if self.is_tiny else usual)

    def parts(self, names: Collection[str] = (), others: Collection[str] = ()) -> list[str]:
        """Return those `names` that `--only` asks for, or else all. It may name `others` too."""
        if unknown := set(self.only) - set(every := [*names, *others]):
            remedy = f"give --only any of {', '.join(every)}" if every else "leave --only out"
            raise InputError(f"this study has no part {unknown.pop()!r}; {remedy}")
        return [name for name in names if name in self.only] or [*names]

    def takes_no_data(self) -> None:
        """Refuse `--only`, and say that `--data` is ignored, since a script may give it to all."""
        self.parts()
        if self.data:
            log.info("this figure uses no data set, so --data changes nothing")

    def caption(self, epochs: int, seeds: int) -> str:
        share = f"at most {self.limit:,} samples of " if self.limit else ""
        return f"Modelled, on {share}{self.source} (epochs: {epochs}; seeds: {seeds})."


class Result:
    """A study's values as JSON, and its page, from paragraphs and tables in Markdown."""

    def __init__(self, values: dict[str, Any], *paragraphs: str) -> None:
        self.values, self.page = values, "\n\n".join(paragraphs)


def mean_and_spread(values: Sequence[float], digits: int) -> str:
    if not values:
        return "not run"
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"
