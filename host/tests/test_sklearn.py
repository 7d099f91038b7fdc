"""Every kind of estimator inside scikit-learn's tools."""

import copy
import pickle
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, get_scorer, log_loss, r2_score, roc_auc_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TimeSeriesSplit,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

import lightloop as ll
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.registry import KINDS, estimator_of
from lightloop_sim.twin.model import Model

random = np.random.default_rng(0)
NUMBERS = np.arange(240) % 3
X = random.normal(size=(3, 6))[NUMBERS] + 0.2 * random.normal(size=(240, 6))
LABELS = np.array(["on", "off", "drift"])[NUMBERS]
FRAME = pd.DataFrame(X, columns=list("abcdef"))

SMALL = {
    "reservoir": {"nodes": 12, "epochs": 4, "batch": 16, "rate": 0.02},
    "float": {"nodes": 12, "layers": 1, "epochs": 4, "batch": 16, "rate": 0.01},
    "forward-forward": {"nodes": 16, "epochs": 1, "transform": "loop"},
    "series": {"nodes": 24, "scale": 0.1, "washout": 0},
}
every_kind = pytest.mark.parametrize("kind", KINDS)
classifiers = pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "series"])
on_devices = pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "float"])


def small(kind, **keywords):
    return estimator_of(kind)(**SMALL[kind] | {"progress": False} | keywords)


def targets(kind):
    return X[:, 0] + np.roll(X[:, 1], 1) if kind == "series" else LABELS


def answers(net):
    return getattr(net, "scores", net.predict)(X)


class Held(Model):
    """Like a board's driver, it can be neither copied nor pickled."""

    def __init__(self, board=BOARDS["pynq-z2"], calibration=None):
        super().__init__(board, calibration or Calibration(13))
        self.lock = threading.Lock()

    def close(self):
        self.lock.acquire()


@every_kind
def test_a_pipeline_takes_data_frames_and_scores_as_scikit_learn_does(kind):
    net, y = small(kind), pd.Series(targets(kind))
    assert (is_regressor if kind == "series" else is_classifier)(net)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), net)
    with pytest.raises(NotFittedError):
        check_is_fitted(pipeline)
    assert not hasattr(pipeline, "classes_")
    check_is_fitted(pipeline.fit(FRAME, y))
    metric = r2_score if kind == "series" else accuracy_score
    assert pipeline.score(FRAME, y) == pytest.approx(metric(y, pipeline.predict(FRAME)))
    assert cross_val_score(pipeline, FRAME, y, cv=2, error_score="raise").min() > 0.8
    assert type(net).__name__ in repr(pipeline) and type(net).__name__ in pipeline._repr_html_()


def search(kind, jobs):
    name = f"{estimator_of(kind).__name__.lower()}__nodes"
    pipeline = make_pipeline(StandardScaler(), small(kind))
    folds = TimeSeriesSplit(2) if kind == "series" else 2
    grid = GridSearchCV(
        pipeline, {name: np.array([1, 20])}, cv=folds, n_jobs=jobs, error_score="raise"
    )
    return grid.fit(X, targets(kind))


@every_kind
def test_a_search_finds_the_better_size(kind):
    found = search(kind, 1)
    assert found.best_estimator_[-1].run.settings.nodes == 20
    assert found.score(X, targets(kind)) > 0.8


@pytest.mark.slow
def test_a_search_in_two_processes_gives_the_same():
    for kind in KINDS:
        alone, shared = (search(kind, jobs).cv_results_["mean_test_score"] for jobs in (1, 2))
        np.testing.assert_allclose(shared, alone, rtol=1e-6)


