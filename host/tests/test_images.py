"""Folders of images by class."""

import numpy as np
import pytest
from PIL import Image

import lightloop as ll
from lightloop.data.readers import common
from lightloop.data.sets import read_arrays


def save(folder, pictures, suffix="png"):
    """`pictures` maps a path without its suffix to an array or an image."""
    for name, picture in pictures.items():
        path = folder / f"{name}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path)


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [(noise(4, 5, 6, 3), "PNG"), (noise(4, 5, 6), "bmp"), (noise(4, 5, 6, dtype=np.uint16), "tif")],
)
def test_pixels_and_labels_come_back_whatever_else_lies_there(tmp_path, pixels, suffix):
    names = ["train/cat/a", "train/cat/b", "train/dög/a", "Test/dög/z"]
    save(tmp_path, dict(zip(names, pixels, strict=True)), suffix)
    for stray in ("train/cat/Thumbs.db", "train/cat/._a.png", "train/.DS_Store", "notes.txt"):
        (tmp_path / stray).write_text("no image")
    data = ll.load(tmp_path)
    found = {x.tobytes(): y for x, y in zip(data.x_train, data.y_train, strict=True)}
    assert found == {x.tobytes(): y for x, y in zip(pixels, ["cat", "cat", "dög"], strict=False)}
    assert data.x_test.tolist() == pixels[3:].tolist() and data.y_test.tolist() == ["dög"]


def test_grey_palette_and_transparent_files_join_colour_ones(tmp_path):
    grey, colour = noise(5, 6), noise(5, 6, 3)
    pictures = {
        "grey": (grey, np.dstack([grey] * 3)),
        "palette": (Image.fromarray(grey).convert("P"), np.dstack([grey] * 3)),
        "opaque": (Image.fromarray(colour).convert("RGBA"), colour),
        "clear": (Image.new("LA", (6, 5)), np.full((5, 6, 3), 255)),
    }
    for name, (picture, _) in pictures.items():
        save(tmp_path, {f"train/{name}/1": picture, f"test/{name}/1": grey})
    data = ll.load(tmp_path)
    for image, label in zip(data.x_train, data.y_train, strict=True):
        assert image.tolist() == pictures[label][1].tolist()


def test_the_first_few_samples_mix_the_classes(tmp_path):
    save(tmp_path, {f"{label}/{n}": noise(2, 2) for label in "abc" for n in range(20)})
    assert set(ll.load(tmp_path, limit=12).y_train) == set("abc")
    assert "".join(read_arrays(tmp_path)["y"]) == "a" * 20 + "b" * 20 + "c" * 20


def test_an_odd_or_broken_image_is_named(tmp_path):
    save(tmp_path, {"a/1": noise(40, 50), "b/odd": noise(50, 40)})
    with pytest.raises(ll.InputError, match=r"odd\.png is 40 x 50 pixels"):
        ll.load(tmp_path)
    (tmp_path / "b/odd.png").write_bytes((tmp_path / "a/1.png").read_bytes()[:900])
    with pytest.raises(ll.InputError, match=r"odd\.png is not a whole image"):
        ll.load(tmp_path)


@pytest.mark.parametrize(
    ("names", "train", "test"),
    [
        ("train/a/1 train/b/day1/1 val/b/1", "ab", "b"),
        ("train/a/1 train/b/1 val/b/1 test/a/1", "ab", "a"),
        ("bus/1 bus/2 bus/3 train/1 train/2", ["bus", "bus", "bus", "train", "train"], None),
    ],
)
def test_other_layouts_lose_nothing(tmp_path, names, train, test):
    save(tmp_path, dict.fromkeys(names.split(), noise(2, 2)))
    data = ll.load(tmp_path)
    assert sorted([*data.y_train, *data.y_test]) == sorted([*train, *(test or "")])
    assert test is None or data.y_test.tolist() == [test]


def test_what_would_be_misread_is_refused(tmp_path):
    save(tmp_path, dict.fromkeys(("train/Cat/1", "train/dog/1", "test/cat/1"), noise(2, 2)))
    with pytest.raises(ll.InputError, match="'cat' is not among"):
        ll.load(tmp_path)
    page = Image.fromarray(noise(2, 2))
    page.save(tmp_path / "train/dog/stack.tif", save_all=True, append_images=[page])
    with pytest.raises(ll.InputError, match="several frames"):
        ll.load(tmp_path)


@pytest.mark.parametrize("side", [10_000, 20_000])  # Pillow only warns of the first
def test_a_header_that_promises_too_many_pixels_is_refused(tmp_path, side):
    save(tmp_path, {"a/1": noise(2, 2), "b/1": noise(2, 2)})
    (tmp_path / "b/huge.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(ll.InputError, match=r"huge\.pgm has over 89,478,485 pixels"):
        ll.load(tmp_path)


def test_the_size_limit_counts_colour_that_comes_late(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "MAX_BYTES", 100)
    save(tmp_path, {"a/1": noise(5, 5), "b/1": noise(5, 5)})
    assert read_arrays(tmp_path)["x"].shape == (2, 5, 5)
    save(tmp_path, {"b/2": noise(5, 5, 3)})
    with pytest.raises(ll.InputError, match="unpacks to"):
        read_arrays(tmp_path)
