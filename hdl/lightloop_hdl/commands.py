"""The contract's commands, as Amaranth layouts."""

from amaranth import Shape
from amaranth.lib import data

from lightloop.contract import commands


def _layout(fields: tuple[commands.Field, ...]) -> data.StructLayout:
    return data.StructLayout({field.name: Shape(field.bits, field.signed) for field in fields})


MULTIPLY = _layout(commands.MULTIPLY)
GATHER = _layout(commands.GATHER)
LOOP = _layout(commands.LOOP)
