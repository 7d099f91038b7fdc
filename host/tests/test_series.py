"""`SeriesReservoir`, against the loop's equation and scikit-learn."""

import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge

import lightloop as ll
from lightloop.series.capture import Groups
from lightloop.studies.series import hidden_product

QUIET = {"board": "red-pitaya", "snr_db": 200}
X = np.random.default_rng(0).normal([5, -300], [0.01, 40], (1500, 2))
Y = np.c_[np.roll(X[:, 0], 2), (X[:, 1] + 300) ** 2]


def reservoir(**keywords):
    return ll.SeriesReservoir(**{"nodes": 24, "scale": 0.3, "progress": False} | keywords)


def states_of(run, x):
    """The equation, node by node, in one unbroken stream."""
    s, layers = run.settings, []
    signal, constant = (x - run.scaling.mean.T) / run.scaling.deviation.T, run.scaling.range
    for layer in range(s.layers):
        mask = run.parameters[f"mask{layer}"].weights
        states = [0.0] * s.delay
        for drive in (signal @ mask[:-1] + constant * mask[-1]).ravel():
            states.append(np.cos(s.gain * states[-s.delay] + drive + s.phase))
        signal, constant = np.reshape(states[s.delay :], (len(x), -1)), 127 / 112
        layers.append(signal)
    return np.hstack(layers)


@pytest.mark.parametrize(
    ("keywords", "bound"),
    [
        ({"device": "ideal"}, 2e-3),
        ({"device": "ideal", "layers": 2, "delay": 7, "spread": 3.0, "scale": 2.0}, 2e-3),
        (QUIET, 0.01),  # inputs round by 0.0013 deviations, and the square's slope reaches 5
        (QUIET | {"board": "rfsoc4x2"}, 0.01),
        (QUIET | {"layers": 2}, 0.05),  # the second mask takes 8-bit states
    ],
)
def test_the_fit_is_a_ridge_on_the_states_of_an_unbroken_loop(keywords, bound):
    net = reservoir(**keywords, group=200, penalty=1e-3, washout=120).fit(X, Y)
    states = states_of(net.run, X)[120:]
    expected = Ridge(1e-3 * len(states)).fit(states, Y[120:]).predict(states)
    errors = (net.predict(X)[120:] - expected) / Y.std(axis=0)
    assert abs(errors).max() < bound


def test_the_baseline_is_a_ridge_on_the_last_inputs():
    y = np.roll(X[:, 0], 3)
    assert reservoir(taps=4).fit(X, y).evaluate(X, y)["linear_nmse"] < 1e-9
    assert reservoir(taps=3).fit(X, y).evaluate(X, y)["linear_nmse"] > 0.9


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(1, 20), st.integers(0, 20))
def test_groups_answer_for_each_step_once_and_stay_in_their_sequence(lengths, size, replay):
    groups = Groups.of(np.array(lengths), size, replay)
    steps, kept = groups.steps(slice(None), size + replay)
    assert steps[kept].tolist() == list(range(sum(lengths)))
    owners = np.repeat(np.arange(len(lengths)), lengths)
    for row in steps:
        now = row[replay]
        past = range(now - replay, now + size)
        own = [s if 0 <= s < len(owners) and owners[s] == owners[now] else -1 for s in past]
        assert row.tolist() == own


@cache
def noisy_net():
    return reservoir(group=50, replay=20, layers=2).fit(X, Y)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sets(st.integers(1, 299), max_size=12))
def test_a_stream_gives_what_the_whole_series_does_even_with_noise(cuts):
    net = noisy_net()
    live = net.stream()
    pieces = [live(piece) for piece in np.split(X[:300], sorted(cuts | {69, 70, 71}))]
    assert np.concatenate(pieces) == pytest.approx(net.predict(X[:300]), rel=1e-10, abs=1e-8)


@pytest.mark.parametrize(("group", "replay"), [(50, 20), (8, 30), (16, 0)])
def test_a_stream_takes_single_numbers_until_the_next_fit(group, replay):
    x, y = X[:, 1], np.roll(X[:, 1], 1)
    net = reservoir(group=group, replay=replay).fit(x, y)
    live = net.stream()
    assert np.concatenate([live(step) for step in x[:120]]) == pytest.approx(net.predict(x[:120]))
    net.fit(x, -y)
    with pytest.raises(ll.InputError, match="fitted again"):
        live(x[120])


