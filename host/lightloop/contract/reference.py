"""The contract as a page of the manual: python -m lightloop.contract.reference"""

from itertools import accumulate

from lightloop.base.reports import table
from lightloop.contract.commands import COMMAND_BYTES, GATHER, LOOP, MULTIPLY, Field, Opcode
from lightloop.contract.registers import FAULT_CAUSES, OFFSETS, REGISTERS


def page() -> str:
    registers = [(f"0x{OFFSETS[n]:03X}", f"`{n}`", kind.value, text) for n, kind, text in REGISTERS]
    faults = [(fault.value, cause) for fault, cause in FAULT_CAUSES.items()]
    opcodes = ", ".join(f"{opcode.name} is {opcode.value}" for opcode in Opcode)
    sections = (
        "# Registers and commands",
        "Made from the contract by `python -m lightloop.contract.reference > docs/registers.md`.",
        "## Registers",
        "Each is a 32-bit word. Other addresses read as zero and ignore writes.",
        table(("Offset", "Name", "Access", "Meaning"), registers),
        "## Faults",
        table(("Bit's value", "Cause"), faults),
        "## Commands",
        f"A command is {COMMAND_BYTES} bytes, little-endian. Addresses and strides count bytes "
        f"from the start of the buffer window.\nThe opcode {opcodes}.",
        "### MULTIPLY",
        _fields(MULTIPLY),
        "### GATHER",
        "The axes nest in the order of their moves. A `piece` is up to `block` operands of a row.",
        _fields(GATHER),
        "### The loop's commands",
        _fields(LOOP),
    )
    return "\n\n".join(sections)


def _fields(fields: tuple[Field, ...]) -> str:
    firsts = accumulate((field.bits for field in fields), initial=0)
    rows = [
        (first, f"{f.bits}{', signed' * f.signed}", f"`{f.name}`", f.meaning)
        for first, f in zip(firsts, fields, strict=False)
    ]
    return table(("First bit", "Bits", "Name", "Meaning"), rows)


if __name__ == "__main__":
    print(page())
