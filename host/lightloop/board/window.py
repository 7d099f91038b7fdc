"""The buffer window: the one block of memory that the fabric may touch."""

from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.errors import InputError

_NOTHING = range(0)


class Window:
    """A PYNQ buffer whose cache is kept in step with the fabric, in as few calls as it can be.

    From PYNQ 3.1 on, every such call covers the whole buffer, whatever slice it is made on.
    """

    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer
        self.bytes: Array = np.asarray(buffer)
        self.physical_address = int(buffer.device_address)
        self._unflushed = self._stale = _NOTHING

    def offset(self, array: Array) -> int:
        """Return the byte offset of an array's first element in the window."""
        return int(array.ctypes.data - self.bytes.ctypes.data)

    def span(self, array: Array) -> range:
        """Return the byte range from an array's lowest element to its highest."""
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        low, high = (self.offset(array) + sum(end(r, 0) for r in reaches) for end in (min, max))
        span = range(low, high + array.itemsize)
        if span.start < 0 or span.stop > len(self.bytes):
            raise InputError("an array lies outside the buffer window; allocate it on this device")
        return span

    def write(self, array: Array, values: Array | int) -> None:
        span = self.span(array)
        # Flushing a cache line writes all of it, so its other bytes must be current too.
        if overlap(range(span.start // 64 * 64, -(-span.stop // 64) * 64), self._stale):
            self.refresh(self._stale)
        array[...] = values
        self._unflushed = hull(self._unflushed, span)

    def hand_over(self, outputs: range) -> None:
        """Flush the host's writes before the fabric runs, and mark its `outputs` as stale."""
        self._flush()
        self._stale = hull(self._stale, outputs)

    def refresh(self, span: range) -> None:
        """Invalidate the cache over any stale bytes in `span`, before the host reads them."""
        if overlap(span, self._stale):
            self._flush()
            self._buffer[span.start : span.stop].invalidate()
            if span.start <= self._stale.start:
                self._stale = range(span.stop, self._stale.stop)

    def _flush(self) -> None:
        if self._unflushed:
            self._buffer[self._unflushed.start : self._unflushed.stop].flush()
            self._unflushed = _NOTHING


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def hull(*spans: range) -> range:
    """Return the shortest range that covers all these spans."""
    filled = [span for span in spans if span] or [_NOTHING]
    return range(min(span.start for span in filled), max(span.stop for span in filled))
