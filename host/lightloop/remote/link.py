"""Messages over a pair of pipes, whose ends each notice when the other has gone.

A frame is a 32-bit length and that many bytes; an empty one is a heartbeat. A message is a frame of
JSON, [body, size], and then `size` bytes of array data in further frames.
"""

import json
import queue
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.errors import DeviceError

MAX_FRAME = 1 << 20
#: Seconds between heartbeats, and how many may be missed. A pulled cable closes no pipe.
BEAT, MISSED_BEATS = 1.0, 20

_LENGTH = struct.Struct("<I")
_BACKLOG = 64  # frames that are taken in while the receiver is busy


class LinkError(DeviceError):
    """The other end has gone, or broke the protocol."""


class Link:
    """Owns two unbuffered pipes. `on_loss` is called from another thread as soon as one fails."""

    def __init__(self, source: IO[bytes], sink: IO[bytes], on_loss: Callable[[], Any]) -> None:
        self.bytes_sent = self.bytes_received = 0
        self._source, self._sink, self._on_loss = source, sink, on_loss
        self._frames: queue.Queue[bytearray] = queue.Queue(_BACKLOG)
        self._sending, self._lost = threading.Lock(), threading.Event()
        self._cause, self._missed = "", 0
        # Three, because reading and writing can each block for ever.
        for work in (self._listen, self._beat, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def send(self, body: Any, arrays: Sequence[Array] = ()) -> None:
        header = json.dumps([body, sum(a.nbytes for a in arrays)], separators=(",", ":")).encode()
        self._send_frame(memoryview(header))
        for array in arrays:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            for start in range(0, len(data), MAX_FRAME):
                self._send_frame(data[start : start + MAX_FRAME])

    def receive(self, most: int) -> tuple[Any, bytearray]:
        """Wait for the next message. Returns its body, and up to `most` bytes of data."""
        try:
            body, size = json.loads(self._next_frame())
        except (ValueError, TypeError, RecursionError) as error:
            raise LinkError("a message is damaged") from error
        if not (isinstance(size, int) and 0 <= size <= most):
            raise LinkError(f"a message has {size!r:.20} bytes of data, and the most is {most}")
        data = bytearray()
        while len(data) < size:
            data += self._next_frame()
        if len(data) > size:
            raise LinkError("a message has more data than it declared")
        return body, data

    def _next_frame(self) -> bytearray:
        # What arrived before the loss still counts, since it may be the reason.
        while not (self._lost.is_set() and self._frames.empty()):
            with suppress(queue.Empty):
                return self._frames.get(timeout=0.05)
        raise LinkError(self._cause)

    def _send_frame(self, data: memoryview) -> None:
        with self._sending:
            try:
                for rest in (memoryview(_LENGTH.pack(len(data))), data):
                    while rest:
                        rest = rest[self._sink.write(rest) :]
            except (OSError, ValueError) as error:
                raise LinkError(self._cause or "the connection closed") from error
            self.bytes_sent += _LENGTH.size + len(data)

    def _listen(self) -> None:
        try:
            while True:
                (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
                if length > MAX_FRAME:
                    raise LinkError(f"a frame has {length} bytes, and the most is {MAX_FRAME}")
                if length:
                    self._frames.put(self._read(length))
        except (LinkError, OSError) as error:
            self._lose(str(error))
        finally:
            self._source.close()

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (piece := self._source.read(size - len(data))):
                raise LinkError("the connection closed")
            data += piece
            self._missed = 0
        self.bytes_received += size
        return data

    def _beat(self) -> None:
        with suppress(LinkError):
            while not self._lost.wait(BEAT):
                self._send_frame(memoryview(b""))

    def _watch(self) -> None:
        # Counting beats, not seconds, forgives the time for which this process itself stood still.
        while not self._lost.wait(BEAT):
            self._missed = 0 if self._frames.full() else self._missed + 1
            if self._missed >= MISSED_BEATS:
                self._lose(f"nothing arrived for {MISSED_BEATS * BEAT:g} s")

    def _lose(self, cause: str) -> None:
        if not self._lost.is_set():
            self._cause = cause
            self._lost.set()
            self._on_loss()
