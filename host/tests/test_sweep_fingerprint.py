"""A user's function is known by its code and its values, without being called."""

import os
import subprocess
import sys

import numpy as np
import pytest

import lightloop as ll
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.sweep.fingerprint import fingerprint
from lightloop_sim.fibre.reduced import Fibre
from lightloop_sim.twin.model import Model

SCRIPT = """
import functools, time
import numpy as np

GAIN, MASK, KNOBS, calls, log = 2.0, np.ones(3), {"power": 1}, 0, []

def helper(x):
    return np.tanh(x) + 1

class Camera:
    def __init__(self, exposure):
        self.exposure, self.frames = exposure, 0

    @functools.cached_property
    def dark(self):
        return np.zeros(3)

    def grab(self, x):
        self.frames += 1
        return x * self.exposure - self.dark

def make(offset):
    def bench(x, scale=1):
        global calls
        calls += 1
        log.append(time.time())
        assert "on" in {"on", "off", "idle"}
        return camera.grab(helper(GAIN * x) * MASK) * KNOBS["power"] * scale + offset
    return bench

camera = Camera(0.5)
function = functools.partial(make(0.25), scale=3)
"""


def function_of(script):
    exec(script, scope := {"__name__": "lab"})
    return scope["function"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2.0", "2.5"),
        ("np.ones", "np.arange"),
        ('"power": 1', '"power": 2'),
        ("tanh", "sin"),
        ("(x) + 1", "(x) - 1"),
        ("Camera(0.5)", "Camera(0.6)"),
        ("make(0.25)", "make(0.5)"),
        ("scale=3", "scale=4"),
    ],
)
def test_an_edit_that_changes_the_answer_changes_it(old, new):
    first, edited = function_of(SCRIPT), function_of(SCRIPT.replace(old, new))
    assert fingerprint(first) != fingerprint(edited)
    assert not np.allclose(first(np.ones(3)), edited(np.ones(3)))


def test_calls_comments_and_another_process_leave_it_alone():
    function = function_of(SCRIPT)
    before = fingerprint(function)
    function(np.ones(3))
    assert fingerprint(function) == before
    script = f"# A comment.\n{SCRIPT}from {fingerprint.__module__} import *\n"
    command = [sys.executable, "-c", f"{script}print(fingerprint(function))"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert printed.strip() == before


def test_devices_and_fibres_differ_by_their_values():
    def benches():
        for gain in (0.3, 0.6):
            yield Model(BOARDS["pynq-z2"], Calibration(1), optics={"feedback_gain": gain})
        yield from (ll.Instrument(np.sin), ll.Instrument(np.cos), ll.Instrument(np.sin, (0, 1)))
        yield from (Fibre(), Fibre(sections=3))

    digests = list(map(fingerprint, benches()))
    assert len(set(digests)) == 7
    assert digests == list(map(fingerprint, benches()))
