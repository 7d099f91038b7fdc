"""Folders of images by class: CLASS/*.png, or train/CLASS/*.png beside test/CLASS/*.png."""

import warnings
from pathlib import Path

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.readers.common import entries, require_size
from lightloop.errors import InputError

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_SPLITS = {"_train": ("train",), "_test": ("test", "val", "valid", "validation")}


def read_image_folder(folder: Path, shuffle: bool) -> dict[str, Array]:
    """The arrays `x` and `y`, or their `_train` and `_test` kinds. Labels are folder names.

    `shuffle` gives a fixed random order, so that the first few samples are not all of one class.
    """
    # A folder of that name with images directly in it is a class, as in bus, car and train.
    inner = {path.name.lower(): path for path in _folders(folder) if _folders(path)}
    roots = {
        suffix: inner[name]
        for suffix, names in _SPLITS.items()
        for name in reversed(names)
        if name in inner
    }
    roots = roots if "_train" in roots else {"": folder}
    sets = {suffix: _labelled(root, shuffle) for suffix, root in roots.items()}
    # Read together, so that grey files in one set and colour files in another come out alike.
    images, arrays = _read(folder, [path for files in sets.values() for path, _ in files]), {}
    for suffix, files in sets.items():
        arrays[f"x{suffix}"], images = images[: len(files)], images[len(files) :]
        arrays[f"y{suffix}"] = np.array([label for _, label in files])
    return arrays


def read_unlabelled(folder: Path) -> tuple[Array, list[Path]]:
    """Every image in a folder and below it, in the order of their paths, and those paths."""
    if not (paths := _images(folder)):
        raise InputError(f"{folder} holds no IDX files and no images; give a folder that does")
    return _read(folder, paths), paths


def _folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _images(folder: Path) -> list[Path]:
    found = []
    for path in entries(folder):
        found += _images(path) if path.is_dir() else [path] * (path.suffix.lower() in _SUFFIXES)
    return found


def _labelled(root: Path, shuffle: bool) -> list[tuple[Path, str]]:
    files = [(path, folder.name) for folder in _folders(root) for path in _images(folder)]
    if not files:
        raise InputError(
            f"{root} holds no IDX files and no folders of images; give the folder that has "
            "train-images-idx3-ubyte or a folder for each class, or give one file"
        )
    order = np.random.RandomState(0).permutation(len(files)) if shuffle else range(len(files))
    return [files[index] for index in order]


def _read(folder: Path, paths: list[Path]) -> Array:
    first = _pixels(paths[0])
    require_size(folder, first.nbytes * len(paths))
    images = np.empty((len(paths), *first.shape), first.dtype)
    for index, path in enumerate(paths):
        pixels = _pixels(path)
        if pixels.shape[:2] != first.shape[:2] or pixels.dtype != first.dtype:
            raise InputError(
                f"{path} is {_describe(pixels)}, and {paths[0]} is {_describe(first)}; "
                "make all images alike"
            )
        if pixels.shape[2] > images.shape[3]:
            require_size(folder, 3 * images.nbytes)
            images = images.repeat(3, axis=3)
        images[index] = pixels
    return images[..., 0] if images.shape[3] == 1 else images


def _pixels(path: Path) -> Array:
    """The shape (rows, columns, channels), with one channel if the picture is grey."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            file = Image.open(path)
        with file:
            if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # MPO: a JPEG's preview
                raise InputError(f"{path} holds several frames; save each as a file of its own")
            if file.mode[0] not in "IF" and ";16" in str(file.tile):
                raise InputError(f"{path} has 16-bit colour, which would lose bits; use an .npz")
            image = ImageOps.exif_transpose(file)
            if "A" in image.mode or (image.mode == "P" and "transparency" in image.info):
                image = Image.alpha_composite(
                    Image.new("RGBA", image.size, "white"), image.convert("RGBA")
                )
            deep = image.mode[0] in "IF"  # one channel of more than 8 bits
            pixels: Array = np.atleast_3d(np.asarray(image if deep else image.convert("RGB")))
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"{path} has over {Image.MAX_IMAGE_PIXELS:,} pixels; shrink it") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not a whole image ({error}); replace or remove it") from error
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _describe(pixels: Array) -> str:
    return f"{pixels.shape[1]} x {pixels.shape[0]} pixels of {8 * pixels.itemsize} bits"
