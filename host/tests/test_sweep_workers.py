"""Sweeps on real workers, which are killed in the middle of a trial."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dask
import psutil
import pytest
from distributed import LocalCluster

import lightloop as ll
from host.tests.sshd import wait_for
from lightloop.sweep import sweep

GRID = {"nodes": [4, 8, 16], "seed": [0, 1]}
SMALL = {"network": "dense", "layers": 1, "epochs": 1, "limit": 200, "progress": False}

#: A user's g. Training with 8 nodes kills its worker once for each file in the folder `fuses`.
FATAL = """
import os, pathlib, signal
import numpy as np

def g(x):
    for fuse in pathlib.Path({fuses!r}).iterdir() if 8 in x.shape else ():
        try:
            fuse.unlink()
        except FileNotFoundError:
            continue
        assert os.getpid() != {tester}
        os.kill(os.getpid(), signal.SIGKILL)
    return np.sin(x)
"""


@pytest.fixture
def fuses(tmp_path, monkeypatch):
    (folder := tmp_path / "fuses").mkdir()
    (tmp_path / "fatal.py").write_text(FATAL.format(fuses=str(folder), tester=os.getpid()))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield folder
    sys.modules.pop("fatal", None)


def table(folder, **where):
    found = sweep(GRID, folder, g_function="fatal:g", **SMALL, **where)
    assert [trial.error for trial in found.trials] == [""] * 6
    return Path(folder, "table.csv").read_bytes()


def test_processes_and_a_dask_cluster_give_one_table_though_each_loses_a_worker(fuses, monkeypatch):
    (fuses / "one").touch()
    local = table("local", workers=2)
    assert not any(fuses.iterdir())
    (fuses / "one").touch()
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory="dask",
    ) as running:
        address = running.scheduler_address
        assert table("cluster", cluster=address) == local
        monkeypatch.setattr("importlib.metadata.version", lambda package: "0.0.1")
        with pytest.raises(ll.LightloopError, match=r"has Lightloop .* this machine 0\.0\.1"):
            table("other", cluster=address)
    assert not any(fuses.iterdir())


@pytest.mark.slow
def test_a_trial_that_kills_every_worker_fails_alone(fuses):
    for number in range(5):
        (fuses / str(number)).touch()
    found = sweep({"nodes": [8, 4]}, "out", g_function="fatal:g", workers=1, **SMALL)
    assert ["worker was lost" in trial.error for trial in found.trials] == [True, False]
    assert len(list(fuses.iterdir())) == 2


def test_an_address_where_no_scheduler_listens_is_named(tmp_path):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ll.DeviceError, match="no Dask scheduler answers"):
            sweep(GRID, tmp_path, cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}", **SMALL)


#: A user's g, which says when a worker has reached it and then keeps that worker busy.
ENDLESS = """
import pathlib
import numpy as np

def g(x):
    while 8 in x.shape:
        pathlib.Path("busy").touch()
    return np.sin(x)
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_sweep(tmp_path, stop):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    (tmp_path / "endless.py").write_text(ENDLESS)
    line = "sweep --vary nodes=8 --network dense --limit 200 --g-function endless:g --out out"
    command = [sys.executable, "-c", "from lightloop.cli import main; main()", *line.split()]
    children = []
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for((tmp_path / "busy").exists, "the trial's start")
            children = psutil.Process(process.pid).children(recursive=True)
            assert children
            process.send_signal(stop)
            wait_for(lambda: not any(map(lives, children)), "the workers' end", 30)
        finally:
            for each in (process, *filter(lives, children)):
                each.kill()
