"""Threads must leave memory as one thread does, however operations overlap."""

import numpy as np
import pytest

from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop_sim.twin import model, schedule
from sim.tests.test_rtl_programs import Programmer


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_threads_changes_nothing(monkeypatch, seed, threads):
    def run():
        return Programmer(model.Model(BOARDS["pynq-z2"], Calibration(53)), seed).run(25)

    monkeypatch.setattr(model, "thread_shares", lambda *work: [None])
    expected = run()
    monkeypatch.setattr(model, "thread_shares", lambda *work: [None] * threads)
    for direction in (1, -1):
        # The extremes: each thread finishes all that it has before the next one starts.
        def one_by_one(work, jobs, direction=direction):
            return [work(job) for job in jobs[::direction]]

        monkeypatch.setattr(schedule, "in_parallel", one_by_one)
        for ours, theirs in zip(run(), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
