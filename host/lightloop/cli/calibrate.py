"""`lightloop calibrate`."""

import argparse
import math
from contextlib import closing
from pathlib import Path

from lightloop.calibration.measure import measure
from lightloop.calibration.plots import draw_calibration
from lightloop.calibration.record import DEFAULT_RECORD, Record, read_record, write_record
from lightloop.calibration.session import Session, limit_drive
from lightloop.calibration.sizing import Needs
from lightloop.cli import Report
from lightloop.cli.options import add_optics, add_settings, given_settings
from lightloop.errors import InputError
from lightloop.settings import LoopSettings, Tracking


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="model", help="model (the default), rtl, pynq or ssh://USER@BOARD")
    add_optics(parser)
    add("--out", type=Path, default=DEFAULT_RECORD, metavar="FILE", help="the record (%(default)s)")
    add("--dark", type=float, metavar="X", help="what the ADC reads with the laser off, -1 to 1")
    add_settings(parser, ("board", "drive_limit"))


def run(arguments: argparse.Namespace) -> Report:
    out: Path = arguments.out if arguments.out.suffix == ".json" else arguments.out / DEFAULT_RECORD
    choices, picture = LoopSettings.checked(given_settings(arguments)), out.with_suffix(".png")
    earlier = read_record(out) if out.exists() else None  # nothing but a record is replaced
    if picture.exists() and not earlier:
        raise InputError(f"{picture} exists and belongs to no record; choose another --out")
    with closing(Session(arguments.device, arguments.optics)) as session:
        session.open(choices | {"calibrate": False}, Needs())
        limit_drive(Tracking.of(choices), session.device, earlier)
        measurement = measure(session.device)
    record = measurement.record
    extinction_db = None if arguments.dark is None else _extinction_db(record, arguments.dark)
    write_record(out, record)
    draw_calibration(picture, measurement)
    values = record.values() | {"extinction_db": extinction_db, "record": str(out)}
    values["plot"] = str(picture)
    text = "\n".join(f"{name:15}{_shown(value)}" for name, value in values.items())
    return Report(values, text)


def _extinction_db(record: Record, dark: float) -> float:
    """Work out the modulator's extinction ratio, given the ADC's reading in the dark.

    From the light alone, the modulator's floor cannot be told from the ADC's offset.
    """
    bench = record.calibration
    middle, swing = abs(bench.adc_offset - dark), abs(bench.adc_gain)
    if record.adc_coupling or not swing * 0.98 < middle <= 2:
        raise InputError(
            f"{dark} cannot be the dark level: it needs a DC-coupled ADC, and lies outside the "
            f"light's {bench.adc_offset - swing:.3f} to {bench.adc_offset + swing:.3f}; "
            "measure it again, or leave it out"
        )
    return 10 * math.log10((middle + swing) / max(middle - swing, swing / 500))


def _shown(value: object) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
