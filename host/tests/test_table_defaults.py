"""The default settings on tables, against scikit-learn's linear classifiers."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import lightloop as ll
from host.tests.tables import TABLES, clouds, logistic, points, table
from lightloop.data.scaling import Scaling, as_grids
from lightloop.settings import Schedule
from lightloop.training.baseline import baseline_scores, fit_baseline
from lightloop.training.epochs import split_classes

QUICK = "spectra, 200 columns", "30 rows", "wine"
CLASSIFIERS = ll.DeepReservoir, ll.ForwardForward, ll.FloatNetwork


@pytest.mark.parametrize(("kind", "margin"), [(ll.DeepReservoir, 2), (ll.ForwardForward, 4)])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in TABLES]
)
def test_the_defaults_keep_up_with_logistic_regression(name, kind, margin):
    assert (points(name, kind(progress=False)) >= points(name, logistic()) - margin).all()


@pytest.mark.parametrize("kind", [ll.DeepReservoir, ll.ForwardForward])
def test_the_defaults_still_learn_what_no_line_separates(kind):
    x = np.random.default_rng(0).normal(size=(900, 3))
    y = x[:, 0] * x[:, 1] > 0
    figures = kind(progress=False).fit(x[:500], y[:500]).evaluate(x[500:], y[500:])
    assert figures["accuracy"] > 0.85 and figures["linear_accuracy"] < 0.65


def test_the_command_line_learns_spectra_and_reports_the_baseline(lightloop):
    x, x_test, y, y_test = table("spectra, 200 columns")
    np.savez("spectra.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    report = lightloop("train --data spectra.npz --out run")
    reference = logistic().fit(x, y).score(x_test, y_test)
    assert min(report["test_accuracy"], report["test_linear_accuracy"]) > reference
    figures = ll.load_run("run").evaluate(x_test, y_test)
    assert figures == {name: report[f"test_{name}"] for name in ("accuracy", "linear_accuracy")}


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_the_baseline_is_saved_but_is_no_part_of_the_weights(kind, tmp_path):
    x, x_test, y, y_test = table("iris")
    net = kind(nodes=12, epochs=1, progress=False).fit(x, y, out=tmp_path)
    reference = LinearDiscriminantAnalysis().fit(x, y).score(x_test, y_test)
    found = kind.load(tmp_path).evaluate(x_test, y_test)["linear_accuracy"]
    assert found == pytest.approx(reference, abs=0.015)
    digest, net.run.baseline = net.run.weights_sha256, None
    assert net.run.weights_sha256 == digest and list(net.evaluate(x_test, y_test)) == ["accuracy"]


@pytest.mark.parametrize("shape", [(600, 12), (40, 300)])
def test_the_baseline_is_a_linear_discriminant_at_one_of_its_strengths(shape):
    x, y = clouds(np.random.default_rng(0), *shape, 4, 0.5, [0.5, 0.3, 0.1, 0.1])
    scaling = Scaling.of(as_grids(x))
    found = baseline_scores(as_grids(x), scaling, fit_baseline(as_grids(x), y, scaling))
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    means = np.array([z[y == each].mean(axis=0) for each in range(4)])
    within = np.cov((z - means[y]).T, bias=True)

    def discriminant(strength):
        weights = np.linalg.solve(within + strength * np.eye(shape[1]), means.T)
        return z @ weights - np.diag(means @ weights) / 2 + np.log(np.bincount(y) / len(y))

    assert any(np.allclose(found, discriminant(each), rtol=1e-4) for each in np.logspace(-4, 2, 7))


def test_the_baseline_of_large_images_sees_them_averaged():
    y = np.arange(60) % 2
    x = np.random.default_rng(0).normal(size=(60, 65, 65, 3))
    x[y == 1, :20] += 0.5
    scaling = Scaling.of(x)
    weights = fit_baseline(x[:30], y[:30], scaling)
    assert len(weights) < 1024
    assert (baseline_scores(x[30:], scaling, weights).argmax(axis=1) == y[30:]).all()


def test_validation_takes_no_class_away():
    labels = np.concatenate([np.zeros(60, int), np.ones(20, int), np.arange(2, 22)])
    held_out, kept = split_classes(labels, Schedule(validation=0.2), in_proportion=True)
    assert np.bincount(labels[held_out]).tolist() == [15, 5]
    assert sorted([*held_out, *kept]) == list(range(100))


def test_validation_on_pure_noise_is_at_chance():
    """The columns are weighted by the labels, which must not include the held-out ones."""
    x, y = np.random.default_rng(0).normal(size=(200, 1000)), np.arange(200) % 2
    net = ll.DeepReservoir(nodes=32, epochs=5, validation=0.5, progress=False).fit(x, y)
    assert net.run.history[-1].train_accuracy > 0.9 and net.validation()["accuracy"] < 0.62
