"""The matrix engine in software: a product, cut to suit the threads and their caches."""

from dataclasses import replace
from functools import partial
from threading import Lock

from lightloop.contract.formats import SUM_BITS, largest
from lightloop.device.operations import Multiply
from lightloop_sim.compiled import shares
from lightloop_sim.twin import arithmetic
from lightloop_sim.twin.products import is_transposed, product
from lightloop_sim.twin.schedule import Share

_CACHED_SUMS = 1 << 19  # results per product, so that they are requantised while still in cache


def share_out(op: Multiply, bits: int, threads: int) -> list[Share]:
    """Divide a product among the threads.

    Shares follow `a`'s rows in memory, so in training each thread keeps to its own images.
    """
    plain_sums = op.bits == SUM_BITS and not op.shift and op.gate is None
    if threads > 1 and plain_sums and is_transposed(op.a) and op.a.shape[1] == len(op.b):
        return _share_terms(op, bits, threads)
    parts = (_rows(op, rows) for rows in shares(len(op.out), threads))
    return [Share(partial(_multiply, part, bits), part.inputs, part.out) for part in parts]


def _share_terms(op: Multiply, bits: int, threads: int) -> list[Share]:
    turn, started = Lock(), op.accumulate

    def add(terms: slice) -> None:
        nonlocal started
        a = op.a[:, terms]
        sums = product(a, op.b[terms], (len(op.out) - len(a), 0), largest(bits))
        with turn:
            arithmetic.requantise(sums, op.out, 0, SUM_BITS, True, started)
            started = True

    return [
        Share(partial(add, terms), (op.a[:, terms], op.b[terms]), op.out)
        for terms in shares(len(op.b), threads)
    ]


def _multiply(op: Multiply, bits: int) -> None:
    (m, n), count = op.out.shape, -(-op.out.size // _CACHED_SUMS)
    for cut in shares(max(m, n), count):
        rows, columns = (cut, slice(None)) if m >= n else (slice(None), cut)
        a, out = op.a[rows], op.out[rows, columns]
        extra = (len(out) - len(a), len(op.b) - a.shape[1])
        sums = product(a, op.b[:, columns], extra, largest(bits))
        if op.gate is None:
            arithmetic.requantise(sums, out, op.shift, op.bits, op.wrap, op.accumulate)
        else:
            arithmetic.gate(sums, op.gate[rows, columns], out, op.shift, op.bits, op.wrap, bits)


def _rows(op: Multiply, rows: slice) -> Multiply:
    gate = None if op.gate is None else op.gate[rows]
    return replace(op, a=op.a[rows], out=op.out[rows], gate=gate)