@every_kind
def test_copies_and_pickles_predict_alike_and_clones_start_afresh(kind):
    net = pickle.loads(pickle.dumps(small(kind))).fit(X, targets(kind))
    expected, twins = answers(net), [copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    fresh = clone(net)
    with pytest.raises(NotFittedError):
        check_is_fitted(fresh)
    twins.append(fresh.fit(X, targets(kind)))
    net.run.fixed.clear()
    for twin in twins:
        assert twin.get_params() == net.get_params()
        np.testing.assert_array_equal(answers(twin), expected)


@on_devices
def test_an_open_device_is_shared_by_copies_and_left_out_of_pickles(kind):
    device = Held()
    net = small(kind, device=device).fit(X, targets(kind))
    assert clone(net).device is copy.deepcopy(net).device is device
    restored = pickle.loads(pickle.dumps(net))
    for use in (answers, lambda net: net.fit(X, targets(kind))):
        with pytest.raises(ll.InputError, match="open device stays behind"):
            use(restored)
    np.testing.assert_array_equal(answers(restored.set_params(device=device)), answers(net))
    assert not device.lock.locked()


@on_devices
def test_a_named_device_stays_open_for_a_pickle_and_closes_for_a_change(kind, monkeypatch):
    opened = []

    def open_device(name, board, calibration, optics):
        opened.append(Held(board, calibration))
        return opened[-1]

    monkeypatch.setattr("lightloop.calibration.session.open_device", open_device)
    net = small(kind).fit(X, targets(kind))
    pickle.dumps(net)
    assert not opened[-1].lock.locked()
    net.set_params(seed=1)
    assert opened[-1].lock.locked()


def test_only_the_given_keywords_are_parameters_so_a_preset_survives():
    net = ll.DeepReservoir(preset="paper", device=ll.Instrument(np.tanh), set_bias=print)
    assert repr(net) == "DeepReservoir(preset='paper', device=<Instrument>, set_bias=print)"
    net = clone(ll.DeepReservoir(preset="paper", nodes=3)).set_params(epochs=1, progress=False)
    assert net.get_params() == {"preset": "paper", "nodes": 3, "epochs": 1, "progress": False}
    chosen = net.fit(X, LABELS).run.settings
    assert (chosen.nodes, chosen.epochs, chosen.layers, chosen.rule) == (3, 1, 5, "random")


@every_kind
def test_a_refused_change_changes_nothing(kind):
    net = small(kind)
    for changes, cause in ({"node": 3}, "use nodes"), ({"seed": 1, "nodes": 0}, "nodes must be"):
        with pytest.raises(ll.InputError, match=cause):
            net.set_params(**changes)
    assert net.get_params() == small(kind).get_params()


@classifiers
def test_the_decision_function_follows_the_classes(kind):
    net = small(kind).fit(X, LABELS)
    assert net.classes_.tolist() == ["drift", "off", "on"]
    assert accuracy_score(LABELS, net.classes_[net.decision_function(X).argmax(axis=1)]) > 0.9
    lead = net.fit(X, LABELS == "on").decision_function(X)
    assert roc_auc_score(LABELS == "on", lead) > 0.95
    assert ((lead > 0) == net.predict(X)).all()


@classifiers
def test_probabilities_come_only_from_training_on_cross_entropy(kind):
    net = small(kind, validation=0.05).fit(X, LABELS)
    if kind == "forward-forward":
        assert not hasattr(net, "predict_proba")
    else:
        # The rate has all but reached zero, so the last epoch's loss is nearly the final one.
        loss = log_loss(LABELS, net.predict_proba(X))
        assert loss == pytest.approx(net.run.history[-1].loss, rel=0.15)


@pytest.mark.parametrize("kind", ["reservoir", "float"])
def test_the_defaults_learn_a_tiny_table(kind):
    net = estimator_of(kind)(nodes=202, layers=2, progress=False)
    assert cross_val_score(net, *load_iris(return_X_y=True), cv=3).mean() > 0.93


def test_a_series_can_be_classified_step_by_step():
    net = small("series", task="classification")
    assert cross_val_score(net, X, LABELS, cv=TimeSeriesSplit(2), scoring="accuracy").min() > 0.9
    assert net.fit(X, LABELS).classes_.tolist() == ["drift", "off", "on"]


@classifiers
def test_columns_in_another_order_are_refused(kind, tmp_path):
    net, swapped = small(kind).fit(FRAME, pd.Categorical(LABELS)), FRAME[list("abcdfe")]
    with pytest.raises(ll.InputError, match="the same"):
        net.fit(swapped * 0, LABELS)
    net.save(tmp_path)
    with pytest.raises(ll.InputError, match="column 'f' where training had 'e'"):
        ll.load_run(tmp_path).score(swapped, LABELS)
    assert net.score(FRAME.convert_dtypes(), LABELS) == net.score(X, LABELS)
    assert net.fit(swapped.to_numpy(), LABELS).score(swapped, LABELS) > 0.9


@every_kind
@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (sparse.csr_matrix(X), "x is a sparse matrix"),
        (np.ma.masked_greater(X, 1), "x has masked values"),
        (FRAME.assign(who="me"), "the column 'who' of x"),
        (FRAME.assign(when=pd.Timestamp(0)), "the column 'when' of x"),
    ],
)
def test_what_is_no_plain_array_is_refused_by_name(kind, x, cause):
    with pytest.raises(ll.InputError, match=cause):
        small(kind).fit(x, targets(kind))


