"""Other units, offsets and orders give the same answer or are refused; strays set no scale."""

from functools import cache

import numpy as np
import pytest

import lightloop as ll
from lightloop.data.scaling import Scaling, as_grids

#: Small networks. Their noise is off where it can be, so that answers compare closely.
KINDS = {
    ll.DeepReservoir: {"nodes": 16, "epochs": 8, "snr_db": 200},
    ll.ForwardForward: {"nodes": 18, "epochs": 8, "transform": "loop", "snr_db": 200},
    ll.FloatNetwork: {"nodes": 16, "layers": 2, "epochs": 8},
    ll.SeriesReservoir: {"nodes": 40, "device": "ideal", "scale": 0.125},
}
CLASSIFIERS = list(KINDS)[:3]
MEANS, DEVIATIONS = np.array([300, 0, 0.02, -40]), np.array([5, 1, 0.004, 3])


def recorded(kind, seed, rows=300):
    """Four columns, each in a unit of its own, and a label or a value that depends on them all."""
    random, y = np.random.default_rng(seed), np.arange(rows) % 3
    z = random.normal(size=(rows, 4))
    if kind is ll.SeriesReservoir:
        y = z.sum(axis=1) + np.roll(z[:, 0], 1)
    else:
        z += 3 * np.array([[1, 1, 0, 0], [0, -1, 1, -1], [-1, 0, -1, 1]])[y]
    return MEANS + DEVIATIONS * z, y


def network(kind):
    return kind(progress=False, **KINDS[kind])


@cache
def fitted(kind):
    return network(kind).fit(*recorded(kind, 0))


@cache
def digits():
    return ll.load("mnist-sample", 200)


