"""What gateware, driver and model agree on: numbers, commands, registers and boards."""

import zlib

from lightloop.contract import commands, formats, registers


def contract_hash() -> int:
    """A 32-bit digest of every layout and constant, which a bitstream carries in a register."""
    facts = (
        [(name, value) for name, value in vars(formats).items() if name.isupper()],
        [(opcode.name, opcode.value) for opcode in commands.Opcode],
        [(f.name, f.bits, f.signed) for f in commands.MULTIPLY + commands.GATHER + commands.LOOP],
        [(r.name, r.access.name) for r in registers.REGISTERS],
        [(fault.name, fault.value) for fault in registers.Fault],
    )
    return zlib.crc32(repr(facts).encode())
