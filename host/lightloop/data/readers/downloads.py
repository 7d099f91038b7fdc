"""Public data sets, fetched once into a cache."""

import sys
from pathlib import Path
from typing import NamedTuple

from lightloop.errors import InputError


class Download(NamedTuple):
    mirrors: tuple[str, ...]  # tried in turn
    md5: dict[str, str]  # by file, as the set's makers or torchvision publish them


DOWNLOADS = {
    "mnist": Download(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Download(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar-10": Download(
        ("https://cave.cs.toronto.edu/kriz/", "https://www.cs.toronto.edu/~kriz/"),
        {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    ),
}


def fetch(name: str) -> Path:
    """The set's one file, or the folder of its several. Every use checks them."""
    mirrors, md5 = DOWNLOADS[name]
    by_hand = f"fetch {', '.join(md5)} from {mirrors[0]} on another machine"
    try:
        import pooch
    except ModuleNotFoundError as error:
        raise InputError(
            f"downloading {name} needs the package pooch; install it, or {by_hand} and give "
            f"{'their folder' if len(md5) > 1 else 'that file'} as the data"
        ) from error
    cache = pooch.create(pooch.os_cache("lightloop"), "", env="LIGHTLOOP_CACHE").abspath
    folder, bar = Path(cache, name), sys.stderr.isatty()
    failures: dict[str, str] = {}  # a mirror that has failed is asked last for the next file
    for file, digest in md5.items():
        for url in sorted(mirrors, key=failures.__contains__):
            try:
                pooch.retrieve(url + file, f"md5:{digest}", file, folder, progressbar=bar)
                break
            except (OSError, ValueError) as error:
                if isinstance(error, OSError) and error.errno:  # those of `requests` have none
                    raise InputError(
                        f"{folder} cannot be written ({error.strerror}); set LIGHTLOOP_CACHE to a "
                        "folder that can"
                    ) from error
                failures[url] = _cause(error)
        else:
            causes = "; ".join(f"{url}: {cause}" for url, cause in failures.items())
            raise InputError(
                f"{file} could not be downloaded ({causes}); try again, or if this machine is "
                f"offline, {by_hand} and copy into {folder}"
            )
    return folder if len(md5) > 1 else folder / file


def _cause(error: Exception) -> str:
    """Why a download failed, in a few words. `requests` itself gives a page of nested causes."""
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason}"
    return type(error).__name__ if isinstance(error, OSError) else "its checksum is wrong"
