"""The matrix engine's parts, wired together."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from lightloop.contract.boards import Core
from lightloop.contract.commands import Format
from lightloop.contract.formats import SUM_BITS, element_bytes
from lightloop_hdl.commands import GATHER, MULTIPLY
from lightloop_hdl.matrix.accumulators import Accumulators
from lightloop_hdl.matrix.array import LATENCY, MacArray
from lightloop_hdl.matrix.feeder import Feeder
from lightloop_hdl.matrix.gatherer import Gatherer
from lightloop_hdl.matrix.operands import READ_LATENCY, Operands
from lightloop_hdl.matrix.requantiser import Requantiser
from lightloop_hdl.matrix.tiler import Tiler, operand_region, result_region
from lightloop_hdl.memory.master import read_port, write_port
from lightloop_hdl.memory.reader import Reader
from lightloop_hdl.memory.writer import Writer
from lightloop_hdl.streams import delayed, fires, registered


class MatrixEngine(wiring.Component):
    """Runs one MULTIPLY or GATHER at a time; `ready` returns when its result is in memory.

    memory -> reader -> operands -> array -> accumulators -> requantiser -> writer -> memory
                    `------------> gatherer -------------'

    Loading, multiplying and storing overlap. `working` and `starved` say when the array works
    and when it waits for operands.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        super().__init__(
            {
                "commands": In(stream.Signature(MULTIPLY)),
                "gathers": In(stream.Signature(GATHER)),
                "operands": Out(read_port(core)),
                "side": Out(read_port(core)),
                "results": Out(write_port(core)),
                "working": Out(1),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, pitch = self._core, element_bytes(self._core.operand_bits)
        widest = element_bytes(SUM_BITS)
        m.submodules.tiler = tiler = Tiler(core)
        m.submodules.reader = reader = Reader(core, operand_region(core), pitch)
        m.submodules.side = side = Reader(core, result_region(core), widest)
        m.submodules.writer = writer = Writer(core, result_region(core), widest)
        m.submodules.operands = operands = Operands(core, reader.o.signature)
        m.submodules.feeder = feeder = Feeder(core)
        m.submodules.array = array = MacArray(core)
        m.submodules.accumulators = accumulators = Accumulators(core)
        m.submodules.gatherer = gatherer = Gatherer(core, reader.o.signature)
        m.submodules.requantiser = requantiser = Requantiser(
            core, side.o.signature, writer.i.signature.flip()
        )

        for source, sink in (
            (tiler.steps, operands.steps),
            (operands.loaded, feeder.steps),
            (feeder.blocks, accumulators.blocks),
            (side.o, requantiser.side),
            (requantiser.o, writer.i),
            (reader.memory, flipped(self.operands)),
            (side.memory, flipped(self.side)),
            (writer.memory, flipped(self.results)),
        ):
            connect(m, source, sink)

        gathering = Signal()
        for chosen, walker, loaded, summed in (
            (~gathering, tiler, operands.i, accumulators.o),
            (gathering, gatherer, gatherer.i, gatherer.o),
        ):
            for source, sink in (
                (walker.operands, reader.region),
                (walker.sides, side.region),
                (walker.results, writer.region),
                (reader.o, loaded),
                (summed, requantiser.i),
            ):
                with m.If(chosen | (source is reader.o)):  # its data needs no multiplexer
                    m.d.comb += sink.p.eq(source.p)
                with m.If(chosen):
                    m.d.comb += [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]

        command = Signal(MULTIPLY, reset_less=True)
        warning = READ_LATENCY + LATENCY - Accumulators.LEAD
        m.d.comb += [
            [block.command.eq(command) for block in (tiler, operands, requantiser)],
            reader.pitch.eq(pitch),
            side.pitch.eq(tiler.side_pitch),
            writer.pitch.eq(tiler.result_pitch),
            operands.select.eq(feeder.select),
            array.a.eq(operands.a),
            array.b.eq(operands.b),
            array.enable.eq(delayed(m, feeder.enable, READ_LATENCY)),
            array.close.eq(delayed(m, feeder.close, READ_LATENCY)),
            accumulators.close.eq(delayed(m, feeder.close, warning)),
            accumulators.tile.eq(registered(m, feeder.tile, warning)),
            accumulators.i.eq(array.o),
            self.working.eq(array.enable),
            self.starved.eq(operands.steps.valid & ~operands.loaded.valid),
        ]

        m.d.comb += [
            self.gathers.ready.eq(self.commands.ready),
            gatherer.commands.valid.eq(fires(self.gathers)),
            gatherer.commands.p.eq(self.gathers.p),
        ]
        with m.If(fires(self.commands)):
            m.d.sync += [command.eq(self.commands.p), gathering.eq(0)]
        with m.If(fires(self.gathers)):
            # The requantiser and the pitches then follow a product whose results are operands.
            m.d.sync += [command.format.eq(Format.OPERAND), command.accumulate.eq(0)]
            m.d.sync += [command.shift.eq(self.gathers.p.shift), command.wrap.eq(0)]
            m.d.sync += [command.gated.eq(self.gathers.p.gated), gathering.eq(1)]
        m.d.sync += tiler.start.eq(fires(self.commands))
        starting = fires(self.commands) | tiler.start | fires(self.gathers)
        m.d.sync += self.commands.ready.eq(tiler.idle & gatherer.idle & writer.idle & ~starting)
        return m
