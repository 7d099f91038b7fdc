"""Files as users save them."""

import gzip
import pickle
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import lightloop as ll
from lightloop.base.checks import as_labels
from lightloop.data.readers import common
from lightloop.data.sets import load_samples, read_arrays

X = np.arange(10 * 3 * 4, dtype=np.uint8).reshape(10, 3, 4)
Y = np.arange(10, dtype=np.uint8) // 2
SETS = {"x_train": X[:7], "y_train": Y[:7], "x_test": X[7:], "y_test": Y[7:]}
IDX_NAMES = [
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]


def write_idx(folder, rename=str):
    for name, array in zip(map(rename, IDX_NAMES), SETS.values(), strict=True):
        content = (
            struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        )
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def npz(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def assert_whole(data):
    assert [array.tolist() for array in data] == [array.tolist() for array in SETS.values()]


def test_the_sample_is_the_start_of_mnist():
    data = ll.load("mnist-sample")
    assert [array.shape for array in data] == [(5000, 28, 28), (5000,), (1000, 28, 28), (1000,)]
    assert data.y_train[:10].tolist() == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    assert data.y_test[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert not {x.tobytes() for x in data.x_train} & {x.tobytes() for x in data.x_test}
    assert [len(array) for array in ll.load("mnist-sample", limit=12)] == [12] * 4


@pytest.mark.parametrize(
    "namings",
    [
        [str],
        ["{}.gz".format],
        [str, "{}.gz".format],
        [lambda name: name.replace("-idx", ".idx")],
        [lambda name: f"emnist-digits-{name.replace('t10k', 'test')}.gz"],
    ],
)
def test_idx_folders(tmp_path, namings):
    for naming in namings:
        write_idx(tmp_path, naming)
    (tmp_path / f"._{IDX_NAMES[0]}").write_text("left by macOS")
    assert_whole(ll.load(tmp_path))
    assert (load_samples(tmp_path)[0] == X[7:]).all()


@pytest.mark.parametrize("name", [IDX_NAMES[0], IDX_NAMES[0] + ".gz"])
def test_an_idx_file_cut_anywhere_is_named(tmp_path, name):
    write_idx(tmp_path, "{}.gz".format if name.endswith(".gz") else str)
    content = (tmp_path / name).read_bytes()
    for length in range(len(content)):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(ll.InputError, match=f"{name} is not a whole IDX file"):
            ll.load(tmp_path)


def test_two_idx_sets_in_one_folder_are_not_guessed_between(tmp_path):
    write_idx(tmp_path, "letters-{}".format)
    write_idx(tmp_path, "digits-{}".format)
    with pytest.raises(ll.InputError, match="holds both"):
        ll.load(tmp_path)


@pytest.mark.parametrize(
    "arrays",
    [
        SETS,
        {name.capitalize(): array for name, array in SETS.items()},
        dict(zip(["train_X", "YTrain", "xtest", "test_y"], SETS.values(), strict=True)),
        SETS | {"y_train": Y[:7, None], "y_test": Y[None, 7:].astype(float)},
        SETS | {"y_train": np.eye(5)[Y[:7]], "y_test": np.eye(5, dtype=bool)[Y[7:]]},
        SETS | {"x_train": np.asfortranarray(X[:7].astype(">f4"))},
        SETS | {"about": {"operator": "a pickled note that is never opened"}},
    ],
)
def test_npz_forms(tmp_path, arrays):
    assert_whole(ll.load(npz(tmp_path, **arrays)))


def test_x_and_y_are_split_at_random_and_stay_paired(tmp_path):
    data = ll.load(npz(tmp_path, x=X, y=Y))
    numbers = np.concatenate([data.x_train, data.x_test])[:, 0, 0] // 12
    assert len(data.x_test) == 2
    assert numbers.tolist() != sorted(numbers) == list(range(10))
    assert (np.concatenate([data.y_train, data.y_test]) == Y[numbers]).all()
    assert (load_samples(tmp_path / "data.npz")[0] == X).all()
    assert (read_arrays(tmp_path / "data.npz")["x"] == X).all()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": X}, "has no x or x_train, but 'arr_0'"),
        ({"x": X, "X": X, "y": Y}, "holds both x and X"),
        ({"x": X[:1], "y": Y[:1]}, "one sample"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "has no y_test"),
        ({"x": X, "y": Y[:9]}, "one label for each of 10"),
        ({"x": X, "y": np.ones((10, 2))}, "one label for each of 10"),
        ({"x": X[:0], "y": Y[:0]}, "empty"),
        ({"x": Y, "y": Y}, r"give it as \(samples, values\)"),
        ({"x": X * 1j, "y": Y}, "real numbers"),
        ({"x": np.where(X == 40, np.nan, X), "y": Y}, r"x\[3\] holds NaN"),
        ({"x": X, "y": np.where(Y, Y, np.nan)}, "y holds NaN"),
        (SETS | {"x_test": X[7:, :2]}, "make them alike"),
        (SETS | {"y_test": Y[7:].astype(str)}, "strings"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, cause):
    with pytest.raises(ll.InputError, match=cause):
        ll.load(npz(tmp_path, **arrays))


def test_nothing_is_unpickled(tmp_path):
    class Witness:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(ll.InputError, match="never unpickled"):
        ll.load(npz(tmp_path, x=X, y=np.array([Witness()] * 10)))
    (tmp_path / "data.npz").write_bytes(pickle.dumps(Witness()))
    with pytest.raises(ll.InputError, match=r"not a whole \.npz"):
        ll.load(tmp_path / "data.npz")
    assert not (tmp_path / "unpickled").exists()


def test_a_missing_path_an_empty_folder_and_a_cut_archive(tmp_path):
    with pytest.raises(ll.InputError, match="does not exist"):
        ll.load(tmp_path / "absent")
    with pytest.raises(ll.InputError, match="no IDX files"):
        ll.load(tmp_path)
    path = npz(tmp_path, **SETS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ll.InputError, match=r"not a whole \.npz"):
        ll.load(path)


def test_other_files_and_a_target_outside_a_table_are_refused(tmp_path):
    (tmp_path / "data.pkl").write_bytes(pickle.dumps(SETS))
    with pytest.raises(ll.InputError, match="no kind of file that Lightloop reads"):
        ll.load(tmp_path / "data.pkl")
    with pytest.raises(ll.InputError, match="names a column of a table"):
        ll.load("mnist-sample", target="label")


def test_a_changed_byte_in_an_archive_is_harmless_or_refused(tmp_path):
    path = tmp_path / "data.npz"
    np.savez_compressed(path, x=X, y=Y)
    content, expected = path.read_bytes(), [array.tolist() for array in ll.load(path)]
    for place, byte in enumerate(content):
        path.write_bytes(content[:place] + bytes([byte ^ 0x41]) + content[place + 1 :])
        with suppress(ll.InputError):
            assert [array.tolist() for array in ll.load(path)] == expected


def test_sizes_are_refused_from_headers_before_anything_is_unpacked(tmp_path, monkeypatch):
    write_idx(tmp_path, "{}.gz".format)
    header = struct.pack(">HBB3I", 0, 8, 3, 1 << 20, 1 << 10, 1 << 10)
    (tmp_path / f"{IDX_NAMES[0]}.gz").write_bytes(gzip.compress(header))
    with pytest.raises(ll.InputError, match=r"unpacks to 1,024\.0 GiB or more, and the limit is 8"):
        ll.load(tmp_path)
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive, archive.open("x.npy", "w") as file:
        form = {"descr": "<f8", "fortran_order": False, "shape": (1 << 40, 2)}
        np.lib.format.write_array_header_1_0(file, form)
    with pytest.raises(ll.InputError, match=r"not a whole \.npz"):
        ll.load(tmp_path / "data.npz")
    monkeypatch.setattr(common, "MAX_BYTES", 10_000)
    np.savez_compressed(tmp_path / "data.npz", x=np.zeros((10, 126)), y=Y)
    with pytest.raises(ll.InputError, match="unpacks to"):
        ll.load(tmp_path / "data.npz")


def test_a_list_of_labels_is_of_one_kind():
    assert as_labels(["007", "a"], 2).tolist() == ["007", "a"]
    for other in (7, np.nan, None):
        with pytest.raises(ll.InputError, match="differ in size or kind"):
            as_labels(["a", other], 2)
