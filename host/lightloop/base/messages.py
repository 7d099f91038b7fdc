"""The one logger. Progress is logged as information, and doubts as warnings."""

import logging
import sys

from lightloop.base.fields import Spec

#: The keyword by which a caller silences progress.
PROGRESS = {"progress": Spec(True, "report progress on standard error", bool)}


class _StandardError(logging.Handler):
    """Shows each message, unless the program's own logging already sends it to the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        streams = (getattr(handler, "stream", None) for handler in logging.root.handlers)
        if not any(stream in (sys.stderr, sys.stdout) for stream in streams):
            print(record.getMessage(), file=sys.stderr)


log = logging.getLogger("lightloop")
log.setLevel(log.level or logging.INFO)
log.addHandler(_StandardError())