def test_the_first_steps_get_usable_answers_from_a_lightly_penalised_readout():
    x = np.random.default_rng(1).uniform(-1, 1, 2000)
    net = reservoir(device="ideal", nodes=200, scale=0.01, penalty=1e-13).fit(x, x + x**2)
    errors = abs(net.predict(x[500:]) - (x + x**2)[500:])
    assert errors[:20].mean() < 0.2 * (x + x**2).std()
    wave = np.sin(np.arange(2000) / 9)
    net.fit(wave[:-5], wave[5:])
    assert abs(net.predict(wave[500:])).max() < 1.01


def test_the_scale_is_found_beyond_a_plateau():
    x = np.random.default_rng(0).uniform(-1, 1, 5000)
    y = np.sign(x * np.roll(x, 1))
    chosen, large = (reservoir(nodes=400, device="ideal", scale=s).fit(x, y) for s in (None, 1.0))
    assert chosen.validation()["nmse"] <= large.validation()["nmse"] < 0.3


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_the_data_changes_nothing(unit):
    scores = [reservoir().fit(X * s, Y * s).evaluate(X * s, Y * s) for s in (unit, 1)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


def test_a_constant_target_never_flatters_the_score():
    y, padded = Y[:, 1], np.c_[Y[:, 1], np.full(len(Y), 7)]
    net = reservoir().fit(X, y)
    assert reservoir().fit(X, padded).score(X, padded) == pytest.approx(net.score(X, y))
    with pytest.raises(ll.InputError, match="y is constant"):
        net.evaluate(X, y * 0)
    assert net.fit(X, np.r_[y[:1000], np.zeros(500)]).validation() == {"nmse": None}


def test_data_frames_keep_their_columns_in_every_sequence():
    frame = pd.DataFrame(X, columns=["drive", "monitor"])
    swapped, net = frame[["monitor", "drive"]], reservoir().fit(frame, Y)
    for call in (
        lambda: net.predict(swapped),
        lambda: net.score([frame, swapped], [Y, Y]),
        lambda: net.stream()(swapped),
        lambda: net.fit([frame, swapped], [Y, Y]),
    ):
        with pytest.raises(ll.InputError, match="column 'monitor' where training had 'drive'"):
            call()


def test_sequences_of_any_length_do_not_touch_each_other():
    cuts = [700, 701, 760]
    xs, ys = np.split(X, cuts), np.split(Y, cuts)
    net = reservoir(**QUIET, group=64).fit(xs, ys)
    for together, x in zip(net.predict(xs), xs, strict=True):
        assert together == pytest.approx(net.predict(x), rel=1e-9, abs=1e-6)
    block = net.predict(X.reshape(3, 500, 2))
    assert block[2] == pytest.approx(net.predict(X[1000:]), rel=1e-9, abs=1e-6)
    for uneven in [x.tolist() for x in xs], np.array(xs, object), pd.Series(xs):
        assert [len(each) for each in net.predict(uneven)] == [700, 1, 59, 740]


@pytest.mark.parametrize("keywords", [{}, {"rule": "learned", "epochs": 1}])
def test_targets_in_the_wash_out_change_nothing(keywords):
    xs, labels = np.split(X, 3), np.split(X[:, 0] > 5, 3)
    spoilt = [np.r_[~each[:30], each[30:]] for each in labels]
    a, b = (
        reservoir(task="classification", washout=30, **keywords).fit(xs, y)
        for y in (labels, spoilt)
    )
    assert a.run.weights_sha256 == b.run.weights_sha256
    assert a.evaluate(xs, labels) == a.evaluate(xs, spoilt)


def test_the_last_steps_are_held_out_and_do_not_train_the_masks():
    labels = X[:, 0] > 5
    flipped = np.r_[labels[:1200], ~labels[1200:]]
    a, b = (
        reservoir(task="classification", rule="learned", epochs=2, washout=0, penalty=1e-3).fit(
            X, y
        )
        for y in (labels, flipped)
    )
    assert (a.run.parameters["mask0"].weights == b.run.parameters["mask0"].weights).all()
    assert a.validation()["accuracy"] == pytest.approx(1 - b.validation()["accuracy"])
    assert a.validation()["accuracy"] > 0.9


def test_noise_raises_the_chosen_scale_and_penalty():
    quiet, noisy = (
        reservoir(scale=None, **bench).fit(X, Y[:, 0]).run.settings for bench in (QUIET, {})
    )
    assert noisy.scale >= 4 * quiet.scale
    assert noisy.penalty > quiet.penalty


@pytest.mark.parametrize(
    "keywords", [{"rule": "learned"}, {"rule": "random", "solver": "adamw", "layers": 2}]
)
def test_trained_masks_find_what_random_ones_miss(keywords):
    x, y, x_test, y_test = hidden_product(0)
    y, y_test = (np.where(each, "same", "apart") for each in (y, y_test))
    trained, control = (
        reservoir(task="classification", scale=None, **each).fit(x, y)
        for each in (keywords | {"epochs": 5}, {})
    )
    assert trained.score(x_test, y_test) > 0.8 > control.score(x_test, y_test)
    assert set(trained.predict(x_test)) == {"same", "apart"}


def test_a_trained_readout_answers_in_the_targets_unit():
    y = 1e4 + 3 * X[:, 1]
    assert reservoir(solver="adamw", epochs=30).fit(X, y).score(X, y) > 0.9


def test_an_interrupted_run_resumes_and_loads(tmp_path, monkeypatch):
    keywords, labels = {"task": "classification", "rule": "learned", "epochs": 3}, X[:, 0] > 5
    whole, checkpoint = reservoir(**keywords).fit(X, labels), ll.SeriesReservoir._checkpoint

    def interrupting(net, out):
        checkpoint(net, out)
        if len(net.run.history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ll.SeriesReservoir, "_checkpoint", interrupting)
        reservoir(**keywords).fit(X, labels, out=tmp_path)
    with pytest.raises(ll.InputError, match="resume it"):
        ll.load_run(tmp_path).predict(X)
    resumed = ll.SeriesReservoir(progress=False).resume(X, labels, tmp_path)
    assert resumed.run.weights_sha256 == whole.run.weights_sha256
    assert (ll.load_run(tmp_path).predict(X) == whole.predict(X)).all()


def test_a_long_series_holds_no_states():
    x = np.random.default_rng(0).normal(size=200_000)
    reservoir().fit(X, Y)  # imports and compiles
    tracemalloc.start()
    assert reservoir(nodes=200, taps=2, **QUIET).fit(x, x).score(x, x) > 0.99
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(x) * 200 * 2 / 2  # half of the 16-bit states


def test_it_runs_on_a_measured_bench_and_on_an_instrument():
    measured = reservoir(optics={"delay": 50, "bias": 0.4, "snr_db": 40})
    instrument = reservoir(device=ll.Instrument(np.tanh), phase=0.0)
    for net in measured, instrument:
        assert net.fit(X, X[:, 1]).score(X, X[:, 1]) > 0.95


@pytest.mark.parametrize(
    ("x", "y", "keywords", "message"),
    [
        (X, Y[1:], {}, "1499 steps and its input 1500"),
        (X.T, Y, {}, "at most 1024 channels"),
        (np.r_[X[:9], [[np.nan, 0]]], Y[:10], {}, r"x\[9\] holds NaN"),
        (X[:10], np.r_[Y[:9, 0], np.inf], {}, r"y\[9\] holds NaN"),
        (X.T[:, :900], Y.T[:, :900], {}, "2 steps of 900 channels"),
        (sparse.csr_matrix(X), Y, {}, "x is a sparse matrix"),
        (X, pd.Series(["a", "b"] * 750), {}, "set task to classification"),
        ([X, X], ["a", "b"], {"task": "classification"}, "one target for a whole sequence"),
        ([X, X], [[1] * 1500, ["a"] * 1500], {"task": "classification"}, "some labels are strings"),
        (X, np.repeat(list("abcdef"), 250), {"task": "classification"}, "held-out steps.*'f'"),
        ([], [], {}, "empty"),
        ([X, X[:, :1]], [Y, Y], {}, "differ in their channels"),
        ([X, X], Y, {}, "x has 2 sequences"),
        (X, np.ones(1500), {}, "every training target is the same"),
        (X * 0, Y, {}, "every training sample is the same"),
        (X, np.where(X[:, 0] > 5, "a", "b"), {}, "set task to classification"),
        (X, Y[:, 0], {"task": "classification"}, "not measurements"),
        (X, Y, {"washout": 1500}, "smaller washout"),
        (X, Y, {"validation": 0.0}, "choose penalty"),
        (X, Y, {"nodes": 5000, "layers": 2}, "the most is 8,192"),
    ],
)
def test_bad_training_data_gets_one_line_and_leaves_nothing(x, y, keywords, message, tmp_path):
    with pytest.raises(ll.InputError, match=message):
        reservoir(**keywords).fit(x, y, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_shapes_and_units_are_refused_in_use():
    net = noisy_net()
    for call, message in [
        (lambda: net.predict(X[:, 0]), r"\(steps, 2\)"),
        (lambda: net.predict(X * 1000), "same unit"),
        (lambda: net.evaluate(X, Y[:, 0]), "the network gives 2"),
        (lambda: net.stream()([X, X]), "one series"),
    ]:
        with pytest.raises(ll.InputError, match=message):
            call()
