"""Which columns of a table become inputs, which way a series runs, and how the names travel."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import lightloop as ll
from lightloop.base.checks import column_names
from lightloop.data.sets import read_arrays

RANDOM = np.random.default_rng(0)
ROW = np.arange(300)
A, B = RANDOM.normal(size=(2, 300)).round(4)
SORTED, MIXED = np.array(list("ABC"))[ROW // 100], np.where(A > 0, "up", "down")
OUT = np.roll(A, 1)
DATES = pd.date_range("2024-12-20", periods=300, freq="7h")
SERIES = "--target y --task regression --nodes 32 --device ideal"

COUNTERS = {
    "from 1": ROW + 1,
    "with gaps": np.sort(RANDOM.choice(600, 300, replace=False)),
    "falling": ROW[::-1],
    "shuffled": RANDOM.permutation(300),
}
CLOCKS = {
    "even": ROW * 1e-9 - 1e-7,
    "jittered": ROW + RANDOM.normal(0, 0.3, 300),
    "rounded": 1.7e9 + ROW // 3,
    "paused": ROW * 0.1 + ROW // 100 * 3600,
    "a count from 1001": ROW + 1001,
}
IN_ORDER = {
    "sorted": np.sort(RANDOM.normal(size=300)),
    "irregular": RANDOM.exponential(1, 300).cumsum(),
    "in steps": ROW // 20 * 0.5,
    "swept twice": ROW % 150 * 0.01,
}
INPUTS = {
    "a random walk": RANDOM.normal(size=300).cumsum(),
    "a sine": np.sin(ROW / 20),
    "a sawtooth": ROW % 20,
    "codes": RANDOM.integers(0, 256, 300),
    "three settings": ROW // 100 * 5,
}


@pytest.fixture
def table(tmp_path):
    def write(columns, y=None, name="table.csv"):
        frame = pd.DataFrame(columns | {"a": A, "b": B} | ({} if y is None else {"y": y}))
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def inputs(path):
    arrays = read_arrays(path, "y")
    return dict(zip(arrays["columns"].tolist(), arrays["x"].T.tolist(), strict=True))


REST = {"a": A.tolist(), "b": B.tolist()}


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_counter_is_no_input_under_any_name(table, kind):
    assert inputs(table({"Messung": COUNTERS[kind]}, SORTED)) == REST


@pytest.mark.parametrize("y", [MIXED, OUT], ids=["classes", "signal"])
@pytest.mark.parametrize("kind", CLOCKS)
def test_a_time_axis_is_no_input_under_any_name(table, kind, y):
    assert inputs(table({"Source": CLOCKS[kind]}, y)) == REST


@pytest.mark.parametrize(
    ("values", "y"),
    [
        *((values, SORTED) for values in CLOCKS.values()),
        *((values, MIXED) for values in IN_ORDER.values()),
        (ROW / 100, np.cos(ROW / 100) ** 2),
        (ROW / 100, A * ROW),
    ],
    ids=[*CLOCKS, *IN_ORDER, "a transfer curve", "a swept gain"],
)
def test_what_may_be_a_time_or_an_input_is_refused_and_both_remedies_work(table, values, y):
    with pytest.raises(ll.InputError, match=r"'X' .* rename it 'time' .* or 'input X'"):
        inputs(table({"X": values}, y))
    assert inputs(table({"time": values}, y)) == REST
    assert inputs(table({"input X": values}, y)) == {"input X": values.tolist()} | REST


@pytest.mark.parametrize("kind", INPUTS)
def test_other_columns_are_inputs(table, kind):
    assert inputs(table({"T": INPUTS[kind]}, SORTED)) == {"T": INPUTS[kind].tolist()} | REST


def test_a_refractive_index_and_a_drain_current_are_inputs(table):
    columns = {"index": 1.5 + B / 100, "Id": A / 1000, "ID": RANDOM.integers(0, 10**6, 300)}
    assert list(inputs(table(columns, MIXED))) == ["index", "Id", "a", "b"]


def test_spectra_in_order_of_concentration_keep_every_column_but_their_counter(table):
    spectra = {str(nm): np.exp(-ROW * nm / 1e5) for nm in range(500, 520)}
    assert list(inputs(table({"n": ROW} | spectra, SORTED))) == [*spectra, "a", "b"]


def test_noise_beside_a_counter_scores_as_chance(lightloop, table):
    table({"Sample No": ROW + 1}, SORTED)
    trained = lightloop("train --data table.csv --target y --nodes 32 --out run")
    assert trained["test_accuracy"] < 0.55
    assert ll.load_run("run").notes["columns"] == ["a", "b"]


@pytest.mark.parametrize(
    "times",
    [
        ROW,
        *CLOCKS.values(),
        DATES.strftime("%Y-%m-%dT%H:%M:%S"),
        DATES.strftime("%d.%m.%Y"),
        DATES.strftime("%m/%d/%Y %I:%M %p"),
        DATES.strftime("%d-%b-%Y %H:%M"),
    ],
    ids=["counter", *CLOCKS, "ISO", "German", "American", "MATLAB"],
)
def test_a_series_must_run_forwards(table, times):
    net = ll.SeriesReservoir()
    data = net.read(table({"Zeit": times}, OUT), target="y")
    assert data.x_train.tolist() == np.c_[A, B][:240].tolist()
    for first in {}, {"line": ROW}:
        with pytest.raises(ll.InputError, match=r"'Zeit' .* oldest first"):
            net.read(table(first | {"Zeit": times[::-1]}, OUT), target="y")


def test_the_command_line_trains_and_predicts_only_forwards(lightloop, table):
    frame = pd.read_csv(table({"X_Value": ROW / 1000}, OUT))
    assert lightloop(f"train --data table.csv {SERIES} --washout 10 --out run")["test_nmse"] < 0.05
    assert len(lightloop("predict run table.csv")["predictions"]) == 300
    for other in frame[::-1], frame.sample(frac=1, random_state=0):
        other.to_csv("other.csv", index=False)
        for line in f"train --data other.csv {SERIES}", "predict run other.csv":
            assert "oldest first" in lightloop(line, status=1)["error"]


@pytest.mark.parametrize("kind", [ll.DeepReservoir, ll.ForwardForward, ll.SeriesReservoir])
def test_a_network_fitted_in_python_finds_its_columns_by_name(lightloop, table, kind):
    path, net = table({}, np.sign(A)), kind(nodes=16)
    data = (net.read if kind is ll.SeriesReservoir else ll.load)(path, target="y")
    net.fit(data.x_train[:200], data.y_train[:200]).save("run")
    pd.read_csv(path)[["y", "b", "a"]].to_csv("moved.csv", index=False)
    expected = ll.load_run("run").predict(np.c_[A, B]).tolist()
    assert lightloop("predict run moved.csv")["predictions"] == expected


@pytest.mark.parametrize("named", [True, False])
def test_a_run_that_was_trained_on_a_counter_still_gets_it(lightloop, table, named):
    frame = pd.read_csv(table({"Sample No": ROW}))
    net = ll.DeepReservoir(nodes=16, epochs=1).fit(x := frame.to_numpy(), SORTED)
    net.notes |= {"columns": list(frame)} if named else {}  # as the release noted them
    net.save("run")
    expected = ll.load_run("run").predict(x).tolist()
    assert lightloop("predict run table.csv")["predictions"] == expected


def test_names_stay_with_rows_and_leave_with_any_change_of_columns(table):
    data = ll.load(table({}, MIXED), target="y")
    x = data.x_train
    kept = [data.x_test, x[5:9], x[[3, 1], :], x[x[:, 0] > 0, ...], x.copy(), x.astype("f4")]
    kept += [np.concatenate([x, data.x_test]), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)]
    kept += [np.delete(x, 0, axis=0), train_test_split(x, random_state=0)[0]]
    assert [column_names(each) for each in kept] == [["a", "b"]] * len(kept)
    lost = [x[:, ::-1], x[..., [1, 0]], x[:2].T, x[0], x * 2, x @ np.eye(2), np.roll(x, 1, 1)]
    lost += [np.hstack([x, x]), np.vstack([x, x[:, ::-1]]), np.sort(x), x[x > 0], np.fliplr(x)]
    assert [column_names(each) for each in lost] == [[]] * len(lost)
    assert type(x.mean()) is np.float64 and type(x[0, 0]) is np.float64
