"""Runs each operation's shares on their own threads, which meet only where their memory does.

Waking a thread costs as much as a small operation, and a batch's halves seldom need each other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop_sim.compiled import in_parallel


class Share(NamedTuple):
    """One thread's part of an operation. The shares of one operation may run in any order."""

    run: Callable[[], None]
    reads: Sequence[Array]
    writes: Array


def run_in_order(operations: Iterable[Sequence[Share]]) -> None:
    """Run share n of every operation on thread n, and join the threads at each conflict."""
    queues: dict[int, list[Share]] = defaultdict(list)
    queued: dict[int, list[tuple[int, Array, bool]]] = defaultdict(list)  # by the memory's owner
    for shares in operations:
        uses = [
            (thread, array, array is share.writes)
            for thread, share in enumerate(shares)
            for array in (*share.reads, share.writes)
        ]
        if any(
            thread != other and (writes or wrote) and np.may_share_memory(array, earlier)
            for thread, array, writes in uses
            for other, earlier, wrote in queued[_owner(array)]
        ):
            in_parallel(_run, list(queues.values()))
            queues.clear()
            queued.clear()
        for use in uses:
            queued[_owner(use[1])].append(use)
        for thread, share in enumerate(shares):
            queues[thread].append(share)
    in_parallel(_run, list(queues.values()))


def _owner(array: object) -> int:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array)


def _run(queue: list[Share]) -> None:
    for share in queue:
        share.run()