def same(answers, others):
    return np.allclose(answers, others, rtol=0, atol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_training_in_other_units_and_offsets_gives_the_same_answers(kind, tmp_path):
    random, (x, y), (new, _) = np.random.default_rng(1), recorded(kind, 0), recorded(kind, 1)
    for trial in range(2):
        units, offsets = 10 ** random.uniform(-9, 9, 4), random.normal(0, 100, 4)
        network(kind).fit((x + offsets) * units, y).save(tmp_path / str(trial))
        loaded = ll.load_run(tmp_path / str(trial))
        assert same(loaded.predict((new + offsets) * units), fitted(kind).predict(new))


@pytest.mark.parametrize("kind", KINDS)
def test_training_on_other_orders_scores_the_same(kind):
    (x, y), (new, truth) = recorded(kind, 0), recorded(kind, 1)
    rows = np.random.default_rng(2).permutation(300) if kind in CLASSIFIERS else slice(None)
    score = network(kind).fit(x[rows, ::-1], y[rows]).score(new[:, ::-1], truth)
    assert score > 0.9 and score == pytest.approx(fitted(kind).score(new, truth), abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_in_other_units_offsets_or_columns_is_refused(kind, tmp_path):
    random, (x, _) = np.random.default_rng(3), recorded(kind, 1)
    fitted(kind).save(tmp_path)
    loaded = ll.load_run(tmp_path)
    assert (loaded.predict(x) == fitted(kind).predict(x)).all()
    for _ in range(10):
        one, unit = np.arange(4) == random.integers(4), 10 ** random.uniform(3, 6)
        offset = random.choice([-1, 1]) * random.uniform(15, 60) * DEVIATIONS
        changed = [x * unit, x / unit, x * unit**one, x / unit**one, x + offset, x + offset * one]
        for other in [*changed, np.roll(x, random.integers(1, 4), axis=1)]:
            with pytest.raises(ll.InputError, match="same unit"):
                loaded.predict(other)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_rows_scores_do_not_depend_on_the_other_rows(kind):
    (x, y), net = recorded(kind, 1), fitted(kind)
    scores, order = net.scores(x), np.random.default_rng(4).permutation(300)
    for rows in (order, order[:1], order[:9], y == 0, y == 2, np.zeros(20, int)):
        assert np.allclose(net.scores(x[rows]), scores[rows], atol=1e-4)


def test_a_recordings_scores_do_not_depend_on_the_other_recordings():
    x, y = np.random.default_rng(0).normal(size=(40, 6, 2)), np.arange(40) % 2
    net = ll.DeepReservoir(nodes=8, epochs=2, snr_db=200, progress=False).fit(x, y)
    assert (net.scores(x[::-1]) == net.scores(x)[::-1]).all()


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_images_in_another_unit_are_refused_and_dark_ones_are_not(kind):
    x, y, new, truth = digits()
    net = kind(nodes=2, epochs=1, progress=False).fit(x, y)
    for other in (new / 255, new[:1] / 255, new // 16, new / 127.5 - 1, new - 128.0, new * 257.0):
        with pytest.raises(ll.InputError, match="same unit and bit depth"):
            net.predict(other)
    for honest in (new[:1], new[:1] // 100, new[:1] * 0.05, new[:20] * 0, new[truth == 1]):
        assert len(net.predict(honest)) == len(honest)


def test_the_command_line_names_the_column_in_another_unit(lightloop):
    x, y = recorded(ll.DeepReservoir, 0)
    for name, values in {"amperes.csv": x, "kiloamperes.csv": x / [1, 1, 1000, 1]}.items():
        np.savetxt(name, np.c_[values, y], delimiter=",", header="a,b,current,d,kind", comments="")
    lightloop("train --data amperes.csv --target kind --nodes 16 --epochs 8 --out run")
    assert np.mean(lightloop("predict run amperes.csv")["predictions"] == y) > 0.95
    assert "column 'current'" in lightloop("predict run kiloamperes.csv", 1)["error"]


def test_a_stream_refuses_another_unit_but_not_a_spike_or_a_quiet_stretch():
    net, (x, _) = fitted(ll.SeriesReservoir), recorded(ll.SeriesReservoir, 1)
    quiet, spiked = MEANS + (x - MEANS) / 50, x.copy()
    spiked[150] = 9999
    for honest in (quiet, spiked, np.vstack([x[:100], MEANS + (x[100:] - MEANS) / 1e4])):
        live = net.stream()
        answers = np.concatenate([live(piece) for piece in np.split(honest, 30)])
        assert same(answers, net.predict(honest))
    for other in (x / [1, 1, 1000, 1], np.vstack([x[:100], x[100:] + np.eye(4)[0] * 273])):
        live = net.stream()
        with pytest.raises(ll.InputError, match="same unit"):
            for piece in np.split(other, 30):
                live(piece)


@pytest.mark.parametrize("kind", KINDS)
def test_a_spike_in_training_costs_nothing_and_an_overload_code_is_refused(kind):
    (x, y), test = recorded(kind, 0), recorded(kind, 1)
    x[100, 1], x[200, 2] = 9999, -50
    assert network(kind).fit(x, y).score(*test) > fitted(kind).score(*test) - 0.03
    x[7, 0] = 9.9e37
    for call in (lambda: network(kind).fit(x, y), lambda: fitted(kind).predict(x)):
        with pytest.raises(ll.InputError, match=r"x\[7\] holds 9.9e37"):
            call()


@pytest.mark.parametrize(("value", "cause"), [(9999, "at step 200"), (-9.91e37, "overload")])
def test_a_stray_target_is_refused(value, cause, lightloop):
    net, (x, y) = fitted(ll.SeriesReservoir), recorded(ll.SeriesReservoir, 0)
    y[200] = value
    with pytest.raises(ll.InputError, match=cause):
        net.evaluate(x, y)
    np.savez("scope.npz", x=x, y=y)
    assert cause in lightloop("train --data scope.npz --task regression --nodes 16", 1)["error"]


@pytest.mark.parametrize("where", [np.s_[:, 3, 5], np.s_[17, 3, 5], np.s_[:, :, 0]])
def test_stuck_and_hot_pixels_do_not_set_the_scale(where):
    clean, x = digits().x_train, digits().x_train.astype(np.uint16)
    x[where] = 65535
    scaling = Scaling.of(as_grids(x))
    assert scaling.deviation == pytest.approx(clean.std(), rel=0.15)
    scaling.require_alike(clean)


def test_a_stuck_pixel_costs_no_accuracy_on_the_command_line(lightloop):
    x, y = digits().x_train.astype(np.uint16), digits().y_train
    np.savez("clean.npz", x=x, y=y)
    x[:, 3, 5] = 65535
    np.savez("stuck.npz", x=x, y=y)
    clean, stuck = (
        lightloop(f"train --data {name}.npz --nodes 32 --epochs 5 --batch 16")["test_accuracy"]
        for name in ("clean", "stuck")
    )
    assert stuck > clean - 0.06 > 0.5


def test_tails_pulses_and_spots_are_no_strays():
    random, steps = np.random.default_rng(0), np.arange(4000)
    noise = random.normal(0, 1e-3, 4000)
    pulse = np.exp(-(((steps - 900) / 6.0) ** 2))
    columns = np.c_[
        random.lognormal(size=4000), pulse + noise, (steps % 50 == 0) + noise, steps == 5
    ]
    assert Scaling.of(as_grids(columns)).deviation.ravel() == pytest.approx(columns.std(axis=0))
    spots = random.poisson(2, (90, 16, 16))
    spots[np.arange(90), 8, np.arange(90) % 3] += 3000
    assert Scaling.of(as_grids(spots)).deviation == pytest.approx(spots.std())
