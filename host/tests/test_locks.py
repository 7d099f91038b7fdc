"""One writer for each folder, and readers at any time."""

import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import lightloop as ll
from lightloop.base.files import replacing
from lightloop.base.locks import sole_writer
from lightloop.sweep import sweep
from lightloop.training import runs

X, Y, _, _ = ll.load("mnist-sample", 40)
SMALL = {"network": "dense", "nodes": 4, "layers": 1, "epochs": 2, "progress": False}

#: A writer with a forked child, which outlives it until the test closes their input.
HOLD = """
import os, pathlib, sys
from lightloop.base.locks import sole_writer

with sole_writer(pathlib.Path("out")):
    if not os.fork():
        print(flush=True)
        sys.stdin.read()
        os._exit(0)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_every_writer_is_refused_by_name_until_the_holder_is_killed(lightloop):
    net = ll.FloatNetwork(**SMALL).fit(X, Y)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as holder:
        holder.stdout.readline()
        before = files("out")
        for write in (
            lambda: net.fit(X, Y, out="out", overwrite=True),
            lambda: net.resume(X, Y, "out"),
            lambda: net.save("out", overwrite=True),
            lambda: sweep({"seed": [0]}, "out", limit=40, **SMALL),
        ):
            with pytest.raises(ll.InputError, match=f"out is in use by .*process {holder.pid}"):
                write()
        for line in ("train --limit 40", "sweep --vary seed=0 --limit 40", "reproduce fig5a"):
            assert f"process {holder.pid}" in lightloop(f"{line} --out out", 1)["error"]
        assert files("out") == before
        holder.kill()
        holder.wait()
        net.save("out")
    assert ll.load_run("out").run.weights_sha256 == net.run.weights_sha256
    assert not list(Path("out").glob(".*"))


def test_a_fit_holds_its_folder_throughout_and_loses_nothing():
    other, refused = ll.FloatNetwork(**SMALL, seed=1).fit(X, Y), []

    def g(x):
        if runs.is_run(Path("out")):
            with pytest.raises(ll.InputError, match="in use") as error:
                other.save("out", overwrite=True)
            refused.append(error)
        return x

    net = ll.FloatNetwork(**SMALL, g_function=g).fit(X, Y, out="out")
    assert refused
    assert ll.load_run("out").run.weights_sha256 == net.run.weights_sha256


def test_writers_that_race_never_overlap():
    inside, turns = [], []

    def write(number):
        with suppress(ll.InputError, OSError), sole_writer(Path("new/out")):
            inside.append(number)
            Path("new/out").stat()  # which lets other threads run
            turns.append(inside[:] == [number])
            inside.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(2000)))
    assert turns and all(turns)


def test_a_refused_writer_leaves_no_folder():
    with pytest.raises(ll.InputError, match="latency"):
        ll.DeepReservoir(nodes=4, loop="digital").fit(X, Y, out="new/out")
    with pytest.raises(ll.InputError, match=r"no run\.json"):
        ll.DeepReservoir().resume(X, Y, "new/out")
    with pytest.raises(ll.InputError, match="not trained"):
        ll.DeepReservoir().save("new/out")
    assert not list(Path().iterdir())


def test_a_checkpoint_in_the_middle_of_a_read_gives_the_newer_run(monkeypatch):
    ll.FloatNetwork(**SMALL).fit(X, Y, out="out")
    newer, read = ll.FloatNetwork(**SMALL, seed=1).fit(X, Y), runs.read_npz

    def overtaken(path):
        monkeypatch.setattr(runs, "read_npz", read)
        newer.save("out", overwrite=True)
        return read(path)

    monkeypatch.setattr(runs, "read_npz", overtaken)
    assert ll.load_run("out").run.weights_sha256 == newer.run.weights_sha256


def test_a_writer_waits_for_a_reader_as_windows_demands(monkeypatch):
    replace = Path.replace

    def refuse_once(source, target):
        monkeypatch.setattr(Path, "replace", replace)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "replace", refuse_once)
    with replacing(Path("file")) as file:
        file.write(b"new")
    assert files(".") == {Path("file"): b"new"}


def test_neither_a_file_system_without_locks_nor_a_nameless_user_stops_a_writer(monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr("getpass.getuser", unsupported)
    assert ll.FloatNetwork(**SMALL).fit(X, Y, out="out").run.finished
    assert ll.load_run("out").run.finished
