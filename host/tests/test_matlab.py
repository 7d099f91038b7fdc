"""MATLAB files, in the forms that MATLAB's users give their arrays."""

import itertools
import struct
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

import lightloop as ll
from lightloop.data.readers import common
from lightloop.data.sets import load_samples, read_arrays

X = np.arange(7 * 3 * 4.0).reshape(7, 3, 4)
FLAT = X.reshape(7, 12)
Y = np.array([1, 2, 3, 1, 2, 3, 1])
WORDS = ["cat", "007", "dög", "cat", "ox", "007", "cat"]


def cells(values):
    array = np.empty((len(values), 1), object)
    for index, value in enumerate(values):
        array[index, 0] = value
    return array


def save_v7(path, variables):
    savemat(path, variables, do_compression=True)


def save_v73(path, variables):
    """HDF5 after a header, with axes reversed, text as UTF-16 and cells as references."""
    import h5py

    numbers = itertools.count()

    def put(group, name, value):
        if isinstance(value, dict):
            group.create_group(name).attrs["MATLAB_class"] = np.bytes_("struct")
            return None
        value = np.asarray(value)
        kind = {"f": "double", "U": "char", "O": "cell"}[value.dtype.kind]
        if kind == "char":
            width = max(map(len, value.flat))
            value = np.array([[*map(ord, text.ljust(width))] for text in value.flat], "<u2")
        elif kind == "cell":
            hidden = file.require_group("#refs#")
            refs = [put(hidden, str(next(numbers)), cell) for cell in value.flat]
            value = np.array(refs, h5py.ref_dtype).reshape(value.shape)
        node = group.create_dataset(name, data=np.atleast_2d(value).T)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node.ref

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture(params=[save_v7, save_v73], ids=["v7", "hdf5"])
def mat(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "data.mat", variables)
        return tmp_path / "data.mat"

    return save


@pytest.mark.parametrize(
    ("saved", "x"),
    [
        (X, X),
        (np.moveaxis(X, 0, -1), X),
        (np.moveaxis(X, 0, -1)[:, :, None], X[..., None]),
        (FLAT, FLAT),
        (FLAT.T, FLAT),
        (FLAT[:, :1].T, FLAT[:, :1]),
        (cells(X), X),
        (cells(FLAT[:, :, None]), FLAT),
    ],
)
def test_samples_may_lie_along_the_first_axis_or_the_last(mat, saved, x):
    arrays = read_arrays(mat(X=saved, Y=Y * 1.0, notes={"by": 1.0}))
    assert arrays["x"].tolist() == x.tolist()


@pytest.mark.parametrize(
    ("saved", "labels"),
    [
        (Y[:, None] * 1.0, Y.tolist()),
        (Y[None] / 2, (Y / 2).tolist()),
        (np.eye(4)[Y].T, Y.tolist()),
        (cells(Y * 1.0), Y.tolist()),
        (cells(WORDS), WORDS),
        (cells(WORDS).T, WORDS),
        (np.array(WORDS), WORDS),
    ],
)
def test_labels_come_back_as_given(mat, saved, labels):
    data = ll.load(mat(XTrain=FLAT.T, YTrain=saved, XTest=FLAT.T, YTest=saved))
    assert repr(data.y_train.tolist()) == repr(labels) and (data.x_test == FLAT).all()


def test_a_square_array_is_settled_by_the_other_set_or_refused(mat):
    square, y = FLAT[:, :7], Y * 1.0
    data = ll.load(mat(x_train=square.T, y_train=y, x_test=square[:2].T, y_test=y[:2]))
    assert (data.x_train == square).all()
    with pytest.raises(ll.InputError, match="first axis or the last"):
        ll.load(mat(x=square, y=y))


