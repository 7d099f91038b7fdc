"""Run folders: whole at every moment, and never lost by accident."""

import errno
import json
import os
import shutil
import sys

import pytest

import lightloop as ll
from lightloop.training import runs
from sim.tests.benches import IMPERFECT

X, Y, _, _ = ll.load("mnist-sample", limit=80)
DRIFTING = {"optics": IMPERFECT | {"delay": 36, "drift": 0.3}, "g": "physical"}


def reservoir(**settings):
    return ll.DeepReservoir(**{"nodes": 8, "epochs": 3, "batch": 32, "progress": False} | settings)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def no_curve(monkeypatch):
    """Drawing takes longer than these runs do; the command line's tests look at the picture."""
    monkeypatch.setattr("lightloop.training.estimator.draw_curve", lambda folder, run: None)


@pytest.mark.parametrize("bench", [{}, pytest.param(DRIFTING, marks=pytest.mark.slow)])
def test_a_kill_at_any_line_of_a_checkpoint_resumes_to_the_same_weights(tmp_path, bench):
    out, seen = tmp_path / "run", []

    def watch(frame, event, argument):
        """Keep each state that the disk passes through, which is what a kill would leave."""
        if frame.f_code.co_filename != runs.__file__:
            return None
        if out.exists() and (state := contents(out)) not in seen:
            seen.append(state)
        return watch

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        expected = reservoir(**bench).fit(X, Y, out=out).run.weights_sha256
    finally:
        sys.settrace(before)

    epochs = []
    for state in seen:
        shutil.rmtree(out)
        out.mkdir()
        for name, content in state.items():
            (out / name).write_bytes(content)
        epochs.append(len(ll.load_run(out).run.history) if runs.is_run(out) else -1)
        if runs.is_run(out):
            net = reservoir().resume(X, Y, out)
        else:
            net = reservoir(**bench).fit(X, Y, out=out)
        assert net.run.weights_sha256 == ll.load_run(out).run.weights_sha256 == expected
    assert epochs == sorted(epochs)
    assert set(epochs) == {-1, 0, 1, 2, 3}


@pytest.mark.parametrize("writes", [4, 5])  # the third checkpoint's archive, or its record
@pytest.mark.parametrize("bench", [{}, DRIFTING])
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch, writes, bench):
    allowed = iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="checkpoint is intact"):
        patch.setattr(os, "fsync", fsync)
        reservoir(**bench).fit(X, Y, out=tmp_path)
    assert len(ll.load_run(tmp_path).run.history) == 1
    resumed = reservoir().resume(X, Y, tmp_path)
    assert resumed.run.weights_sha256 == reservoir(**bench).fit(X, Y).run.weights_sha256
    assert len(contents(tmp_path)) == 2


def test_a_run_is_replaced_only_on_request_and_only_by_one_that_can_start(tmp_path):
    first = reservoir().fit(X, Y, out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    saved = contents(tmp_path)
    for cause, call in {
        "already holds": lambda: reservoir().fit(X, Y, out=tmp_path),
        "already holds a run": lambda: first.save(tmp_path),
        "latency": lambda: reservoir(loop="digital").fit(X, Y, out=tmp_path, overwrite=True),
        "other data": lambda: reservoir().resume(X[::-1], Y[::-1], tmp_path),
        "has epochs 3, not 4": lambda: reservoir(epochs=4).resume(X, Y, tmp_path),
    }.items():
        with pytest.raises(ll.InputError, match=cause):
            call()
        assert contents(tmp_path) == saved
    reservoir(seed=1).fit(X, Y, out=tmp_path, overwrite=True)
    assert ll.load_run(tmp_path).run.weights_sha256 != first.run.weights_sha256
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["thesis.tex", "run.json"])
def test_a_foreign_folder_is_never_written_to(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(ll.InputError, match="folder"):
            reservoir().fit(X, Y, out=target, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 99}, "run format 99"),
        ({"weights_sha256": "0"}, "do not match"),
        ({"arrays": "gone.npz"}, "damaged"),
        ({"history": [3]}, "damaged"),
        ({"settings": {"nodes": 9}}, "do not fit"),
    ],
)
def test_a_damaged_run_is_named(tmp_path, change, cause):
    reservoir().fit(X, Y, out=tmp_path)
    record = tmp_path / "run.json"
    saved = json.loads(record.read_text())
    if "settings" in change:
        change = {"settings": saved["settings"] | change["settings"]}
    record.write_text(json.dumps(saved | change))
    with pytest.raises(ll.InputError, match=cause):
        ll.DeepReservoir.load(tmp_path, transfer=True).predict(X)
