"""Trials on a Dask cluster. The scheduler runs a lost worker's trials again elsewhere."""

# mypy: allow-untyped-calls

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib import metadata

import dask
from distributed import Client, KilledWorker, as_completed

from lightloop.base.messages import log
from lightloop.data.sets import Dataset
from lightloop.errors import DeviceError
from lightloop.sweep.trial import Job, Trial
from lightloop.sweep.workers import LOST, Workers


@contextmanager
def on_cluster(data: Dataset, address: str) -> Iterator[Workers]:
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(
            f"no Dask scheduler answers at {address} ({error}); "
            "give the address that dask scheduler prints, such as tcp://HOST:8786"
        ) from error

    ours = metadata.version("lightloop")

    # A nested function travels whole, so a worker of any version can run it.
    def train(job: Job, data: Dataset) -> Trial:
        if (theirs := metadata.version("lightloop")) == ours:
            return job(data)
        return job.failed(
            f"its worker has Lightloop {theirs}, and this machine {ours}; install the same on all"
        )

    def run(jobs: Sequence[Job]) -> Iterator[Trial]:
        futures = {client.submit(train, job, held, pure=False): job for job in jobs}
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                yield futures[future].failed(LOST)
            except CancelledError as error:
                raise DeviceError(
                    f"the cluster at {address} dropped the sweep; finished trials are kept, "
                    "so start the scheduler and run the same command again"
                ) from error

    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        if not client.nthreads():
            log.warning(f"waiting for a worker to join {address}")
        # A task, since scattered data would be lost with the workers that hold it.
        held = client.submit(partial(Dataset, *data), pure=False)
        yield run
