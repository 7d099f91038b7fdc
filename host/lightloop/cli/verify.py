"""`lightloop verify`."""

import argparse

from lightloop.cli import Report
from lightloop.cli.options import add_settings, given_settings
from lightloop.device.interface import declared
from lightloop.diagnostics.verify import on_nominal_bench, verify
from lightloop.diagnostics.verify_series import verify_series
from lightloop.errors import InputError

_SETTINGS = "board nodes layers batch loop delay hold average wrap group seed"
_OF_CLASSIFIERS = "preset rule g readout merge pool layer_nodes window shrink grid drive_spread"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="rtl", help="rtl (the default) or pynq")
    parser.add_argument("--rows", type=int, metavar="N", help="of an image (28; 32 for best)")
    parser.add_argument(
        "--series", type=int, metavar="N", help="compare the states of a series of N steps instead"
    )
    add_settings(parser, f"{_SETTINGS} {_OF_CLASSIFIERS}".split(), batch=32)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.series is not None:
        return _series(arguments)
    if arguments.rows is not None and arguments.rows < 1:
        raise InputError(f"rows must be at least 1, not {arguments.rows}")
    with on_nominal_bench(given_settings(arguments), arguments.device, arguments.rows) as opened:
        settings, network, device = opened
        compared, mismatches, profile = verify(network, device, settings.batch)
    total = sum(mismatches.values())
    values = {"compared": compared, "mismatches": total, "hold": settings.hold, **profile.values()}
    text = (
        f"{settings.nodes} nodes x {settings.layers} layers, batch {settings.batch}, "
        f"{settings.loop} loop, hold {settings.hold}, on {arguments.device} as "
        f"{device.board.name}\n{total:,} mismatches in {compared:,} values\n{profile}"
    )
    return Report(values, text, _failure(arguments.device, list(mismatches)))


def _series(arguments: argparse.Namespace) -> Report:
    given, device = given_settings(arguments), arguments.device
    if unused := sorted(given.keys() & set(_OF_CLASSIFIERS.split())):
        raise InputError(
            f"--series compares states alone; leave --{unused[0].replace('_', '-')} out"
        )
    settings, compared, total = verify_series(given, device, arguments.series)
    text = (
        f"{settings.nodes} nodes x {settings.layers} layers, {arguments.series:,} steps, "
        f"on {device}\n{total:,} mismatches in {compared:,} states"
    )
    values = {"compared": compared, "mismatches": total}
    return Report(values, text, _failure(device, ["states"] if total else []))


def _failure(device: str, differing: list[str]) -> str:
    failure = f"{device} and model differ in {', '.join(differing)}"
    if not declared(device).simulated:
        failure += "; a real bench has its own noise, so compare with --loop emulated"
    return failure if differing else ""