def test_without_labels_the_shape_of_a_sample_finds_the_axis(mat):
    for saved in (X, np.moveaxis(X, 0, -1)):
        assert load_samples(mat(x=saved), shape=(3, 4, 1))[0].tolist() == X.tolist()
    assert load_samples(mat(x=FLAT[:1]), shape=(1, 12, 1))[0].shape == (1, 12)
    assert read_arrays(mat(x=FLAT[:1]))["x"].shape == (12, 1)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"data": X}, "has no x or x_train, but 'data'"),
        ({"x": {"field": 1.0}, "y": Y * 1.0}, "MATLAB struct array"),
        ({"x": X, "y": Y[:5] * 1.0}, "one label for each of 7"),
        ({"x": X, "y": Y * np.nan}, "y holds NaN"),
        ({"x": X, "y": cells([*WORDS[:6], 1.0])}, "differ in size or kind"),
        ({"x": X, "y": cells([cells(["a"])] * 7)}, "MATLAB cell array"),
        ({"x": cells([X[0], X[0, :2]]), "y": Y[:2] * 1.0}, "differ in size or kind"),
    ],
)
def test_what_cannot_be_used_is_named(mat, variables, cause):
    with pytest.raises(ll.InputError, match=cause):
        ll.load(mat(**variables))


def test_a_cut_file_and_a_large_one_are_refused(mat, monkeypatch):
    path = mat(y=Y * 1.0, x=np.zeros((7, 1000)))
    content = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ll.InputError, match="unpacks to"):
        patch.setattr(common, "MAX_BYTES", 50_000)
        ll.load(path)
    for length in range(0, len(content) - 4, len(content) // 40):
        path.write_bytes(content[:length])
        with pytest.raises(ll.InputError, match=r"not a whole MATLAB file|has no x"):
            ll.load(path)


def test_a_damaged_type_of_element_is_refused_before_scipy_crashes_on_it(tmp_path):
    path = tmp_path / "data.mat"
    savemat(path, {"x": FLAT, "y": cells(WORDS)})
    content = path.read_bytes()
    assert read_arrays(path)["y"].tolist() == WORDS
    for tag in struct.pack("<2I", 9, FLAT.nbytes), struct.pack("<2H3s", 16, 3, b"cat"):
        assert tag in content
        path.write_bytes(content.replace(tag, b"\xf6" + tag[1:]))
        with pytest.raises(ll.InputError, match="not a whole MATLAB file"):
            ll.load(path)


@pytest.mark.parametrize("kind", [float, bool])
def test_a_sparse_matrix_is_refused_in_v7(tmp_path, kind):
    save_v7(tmp_path / "data.mat", {"x": sparse.csc_matrix(FLAT, dtype=kind), "y": Y})
    with pytest.raises(ll.InputError, match="MATLAB sparse array"):
        ll.load(tmp_path / "data.mat")


@pytest.mark.parametrize("kind", [b"string", b"categorical"])
def test_an_object_in_v7_is_passed_over_and_its_remedy_named(tmp_path, kind):
    def append_object(name):
        texts = (
            struct.pack(f"<2I{-(-len(text) // 8) * 8}s", 1, len(text), text)
            for text in (name, b"MCOS", kind)
        )
        body = struct.pack("<4I", 6, 8, 17, 0) + b"".join(texts) + struct.pack("<2I", 14, 0)
        path.write_bytes(path.read_bytes() + struct.pack("<2I", 14, len(body)) + body)

    path = tmp_path / "data.mat"
    save_v7(path, {"x": X, "y": Y})
    append_object(b"operator")
    assert read_arrays(path)["y"].tolist() == Y.tolist()
    save_v7(path, {"x": X})
    append_object(b"y")
    with pytest.raises(ll.InputError, match=r"cellstr\(y\)"):
        ll.load(path)


def test_a_board_is_told_to_save_v7(tmp_path, monkeypatch):
    (tmp_path / "data.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ll.InputError, match=r"needs the package h5py.*save -v7"):
        ll.load(tmp_path / "data.mat")
