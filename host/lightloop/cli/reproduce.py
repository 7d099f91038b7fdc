"""`lightloop reproduce`."""

import argparse
import pkgutil
from pathlib import Path

from lightloop.base.checks import require_limit
from lightloop.base.files import replacing
from lightloop.base.locks import sole_writer
from lightloop.cli import Report
from lightloop.errors import LightloopError, needs_extra
from lightloop.studies import STUDIES, Request, Result


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    add("--data", type=Path, help="the data set (mnist-sample); for accuracy, a folder of three")
    add("--out", type=Path, metavar="DIR", help="gets the table and the pictures (runs/NAME)")
    add("--full", action="store_true", help="at the paper's size, which can take days")
    add("--only", nargs="+", default=[], metavar="NAME", help="run just these rows or data sets")
    add("--limit", type=int, metavar="N", help="use the first N training and N test samples")


def run(arguments: argparse.Namespace) -> Report:
    name, limit = arguments.name, arguments.limit
    require_limit(limit)
    out = arguments.out or Path("runs", name)
    out = out / f"first-{limit}" if limit and name == "accuracy" else out
    with sole_writer(out):
        return _reproduce(name, Request(out, arguments.data, arguments.full, limit, arguments.only))


def _reproduce(name: str, request: Request) -> Report:
    try:
        result: Result = pkgutil.resolve_name(f"lightloop.studies.{STUDIES[name]}")(request)
    except ModuleNotFoundError as error:
        raise LightloopError(needs_extra(name, error, "torch,sweep")) from error
    page = result.page
    if request.limit:
        page = f"Cut down by `--limit {request.limit}`.\n\n{page}"
    with replacing(request.out / f"{name}.md") as file:
        file.write(f"{page}\n".encode())
    return Report(result.values, page)
