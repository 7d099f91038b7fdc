"""From operations to a command list."""

from collections.abc import Sequence
from typing import NamedTuple

from lightloop.board.window import Window, overlap
from lightloop.contract.boards import Board
from lightloop.contract.commands import pack
from lightloop.device.calibration import Calibration
from lightloop.device.lowering import lower
from lightloop.device.operations import Gather, Multiply, Operation


class Instruction(NamedTuple):
    """A packed command, and the bytes of the window that it touches."""

    code: bytes
    on_loop: bool
    reads: list[range]
    writes: range


def assemble(
    operations: Sequence[Operation], window: Window, board: Board, calibration: Calibration
) -> list[Instruction]:
    """Pack operations as commands, with a barrier wherever the two engines must not overlap.

    Each holds one command at a time, so only the other's latest can conflict with a new one.
    """
    program = []
    latest: dict[bool, Instruction] = {}
    for operation in operations:
        fields, arrays = lower(operation, board, calibration)
        on_loop = not isinstance(operation, Multiply | Gather)
        reads = [window.span(array) for array in operation.inputs]
        writes = window.span(operation.out)
        other = latest.get(not on_loop)
        barrier = other is not None and (
            any(overlap(span, other.writes) for span in (*reads, writes))
            or any(overlap(span, writes) for span in other.reads)
        )
        addresses = {name: window.offset(array) for name, array in arrays.items()}
        code = pack({**fields, **addresses, "barrier": barrier})
        latest[on_loop] = Instruction(code, on_loop, reads, writes)
        program.append(latest[on_loop])
    return program
