"""Reads an `--optics` file. Its keys are checked by the simulated device, which alone uses them."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lightloop.base.files import Source
from lightloop.device.interface import OpticsKeys
from lightloop.errors import InputError

MOST_BYTES = 1 << 16


def read_optics(source: Source | OpticsKeys) -> OpticsKeys:
    """Read the keys of a TOML file, or of a mapping, as plain scalars."""
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"optics must be a TOML file's name or a dictionary, not {source!r:.40}")
    given = source if isinstance(source, Mapping) else _read_toml(Path(source).expanduser())
    keys = {name: v.item() if isinstance(v, np.generic) else v for name, v in given.items()}
    for name, value in keys.items():
        if not isinstance(value, bool | int | float | str):
            raise InputError(
                f"optics key {name} must be one value, not {value!r:.40}; "
                "write lines like delay = 203, with no [table] above them"
            )
    return keys


def _read_toml(path: Path) -> OpticsKeys:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is not a file of at most 64 KiB; give optics a TOML file")
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not TOML ({error}); save it as UTF-8, with lines like delay = 203"
        ) from error
    if not keys:
        raise InputError(f"{path} sets no key; write lines like delay = 203")
    return keys
