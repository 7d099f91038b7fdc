"""`lightloop predict`."""

import argparse
from pathlib import Path
from typing import Any

from lightloop.base.arrays import Array
from lightloop.cli import Report, field
from lightloop.cli.options import DEVICE_HELP, add_bench, add_settings, given_bench, given_settings
from lightloop.data.sets import load_samples
from lightloop.registry import load_run
from lightloop.series.files import load_inputs
from lightloop.training.estimator import Estimator
from lightloop.training.on_device import ON_DEVICE

_SETTINGS = "board loop hold snr_db calibrate track actuator settling drive_limit"
_ALLOWANCES = "transfer", "unfinished"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a folder that training wrote")
    parser.add_argument(
        "data", metavar="DATA", help="a file's x, a table, a test set, or a folder of images"
    )
    parser.add_argument("--device", help=DEVICE_HELP)
    parser.add_argument(
        "--transform-function", metavar="MODULE:FUNCTION", help="as in Forward-Forward training"
    )
    for name in _ALLOWANCES:
        parser.add_argument(f"--{name}", action="store_true", help=ON_DEVICE[name].meaning)
    add_bench(parser)
    add_settings(parser.add_argument_group("Settings"), _SETTINGS.split())


def run(arguments: argparse.Namespace) -> Report:
    changes = given_bench(arguments) | given_settings(arguments)
    changes |= {name: True for name in _ALLOWANCES if vars(arguments)[name]}
    if arguments.transform_function:
        changes["transform_function"] = arguments.transform_function
    with load_run(arguments.folder, arguments.device, **changes) as net:
        samples, files = _read(net, arguments.data)
        predictions = net.predict(samples)
    values = {"predictions": predictions.tolist(), "finished_training": net.run.finished}
    if files:
        values["files"] = [str(path) for path in files]
    if arguments.json:
        return Report(values, "")
    if net.kind == "series" and samples.ndim == 3:
        return Report(values, "\n\n".join("\n".join(_lines(each)) for each in predictions))
    lines = _lines(predictions)
    if files:
        lines = [f"{field(path)}\t{line}" for path, line in zip(files, lines, strict=True)]
    return Report(values, "\n".join(lines))


def _read(net: Estimator[Any], source: str) -> tuple[Array, list[Path]]:
    columns, shape = net.notes.get("columns") or None, net.run.scaling.shape
    if net.kind == "series":
        return load_inputs(source, columns, shape), []
    samples, files = load_samples(source, columns, shape)
    if files and samples.ndim == 3 and shape[2] == 3:
        samples = samples[..., None].repeat(3, axis=3)  # grey files, for a colour network
    return samples, files


def _lines(predictions: Array) -> list[str]:
    """One for each sample or step, with tabs between several outputs."""
    if predictions.ndim == 1:
        return list(map(field, predictions.tolist()))
    return ["\t".join(map(field, row)) for row in predictions.tolist()]