def test_scikit_learn_is_not_imported_unless_it_calls():
    script = (
        "import copy, pickle, sys; from lightloop import *;"
        "pickle.dumps(copy.deepcopy(DeepReservoir().set_params(nodes=3)));"
        "from unittest import TestCase;"
        "TestCase().assertRaises(InputError, FloatNetwork().predict, [[1]]);"
        "assert not {'sklearn', 'pandas', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


WRAPPERS = {
    "fixed threshold": FixedThresholdClassifier,
    "tuned threshold": lambda net: TunedThresholdClassifierCV(net, cv=2),
    "calibrated": lambda net: CalibratedClassifierCV(net, cv=2),
    "stacked": lambda net: StackingClassifier([("net", net)], cv=2),
    "voting": lambda net: VotingClassifier(
        [("net", net)], voting="soft" if hasattr(net, "predict_proba") else "hard"
    ),
    "bagged": lambda net: BaggingClassifier(net, 2, random_state=0),
    "one against the rest": OneVsRestClassifier,
}


@classifiers
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_it_classifies_inside_other_classifiers(kind, wrapper):
    y = np.where(LABELS == "on", "on", "other") if "threshold" in wrapper else LABELS
    model = WRAPPERS[wrapper](small(kind, layers=1)).fit(FRAME, y)
    found = model.predict(FRAME)
    assert found.shape == y.shape and (found == y).mean() > 0.9
    assert model.n_features_in_ == 6


@pytest.mark.parametrize("kind", ["reservoir", "float"])
def test_scorers_and_folds_get_the_probabilities_of_the_right_class(kind):
    y = LABELS == "on"
    net = small(kind).fit(X, y)
    chance = net.predict_proba(X)[:, 1]
    assert get_scorer("neg_brier_score")(net, X, y) == pytest.approx(-np.mean((chance - y) ** 2))
    assert get_scorer("neg_log_loss")(net, X, y) == pytest.approx(-log_loss(y, chance))
    assert get_scorer("roc_auc")(net, X, y) == pytest.approx(roc_auc_score(y, chance))
    strict = FixedThresholdClassifier(net, threshold=float(np.quantile(chance, 0.9))).fit(X, y)
    np.testing.assert_array_equal(strict.predict(X), chance >= strict.threshold)
    folds = cross_val_predict(net, X, LABELS, cv=2, method="predict_proba")
    assert (np.unique(LABELS)[folds.argmax(axis=1)] == LABELS).mean() > 0.9


@every_kind
def test_the_features_are_counted_and_named_once_fitted(kind, tmp_path):
    net = small(kind)
    assert not hasattr(net, "n_features_in_") and not hasattr(net, "feature_names_in_")
    net.fit(FRAME, targets(kind)).save(tmp_path)
    for each in (net, ll.load_run(tmp_path)):
        assert (each.n_features_in_, each.feature_names_in_.tolist()) == (6, list("abcdef"))
    assert net.fit(X[:, :4], targets(kind)).n_features_in_ == 4
    assert not hasattr(net, "feature_names_in_")


@every_kind
def test_the_unfitted_error_is_both_libraries(kind, tmp_path):
    net = small(kind)
    for use in (net.predict, lambda x: net.score(x, targets(kind)), lambda _: net.save(tmp_path)):
        with pytest.raises(NotFittedError, match="call fit") as caught:
            use(X)
        for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
            assert isinstance(error, ll.InputError) and isinstance(error, NotFittedError)


#: These want scikit-learn's words or type of error. Lightloop refuses the same input in its own.
OTHER_WORDS = {
    "check_classifiers_regression_target",
    "check_complex_data",
    "check_dtype_object",
    "check_estimators_empty_data_messages",
    "check_fit2d_1sample",
    "check_fit2d_predict1d",
    "check_n_features_in_after_fitting",
    "check_requires_y_none",
}
BY_DESIGN = {
    "check_do_not_raise_errors_in_init_or_set_params": "a bad setting is refused at once",
    "check_no_attributes_set_in_init": "`notes` can be filled before fit",
    "check_parameters_default_constructible": "a default in get_params would overrule a preset",
}
OF_CLASSIFIERS = {"check_supervised_y_2d": "a column of labels is taken without a warning"}
OF_SERIES = {
    "check_fit1d": "a series may have one channel",
    "check_methods_sample_order_invariance": "a step's answer depends on those before it",
    "check_methods_subset_invariance": "the same",
    "check_regressor_data_not_an_array": "its stand-in for an array forbids np.shape",
}


@every_kind
@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:.* during set_params")
def test_scikit_learns_own_checks_pass_but_for_those_named(kind):
    # Noise is off, since the checks want a row's scores to be the same wherever it stands.
    quiet = {"device": "ideal", "group": 1}
    keywords = {
        "reservoir": {"loop": "emulated", "group": 1},
        "forward-forward": quiet | {"validation": 0.25},
        "series": {"device": "ideal"},
    }
    results = check_estimator(small(kind, **keywords.get(kind, {})), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    expected = BY_DESIGN | (OF_SERIES if kind == "series" else OF_CLASSIFIERS)
    if kind == "forward-forward":
        # BLAS rounds float32 by a row's place, so these two are repeated at that precision.
        expected |= dict.fromkeys(
            f"check_methods_{n}_invariance" for n in ("subset", "sample_order")
        )
        net = small(kind, **keywords[kind]).fit(X, LABELS)
        for rows in (slice(1), slice(None, None, -1)):
            assert net.scores(X[rows]) == pytest.approx(net.scores(X)[rows], abs=1e-5)
    assert {name: failed[name] for name in failed.keys() - expected.keys() - OTHER_WORDS} == {}
    for name in failed.keys() & OTHER_WORDS:
        assert ll.InputError in (type(failed[name]), type(failed[name].__context__)), name
    assert sum(each["status"] == "passed" for each in results) >= 35
