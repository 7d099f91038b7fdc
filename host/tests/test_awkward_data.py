"""Rare classes, stuck pixels, forgotten counters and moved biases: the right answer, or none."""

import numpy as np
import pandas as pd
import pytest
import torch

import lightloop as ll
from lightloop.torch import DelayReservoir

random = np.random.default_rng(0)
Y = np.arange(600) % 3
X = 1.2 * random.normal(size=(3, 6))[Y] + random.normal(size=(600, 6))
DIGITS = ll.load("mnist-sample", 300)
CAMERA = 4 * DIGITS.x_train.astype(np.uint16) + 100  # 10 bits, on a pedestal
SMALL = {"nodes": 16, "epochs": 6, "progress": False}


@pytest.mark.parametrize("count", [1, 6, 40])
def test_any_number_of_stuck_pixels_sets_no_scale(count):
    stuck = CAMERA.copy()
    stuck.reshape(len(stuck), -1)[:, random.choice(784, count, replace=False)] = 65535
    scaling = ll.DeepReservoir(**SMALL | {"epochs": 1}).fit(stuck, DIGITS.y_train).run.scaling
    assert scaling.envelope.high == CAMERA.max()


def test_a_camera_with_fewer_bits_is_refused():
    net = ll.DeepReservoir(**SMALL | {"epochs": 1}).fit(CAMERA, DIGITS.y_train)
    with pytest.raises(ll.InputError, match="bit depth"):
        net.predict(CAMERA // 4)


@pytest.mark.parametrize("kind", [ll.DeepReservoir, ll.ForwardForward, ll.FloatNetwork])
def test_a_rare_bright_class_is_no_other_unit(kind):
    y = np.arange(250) % 50 == 0
    x = random.normal(10, 1, (250, 6)) + y[:, None] * random.normal(300, 20, (250, 6))
    net = kind(nodes=64, progress=False).fit(x, y)
    assert net.predict(x[:1]).all() and net.predict(1.1 * x[y]).all()
    with pytest.raises(ll.InputError, match="unit"):
        net.predict(1000 * x[1:2])


def test_three_rows_show_a_column_at_another_offset():
    net = ll.DeepReservoir(**SMALL).fit(X, Y)
    with pytest.raises(ll.InputError, match="column 2"):
        net.predict(X[:3] + 50 * (np.arange(6) == 2))


def test_a_table_keeps_its_score_when_the_bias_moves(tmp_path):
    optics = {"delay": 50, "feedback_gain": 0.6, "v_pi": 0.3}
    net = ll.DeepReservoir(optics=optics | {"bias": 1}, **SMALL).fit(X, Y, out=tmp_path)
    for bias in (3, -2):
        moved = ll.load_run(tmp_path, optics=optics | {"bias": bias})
        assert (moved.predict(X) == net.predict(X)).mean() > 0.97


def test_a_gain_that_never_acts_is_refused():
    with pytest.raises(ll.InputError, match="gain would have no effect"):
        ll.DeepReservoir(gain=0.5, **SMALL).fit(X, Y)


def test_a_shuffled_clock_is_no_input(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "acq": 1.7e9 + 2.5 * np.arange(600), "y": np.sort(Y)})
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ll.InputError, match=r"'acq'.*even steps"):
        ll.load(tmp_path / "t.csv", target="y")


@pytest.mark.parametrize("kind", [ll.DeepReservoir, ll.SeriesReservoir])
@pytest.mark.parametrize(("name", "step"), [("index", 2), ("time", -0.1), ("n", 1)])
def test_a_data_frames_counter_is_refused(kind, name, step):
    column = step * np.arange(600) // (1 + (name == "index")) + 500 * (name == "index")
    with pytest.raises(ll.InputError, match=f"{name!r} of x is a row counter"):
        kind(nodes=8).fit(pd.DataFrame({"a": X[:, 0], name: column}), Y)


def test_a_narrow_float_network_learns_a_small_table():
    net = ll.FloatNetwork(nodes=16, progress=False).fit(X[:150], Y[:150])
    figures = net.evaluate(X[150:], Y[150:])
    assert figures["accuracy"] > figures["linear_accuracy"] - 0.05


def test_forward_forward_may_leave_a_tables_layers_untrained():
    assert ll.ForwardForward(epochs=0, progress=False).fit(X, Y).score(X, Y) > 0.8


def test_the_module_forgets_a_dummy_and_refuses_an_offset_or_an_overload():
    module, x = DelayReservoir(2, 3, 3, nodes=8), torch.tensor(0.05 * X + 3).float()
    for batch in (torch.randn(2, 6), x):
        module(batch).sum().backward()
    assert float(module.input_deviation) == pytest.approx(0.05 * X.std(), rel=0.01)
    with pytest.raises(ll.InputError, match="beyond every value"):
        module.eval()(x + 0.6)
    with pytest.raises(ll.InputError, match=r"9\.9e37"):
        module(x.index_fill(0, torch.tensor(0), 9.9e37))
