"""The matrix engine's gathers in software."""

from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lightloop.base.arrays import Array
from lightloop.device.operations import Gather
from lightloop_sim.compiled import shares
from lightloop_sim.twin import arithmetic
from lightloop_sim.twin.schedule import Share


def share_out(op: Gather, bits: int, threads: int) -> list[Share]:
    """Divide the first axis among the threads, so that each keeps to its own images."""
    cuts = shares(len(op.out), threads) if op.out.ndim > 1 else [slice(None)]
    parts = (
        Gather(op.source[cut], op.out[cut], op.shift, None if op.gate is None else op.gate[cut])
        for cut in cuts
    )
    return [Share(partial(_gather, part, bits), part.inputs, part.out) for part in parts]


def _gather(op: Gather, bits: int) -> None:
    if not (op.summed or op.shift) and op.gate is None:
        np.copyto(op.out, op.source)
        return
    kept, out = op.out.ndim - 1, op.out
    rows = (
        _offsets(array.shape[axes], array.strides[axes], out.itemsize)
        for array, axes in (
            (op.source, slice(kept)),
            (op.source, slice(kept, -1)),
            (out, slice(-1)),
        )
    )
    starts, terms, places = rows
    source, gates = _flat(op.source), None if op.gate is None else _flat(op.gate)
    arithmetic.gather(
        source, starts, terms, gates, _flat(out), places, out.shape[-1], op.shift, bits
    )


@lru_cache(maxsize=64)
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Array:
    """Where each element of these axes lies, counted in elements from the lowest."""
    offsets = np.zeros(1, np.int64)
    for count, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(count) * (stride // itemsize)).ravel()
    return np.asarray(offsets - offsets.min())


def _flat(array: Array) -> Array:
    """View the memory from an array's lowest element to its highest."""
    rising = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    reach = sum((n - 1) * stride for n, stride in zip(rising.shape, rising.strides, strict=True))
    return as_strided(rising, (reach // array.itemsize + 1,), (array.itemsize,))
