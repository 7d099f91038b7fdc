"""`lightloop serve`."""

import argparse
import os
import sys

from lightloop.cli import Report
from lightloop.errors import InputError
from lightloop.remote.server import serve


def configure(parser: argparse.ArgumentParser) -> None:
    """Add no options, since the PC sends its choices as data."""


def run(arguments: argparse.Namespace) -> Report:
    if os.isatty(0):
        raise InputError("serve talks to a program; on the PC, give --device ssh://USER@BOARD")
    source, sink = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    # Whatever a library or a compiler prints must stay out of the frames.
    sys.stdout.flush()
    os.dup2(2, 1)
    serve(source, sink)
    return Report({}, "")
