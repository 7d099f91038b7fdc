"""Where trials run: in this process, or in others on this machine."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

from lightloop.data.sets import Dataset
from lightloop.sweep.trial import Job, Trial

#: Gives each job's trial as it ends.
Workers = Callable[[Sequence[Job]], Iterator[Trial]]

LOST = "its worker was lost at every attempt, perhaps for lack of memory; use fewer workers"

_ATTEMPTS = 3
# A sum in floats depends on how threads share it out, and the workers fill the cores anyway.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("NUMBA", "OMP", "OPENBLAS", "MKL")}


@contextmanager
def in_turn(data: Dataset) -> Iterator[Workers]:
    yield lambda jobs: (job(data) for job in jobs)


@contextmanager
def on_processes(data: Dataset, count: int | None) -> Iterator[Workers]:
    """A pool breaks as a whole, so each worker has its own, and a loss costs just one trial."""
    from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

    # Only this process holds the writing end, so the pipe closes however the sweep ends.
    watched, held = Pipe(duplex=False)

    def new_pool() -> Any:
        return ProcessPoolExecutor(1, env=_ONE_THREAD, initializer=_prepare, initargs=[watched])

    most = count or cpu_count()
    idle: list[Any] = []
    running: dict[Future[Trial], tuple[Any, Job, int]] = {}

    def run(jobs: Sequence[Job]) -> Iterator[Trial]:
        waiting = deque((job, 1) for job in jobs)
        while waiting or running:
            while waiting and len(running) < most:
                pool, (job, attempt) = idle.pop() if idle else new_pool(), waiting.popleft()
                try:
                    running[pool.submit(job, data)] = pool, job, attempt
                except BrokenProcessPool:  # while it was idle
                    waiting.appendleft((job, attempt))
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, job, attempt = running.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool):
                    idle.append(pool)
                    yield future.result()
                elif attempt < _ATTEMPTS:
                    waiting.append((job, attempt + 1))
                else:
                    yield job.failed(LOST)

    try:
        yield run
    finally:
        for pool, *_ in running.values():
            pool.shutdown(kill_workers=True)
        for pool in idle:
            pool.shutdown()
        watched.close()
        held.close()


def _prepare(watched: Connection) -> None:
    """Ctrl-C is for the sweep, which then kills its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leak
    threading.Thread(target=_exit_when_closed, args=[watched], daemon=True).start()


def _exit_when_closed(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        pipe.recv_bytes()
    os._exit(1)
