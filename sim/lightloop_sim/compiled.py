"""Numba kernels, and the threads that run them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Job = TypeVar("Job")
Result = TypeVar("Result")

THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def kernel(function: Function) -> Function:
    """Compile without fast-math, so that vector and scalar code, on any CPU, round alike."""
    return cast(Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))


def inlined(function: Function) -> Function:
    """Make a scalar function callable from kernels."""
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy"))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(THREADS - 1, 1), "lightloop")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of these threads


def in_parallel(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Map `work` over the jobs. Each thread, the caller's too, takes a run of neighbours."""
    first, *others = (jobs[share] for share in shares(len(jobs), THREADS))
    futures = [_pool().submit(list, map(work, run)) for run in others]
    try:
        results = [work(job) for job in first]
    finally:
        wait(futures)
    return results + [result for future in futures for result in future.result()]


def shares(total: int, count: int) -> list[slice]:
    """Cut `total` into up to `count` slices of nearly equal size."""
    count = max(min(count, total), 1)
    return [slice(total * i // count, total * (i + 1) // count) for i in range(count)]


def thread_shares(total: int, nanoseconds: float) -> list[slice]:
    """Cut `total` into a slice for each thread that this much work is worth waking."""
    return shares(total, min(THREADS, int(nanoseconds / 60_000)))
