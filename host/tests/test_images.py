"""Folders of images by class."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import lightloop as ll
from lightloop.data.readers import common
from lightloop.data.sets import load_samples, read_arrays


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


def png(depth, colour, row, clear):
    """Four pixels in one row. `clear` is the value, or the colour, that is transparent."""
    chunks = {
        b"IHDR": struct.pack(">2I5B", 4, 1, depth, colour, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(clear)}H", *clear),
        b"IDAT": zlib.compress(bytes([0, *row])),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(f">I4s{len(data)}sI", len(data), name, data, zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def rgb565(*pixels):
    header = struct.pack("<I2i2H6I", 40, len(pixels), 1, 1, 16, 3, 0, 0, 0, 0, 0)
    body = struct.pack(f"<3I{len(pixels)}H", 0xF800, 0x07E0, 0x001F, *pixels)
    return struct.pack("<2s3I", b"BM", 54 + len(body), 0, 66) + header + body


def tiff(values, dtype, changes=()):
    """Two pixels in one row, uncompressed. `changes` are further tags, each with one number."""
    data = np.array(values, dtype)
    tags = {256: 2, 257: 1, 258: 8 * data.itemsize, 259: 1, 262: 1, 273: 8, 277: data.size // 2}
    tags |= {279: data.nbytes, 339: 2 if data.dtype.kind == "i" else 1} | dict(changes)
    directory = b"".join(struct.pack("<2H2I", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    start = struct.pack("<2sHI", b"II", 42, 8 + data.nbytes) + data.tobytes()
    return start + struct.pack("<H", len(tags)) + directory + bytes(4)


ENCODED = {
    "clear grey.png": (png(8, 0, [0, 1, 2, 3], [1]), [0, 255, 2, 3]),
    "clear 2-bit grey.png": (png(2, 0, [0b00011011], [1]), [0, 255, 170, 255]),
    "clear 16-bit grey.png": (png(16, 0, [0, 0, 0, 1, 1, 0, 0, 3], [256]), [0, 1, 65535, 3]),
    "clear colour.png": (
        png(8, 2, range(12), [3, 4, 5]),
        [[0, 1, 2], [255, 255, 255], [6, 7, 8], [9, 10, 11]],
    ),
    "RGB565.bmp": (rgb565(0xF800, 0x07FF), [[255, 0, 0], [0, 255, 255]]),
    "16-bit grey.pgm": (b"P5 2 1 65535\n\x01\x02\xff\x00", [258, 65280]),
    "8-bit colour.pnm": (b"P6 2 1 255\n" + bytes(range(6)), [[0, 1, 2], [3, 4, 5]]),
    "signed bytes.tif": (tiff([-1, 5], "i1"), [-1, 5]),
    "unsigned 32 bits.tif": (tiff([2**32 - 1, 5], "<u4"), [2**32 - 1, 5]),
    "0 is white.tif": (tiff([0, 65000], "<u2", {262: 0}), [65535, 535]),
}
LOSSY = {
    "16 bits.ppm": (b"P6 1 1 65535\n" + bytes(range(6)), "16-bit colour"),
    "10 bits as text.ppm": (b"P3 1 1 1023\n1 2 3\n", "16-bit colour"),
    "16 bits.png": (png(16, 2, range(24), [0, 0, 0]), "16-bit colour"),
    "16 bits in planes.tif": (tiff(range(6), "<u2", {262: 2, 284: 2}), "16-bit colour"),
    "a fourth band.tif": (tiff(range(8), "u1", {262: 2, 338: 0}), "channels besides"),
    "a phone's.heic": (b"", "save it as PNG"),
}


@pytest.mark.parametrize("name", ENCODED)
def test_every_encoding_gives_its_values(tmp_path, name):
    content, row = ENCODED[name]
    (tmp_path / name).write_bytes(content)
    (tmp_path / name).with_suffix(".dng").write_text("a camera's raw copy")
    assert load_samples(tmp_path)[0].tolist() == [[row]]


@pytest.mark.parametrize("name", LOSSY)
def test_an_image_that_would_lose_values_is_refused(tmp_path, name):
    content, cause = LOSSY[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ll.InputError, match=f"{name} .*{cause}"):
        load_samples(tmp_path)


def test_a_stack_with_one_directory_is_refused(tmp_path):
    Image.fromarray(noise(2, 2)).save(tmp_path / "a.tif", description="ImageJ=1.54\nimages=12\n")
    with pytest.raises(ll.InputError, match="several frames"):
        load_samples(tmp_path)


def test_sets_are_not_taken_for_classes(tmp_path):
    save(tmp_path, dict.fromkeys(("train/1", "train/2", "test/1"), noise(2, 2)))
    with pytest.raises(ll.InputError, match="have no classes"):
        ll.load(tmp_path)


def test_the_command_line_sees_transparency_and_refuses_deep_colour(lightloop, tmp_path):
    """The two classes store the same pixels, and differ in which of them is transparent."""
    for label, clear in ("left", 0), ("right", 3):
        (tmp_path / "set" / label).mkdir(parents=True)
        for index in range(40):
            (tmp_path / "set" / label / f"{index}.png").write_bytes(png(8, 0, range(4), [clear]))
    assert lightloop("train --data set --nodes 16 --epochs 20 --out run")["test_accuracy"] == 1
    (tmp_path / "set" / "deep.ppm").write_bytes(b"P6 4 1 65535\n" + bytes(range(24)))
    assert "16-bit colour" in lightloop("predict run set", status=1)["error"]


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
        ("training/a/1 training/b/1 testing/b/1", "ab", "b"),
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
