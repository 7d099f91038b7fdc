"""`lightloop doctor`."""

import argparse
from contextlib import closing

from lightloop.base.locks import this_user
from lightloop.board.doctor import Finding, examine, installation
from lightloop.cli import Report
from lightloop.cli.options import DEVICE_HELP
from lightloop.contract.boards import BOARDS, DEFAULT_BOARD, Board
from lightloop.errors import LightloopError
from lightloop.remote.connection import Address, Connection
from lightloop.remote.protocol import Codec, release


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="model", help=DEVICE_HELP)
    parser.add_argument("--board", choices=BOARDS, default=DEFAULT_BOARD, help="(%(default)s)")


def run(arguments: argparse.Namespace) -> Report:
    device, board = arguments.device, BOARDS[arguments.board]
    if device.startswith("ssh:"):
        findings = installation() + _examine_remotely(device, board)
    else:
        findings = examine(device, board)
    width, lines = max(len(finding.name) for finding in findings), []
    for name, status, found, remedy in findings:
        lines.append(f"{status:<7} {name:<{width}}  {found}")
        if remedy:
            lines.append(f"{'':<{width + 10}}remedy: {remedy}")
    failed = [f"{f.name}: {f.found}; {f.remedy}" for f in findings if f.status == "failed"]
    values = {"ok": not failed, "checks": [finding._asdict() for finding in findings]}
    return Report(values, "\n".join(lines), failed[0] if failed else "")


def _examine_remotely(device: str, board: Board) -> list[Finding]:
    try:
        address = Address.parse(device)
        with closing(Connection(address)) as connection:
            rows, _ = connection.ask("examine", this_user(), address.device, Codec().encode(board))
    except LightloopError as error:
        return [Finding.failure("link", error)]
    link = Finding("link", "ok", f"{address.host} also has {release()}")
    return [link, *(Finding(f"board {name}", *rest) for name, *rest in rows)]
