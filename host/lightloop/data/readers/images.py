"""Folders of images by class: CLASS/*.png, or train/CLASS/*.png beside test/CLASS/*.png."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.readers.common import entries, require_size
from lightloop.errors import InputError

_is_image = re.compile(r"(?i)\.(bmp|gif|jfif|jpe?g|p[bgnp]m|png|tiff?|webp)").fullmatch
_is_unread = re.compile(r"(?i)\.(arw|avif|cr[23]|dcm|dng|exr|fits|hei[cf]|jp2|jxl|nef)").fullmatch
_SPLITS = {
    "_train": ("train", "training"),
    "_test": ("test", "testing", "val", "valid", "validation"),
}
_BITS, _PHOTOMETRIC, _DESCRIPTION, _SAMPLES, _SAMPLE_FORMAT = 258, 262, 270, 277, 339  # TIFF tags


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
    if "_train" not in roots:
        _refuse_sets_as_classes(folder)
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


def _refuse_sets_as_classes(folder: Path) -> None:
    names = {path.name.lower() for path in _folders(folder)}
    if all(names & set(spellings) for spellings in _SPLITS.values()):
        raise InputError(
            f"the training images in {folder} have no classes; put them in a folder for each, "
            "as in train/CLASS/"
        )


def _images(folder: Path) -> list[Path]:
    """The images in a folder and below it. One in another format needs a copy that can be read."""
    found, paths = [], entries(folder)
    stems = {path.stem for path in paths if _is_image(path.suffix)}
    for path in paths:
        if path.is_dir():
            found += _images(path)
        elif _is_image(path.suffix):
            found.append(path)
        elif _is_unread(path.suffix) and path.stem not in stems:
            raise InputError(f"{path} is in a format that Lightloop does not read; save it as PNG")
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
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            file = Image.open(path)
        with file:
            _refuse_losses(path, file)
            pixels: Array = np.atleast_3d(_decode(file))
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"{path} has over {Image.MAX_IMAGE_PIXELS:,} pixels; shrink it") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole image of a kind that Pillow reads ({error}); "
            "replace or remove it"
        ) from error
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _refuse_losses(path: Path, file: Any) -> None:
    """Refuse an opened image of which Pillow would drop or garble a part without a word."""
    tags, tile = getattr(file, "tag_v2", {}), str(file.tile)
    # ImageJ gives a large stack one directory, and counts its frames in the description.
    stack = re.search(r"^images=(?!1$)", str(tags.get(_DESCRIPTION)), re.MULTILINE)
    if stack or (getattr(file, "n_frames", 1) > 1 and file.format != "MPO"):  # a JPEG's preview
        raise InputError(f"{path} holds several frames; save each as a file of its own")
    if tags.get(_SAMPLES, 1) > len(set(file.getbands()) - {"X"}):
        raise InputError(f"{path} has channels besides grey or colour; save them in an .npz")
    if file.mode[0] in "IF":
        # libtiff swaps the bytes, and then Pillow swaps them again.
        if "libtiff" in tile and re.search(r";(16|32)B[SF]", tile):
            raise InputError(f"{path} is compressed and big-endian; save it without compression")
        return
    largest = file.tile[0][3][-1] if file.format == "PPM" else 0  # or a letter, if it is 255
    if (
        re.search(";16[BLN]", tile)  # BGR;16 is a whole pixel in 16 bits
        or np.max(tags.get(_BITS, 8)) > 8
        or (isinstance(largest, int) and largest > 255)
    ):
        raise InputError(f"{path} has 16-bit colour, which would lose bits; use an .npz")


def _decode(file: Any) -> Array:
    """Decode an opened image, upright. White has the largest value, and fills what is clear."""
    from PIL import Image, ImageOps

    tags, packed = dict(getattr(file, "tag_v2", {})), re.search(r"'L;([24])'", str(file.tile))
    image, clear = ImageOps.exif_transpose(file), file.info.get("transparency")
    if image.mode in ("1", "L") or image.mode[0] in "IF":
        grey = np.array(image.convert("L") if image.mode == "1" else image)
        if grey.itemsize > 1 and file.format in ("PNG", "PPM"):
            grey = grey.astype(np.uint16)  # as some versions of Pillow give it anyway
        grey = grey.astype(grey.dtype.newbyteorder("="), copy=False)
        # Pillow takes a TIFF's 8-bit integers as unsigned, and its 32-bit ones as signed.
        signed = np.max(tags.get(_SAMPLE_FORMAT, 1)) == 2
        if tags and grey.dtype.kind != "f":
            grey = grey.view(f"{'i' if signed else 'u'}{grey.itemsize}")
        if tags.get(_PHOTOMETRIC) == 0 and grey.dtype == np.uint16:
            grey = ~grey  # 0 is white, which Pillow heeds only up to 8 bits
        if clear is not None:
            # Pillow stretches 2 and 4 bits to 8, but older versions leave this value as it was.
            top = 2 ** int(packed[1]) - 1 if packed else 0
            stretch = 255 // top if 0 < clear <= top else 1
            grey[grey == clear * stretch] = np.iinfo(grey.dtype).max
        return grey
    if "A" in image.mode or clear is not None:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _describe(pixels: Array) -> str:
    return f"{pixels.shape[1]} x {pixels.shape[0]} pixels of {pixels.dtype.name}"
