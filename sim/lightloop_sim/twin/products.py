"""Exact integer matrix products, from ONNX Runtime's vectorised kernels."""

from functools import cache
from typing import Any

import numpy as np
import onnxruntime

from lightloop.base.arrays import Array
from lightloop_sim.compiled import in_parallel
from lightloop_sim.twin.graph import product_graph

_SIGN = np.uint8(0x80)


def product(a: Array, b: Array, extra: tuple[int, int] = (0, 0), constant: int = 0) -> Array:
    """a @ b in int32, once `a` has gained `extra` rows and columns of `constant`."""
    if a.dtype != np.int8:
        grown = np.pad(a, ((0, extra[0]), (0, extra[1])), constant_values=constant)
        # Sums that fit 32 bits are exact in float64.
        return np.asarray(grown.astype(np.float64) @ b.astype(np.float64), np.int32)
    (rows, _), (_, columns) = a.shape, b.shape
    if not any(extra) and (
        rows < columns if is_transposed(b) else is_transposed(a) and rows > columns
    ):
        return np.ascontiguousarray(product(b.T, a.T).T)  # the smaller operand is quicker to turn
    return byte_product(a, b, extra, constant, signed_kernel_is_exact())


def byte_product(a: Array, b: Array, extra: tuple[int, int], constant: int, signed: bool) -> Array:
    """Multiply int8 matrices in ONNX Runtime.

    Its fast kernels take an unsigned `a`, so that is offset by 128, as is `b` unless `signed`.
    """
    turn_a, turn_b = is_transposed(a), is_transposed(b)
    if turn_a:
        a, extra = a.T, (extra[1], extra[0])
    rows, columns = a.shape
    left = np.empty((rows + extra[0], columns + extra[1]), np.uint8)
    np.bitwise_xor(a.view(np.uint8), _SIGN, out=left[:rows, :columns])
    left[rows:] = left[:, columns:] = constant + 128
    right = b.T if turn_b else b
    right = np.ascontiguousarray(right if signed else right.view(np.uint8) ^ _SIGN)
    sums: Array = _session(turn_a, turn_b, signed).run(None, {"a": left, "b": right})[0]
    return sums


def multiply_bare(threads: int) -> int:
    """Run large products on each thread, with no other work. Returns their MACs."""
    session, (m, k, n), repeats = _session(False, False, True), (2048, 640, 640), 8
    operands = {"a": np.ones((m, k), np.uint8), "b": np.ones((k, n), np.int8)}
    in_parallel(lambda _: session.run(None, operands)[0].size, range(repeats * threads))
    return repeats * threads * m * k * n


@cache
def signed_kernel_is_exact() -> bool:
    """Test the unsigned-by-signed kernel, which saturates on x86 without VNNI."""
    probe = np.full((64, 64), 127, np.int8)
    return bool((byte_product(probe, probe, (0, 0), 0, signed=True) == 64 * 127**2).all())


def is_transposed(matrix: Array) -> bool:
    return matrix.strides[1] != matrix.itemsize


@cache
def _session(turn_a: bool, turn_b: bool, signed: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the callers are already one to a core
    options.enable_mem_pattern = False
    graph = product_graph(turn_a, turn_b, signed)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
