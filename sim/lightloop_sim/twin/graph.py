"""The one ONNX model that the twin runs, written out as a protocol buffer.

The keywords name fields by their numbers in ONNX's `onnx.proto`.
"""

_UINT8, _INT8, _INT32 = 2, 3, 6


def product_graph(turn_a: bool, turn_b: bool, signed: bool) -> bytes:
    """Encode the model sums = (a - 128) @ b, with b also less 128 unless it is `signed`.

    `turn_a` and `turn_b` transpose the operands first.
    """
    b_type, parts = _INT8 if signed else _UINT8, []
    for name, kind, turn in (("a", _UINT8, turn_a), ("b", b_type, turn_b)):
        node = _message(f1=name, f2=f"{name}2", f4="Transpose" if turn else "Identity")
        zero = _message(f2=kind, f8=f"{name}0", f9=b"\x80" if kind == _UINT8 else b"\0")
        parts.append(_message(f1=node, f5=zero, f11=_tensor(name, kind)))
    inputs = b"".join(_message(f1=name) for name in ("a2", "b2", "a0", "b0"))
    product = inputs + _message(f2="sums", f4="MatMulInteger")
    graph = b"".join(parts) + _message(f1=product, f2="product", f12=_tensor("sums", _INT32))
    return _message(f1=8, f7=graph, f8=_message(f2=13))  # IR version 8, operator set 13


def _tensor(name: str, kind: int) -> bytes:
    return _message(f1=name, f2=_message(f1=_message(f1=kind)))


def _message(**fields: int | str | bytes) -> bytes:
    encoded = b""
    for name, value in fields.items():
        tag, data = int(name[1:]) << 3, value.encode() if isinstance(value, str) else value
        if isinstance(data, int):
            encoded += _varint(tag) + _varint(data)
        else:
            encoded += _varint(tag | 2) + _varint(len(data)) + data
    return encoded


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)
