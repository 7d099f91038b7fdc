"""Walks the rows of a GATHER, and sums them."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from lightloop.contract.boards import Core
from lightloop.contract.commands import GATHER_AXES, KEPT_AXES, SUMMED_AXES, TERM_BITS
from lightloop.contract.formats import element_bytes
from lightloop_hdl.arithmetic import elements
from lightloop_hdl.commands import GATHER
from lightloop_hdl.matrix.accumulators import sums
from lightloop_hdl.matrix.tiler import operand_region, result_region
from lightloop_hdl.streams import Queue, assign, fires

_IN_FLIGHT = 32  # pieces, which hide the memory's latency however short they are


class Gatherer(wiring.Component):
    """Takes the place of the tiler and the array, between the engine's reader and requantiser.

    It asks for each piece of each source row in turn. Those arrive on `i`, and their sums leave on
    `o`. The command holds the move for each axis, so one adder walks an array of any strides.
    """

    def __init__(self, core: Core, transfers: stream.Signature) -> None:
        self._core = core
        super().__init__(
            {
                "commands": In(stream.Signature(GATHER)),
                "command": Out(GATHER),
                "idle": Out(1),
                "operands": Out(stream.Signature(operand_region(core))),
                "sides": Out(stream.Signature(result_region(core))),
                "results": Out(stream.Signature(result_region(core))),
                "i": In(transfers),
                "o": Out(sums(core)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tag = data.StructLayout({"first": 1, "last": 1, "top": range(self._core.word_bytes)})
        m.submodules.tags = tags = Queue(tag, _IN_FLIGHT)
        self._walk(m, tags.i)
        self._add(m, tags.o)
        return m

    def _walk(self, m: Module, tags: stream.Interface) -> None:
        core, c = self._core, self.command
        pitch, piece_bits = element_bytes(core.operand_bits), exact_log2(core.block)
        last_element = (c.width - 1)[: len(c.width)]
        tops = {axis: c[axis] - 1 for axis in (*KEPT_AXES, *SUMMED_AXES)}
        tops["piece"] = last_element[piece_bits:]
        left = {axis: Signal(len(c.width), reset_less=True) for axis in GATHER_AXES}
        spent = {axis: Signal() for axis in GATHER_AXES}
        source, offset, source_move, out_move = (Signal(32, reset_less=True) for _ in range(4))
        top, first = Signal(piece_bits), Signal()
        last = Cat(spent[axis] for axis in SUMMED_AXES).all()

        place = data.StructLayout({"offset": 32, "top": piece_bits})
        m.submodules.sides = sides = Queue(place, _IN_FLIGHT)
        m.submodules.results = results = Queue(place, _IN_FLIGHT)
        for queue, port, base in ((sides, self.sides, c.side), (results, self.results, c.out)):
            m.d.comb += [
                queue.i.p.offset.eq(offset),
                queue.i.p.top.eq(top),
                queue.o.ready.eq(port.ready),
                port.valid.eq(queue.o.valid),
                port.p.address.eq(base + queue.o.p.offset),
                port.p.rows.eq(1),
                port.p.length.eq((queue.o.p.top + 1) * pitch),
            ]
        m.d.comb += [
            self.operands.p.address.eq(source),
            self.operands.p.rows.eq(1),
            self.operands.p.length.eq((top + 1) * pitch),
            tags.p.first.eq(first),
            tags.p.last.eq(last),
            tags.p.top.eq(top),
        ]

        with m.FSM():
            with m.State("idle"):
                m.d.comb += [self.idle.eq(~results.o.valid), self.commands.ready.eq(1)]
                with m.If(self.commands.valid):
                    m.d.sync += c.eq(self.commands.p)
                    m.next = "begin"
            with m.State("begin"):
                m.d.sync += [source.eq(c.source), offset.eq(0), first.eq(1)]
                m.d.sync += [left[axis].eq(tops[axis]) for axis in GATHER_AXES]
                m.next = "compare"
            with m.State("compare"):
                m.d.sync += [spent[axis].eq(left[axis] == 0) for axis in GATHER_AXES]
                m.next = "size"
            with m.State("size"):
                m.d.sync += top.eq(Mux(spent["piece"], last_element, core.block - 1))
                out_moves = {axis: c[f"out_{axis}"] for axis in KEPT_AXES}
                out_moves["piece"] = core.block * pitch
                for axis in GATHER_AXES:  # the innermost that is not spent wins
                    with m.If(~spent[axis]):
                        m.d.sync += source_move.eq(c[f"source_{axis}"])
                        m.d.sync += out_move.eq(out_moves.get(axis, 0))
                m.next = "fetch"
            with m.State("fetch"):
                m.d.comb += self.operands.valid.eq(tags.ready & sides.i.ready & results.i.ready)
                with m.If(fires(self.operands)):
                    m.d.comb += [
                        tags.valid.eq(1),
                        sides.i.valid.eq(last & c.gated),
                        results.i.valid.eq(last),
                    ]
                    m.d.sync += [source.eq(source + source_move), offset.eq(offset + out_move)]
                    m.d.sync += first.eq(last)
                    for index, axis in enumerate(GATHER_AXES, 1):
                        with m.If(Cat(spent[inner] for inner in GATHER_AXES[index:]).all()):
                            m.d.sync += left[axis].eq(Mux(spent[axis], tops[axis], left[axis] - 1))
                    m.next = "compare"
                    with m.If(Cat(spent.values()).all()):
                        m.next = "idle"

    def _add(self, m: Module, tags: stream.Interface) -> None:
        core, i, o = self._core, self.i, self.o
        size, bits = core.word_bytes, core.operand_bits
        shape, words = data.ArrayLayout(signed(bits + TERM_BITS), size), max(core.block // size, 2)
        m.submodules.partial = partial = memory.Memory(shape=shape, depth=words, init=[])
        write, read = partial.write_port(), partial.read_port(domain="comb")
        word, values = Signal(range(words)), elements(i.p.data, element_bytes(bits), bits, size)
        totals = [
            Mux(tags.p.first, 0, old) + new for old, new in zip(read.data, values, strict=True)
        ]
        m.d.comb += [
            i.ready.eq(o.ready | ~o.valid),
            tags.ready.eq(fires(i) & i.p.ends_row),
            read.addr.eq(word),
            write.addr.eq(word),
            write.en.eq(fires(i)),
            *assign(write.data, totals),
        ]
        with m.If(i.ready):
            m.d.sync += o.valid.eq(i.valid & tags.p.last)
            m.d.sync += [
                *assign(o.p.lanes, write.data),
                o.p.top.eq(Mux(i.p.ends_row, tags.p.top, -1)),
            ]
        with m.If(fires(i)):
            m.d.sync += word.eq(Mux(i.p.ends_row, 0, word + 1))
