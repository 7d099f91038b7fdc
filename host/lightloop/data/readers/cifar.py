"""The binary version of CIFAR-10, as a folder or as its archive."""

import gzip
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.readers.common import require_size
from lightloop.errors import InputError

_SETS = {
    "train": [f"data_batch_{number}.bin" for number in range(1, 6)],
    "test": ["test_batch.bin"],
}
_BATCHES = [*_SETS["train"], *_SETS["test"]]
_RECORD = np.dtype([("label", "u1"), ("planes", "u1", (3, 32, 32))])


def read_cifar_folder(folder: Path) -> dict[str, Array]:
    """From the folder of batches, or the one that it was unpacked in. Nothing, if it has none."""
    files = {
        path.name: path
        for pattern in ("cifar-10-batches-*/*_batch*", "*_batch*")
        for path in folder.glob(pattern)
    }
    _refuse_other_versions(folder, files)
    batches = {name: files[name] for name in _BATCHES if name in files}
    require_size(folder, sum(path.stat().st_size for path in batches.values()))
    contents = {name: path.read_bytes() for name, path in batches.items()}
    return _decode(folder, contents) if contents else {}


def read_cifar_archive(path: Path) -> dict[str, Array]:
    """Nothing is written to disk."""
    contents, size = {}, 0
    try:
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                require_size(path, size := size + member.size)
                name = PurePosixPath(member.name).name
                _refuse_other_versions(path, [name])
                if name in _BATCHES and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
            stream.read(1 << 20)  # past the padding, to gzip's CRC
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole .tar.gz file; copy it again") from error
    if not contents:
        raise InputError(f"{path} is not CIFAR-10's archive; unpack it, and give what it holds")
    return _decode(path, contents)


def _refuse_other_versions(source: Path, names: Collection[str]) -> None:
    versions = {"": "Python version, whose pickles are never opened", ".mat": "MATLAB version"}
    for suffix, version in versions.items():
        others = (batch.replace(".bin", suffix) for batch in _BATCHES)
        if _BATCHES[0] not in names and any(name in names for name in others):
            raise InputError(
                f"{source} is CIFAR-10's {version}; give the binary version, "
                "cifar-10-binary.tar.gz, or the name cifar-10 to download that"
            )


def _decode(source: Path, contents: dict[str, bytes]) -> dict[str, Array]:
    for name in _BATCHES:
        content = contents.get(name, b"")
        if not content or len(content) % _RECORD.itemsize or max(content[:: _RECORD.itemsize]) > 9:
            raise InputError(f"{source} has no whole {name} of CIFAR-10; copy it again")
    arrays = {}
    for part, names in _SETS.items():
        records = np.frombuffer(b"".join(map(contents.pop, names)), _RECORD)
        arrays[f"x_{part}"] = np.stack(list(records["planes"].swapaxes(0, 1)), axis=-1)
        arrays[f"y_{part}"] = records["label"].copy()
    return arrays
