"""Times several ways of doing one job, side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

OURS = "lightloop"
#: Samples per second, by job and by entrant.
Jobs = dict[str, dict[str, float]]


class Entrant(NamedTuple):
    call: Callable[[], object]
    images: float  # that one call is worth


def race(entrants: Mapping[str, Entrant], seconds: float, rounds: int = 5) -> dict[str, float]:
    """Time each entrant for about `seconds`. Returns its median images per second.

    They take turns, which spreads any other load on the machine over all of them.
    """
    rates = [[_rate(e, seconds / rounds) for e in entrants.values()] for _ in range(rounds)]
    return dict(zip(entrants, map(statistics.median, zip(*rates, strict=True)), strict=True))


def _rate(entrant: Entrant, seconds: float) -> float:
    # Untimed calls compile, warm the caches, and outlast the last entrant's spinning threads.
    for share in (0.25, 1):
        start, calls, elapsed = time.perf_counter(), 0, 0.0
        while elapsed < share * seconds:
            entrant.call()
            calls, elapsed = calls + 1, time.perf_counter() - start
    return entrant.images * calls / elapsed
