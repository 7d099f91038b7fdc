"""The core: everything between the two AXI ports and the converters, with no vendor parts."""

from amaranth import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from lightloop.contract.boards import Core
from lightloop.contract.registers import ADDRESS_BITS, Fault
from lightloop_hdl.axi import axi4, axi_lite
from lightloop_hdl.converters.link import Link, converter_port
from lightloop_hdl.loop.engine import LoopEngine
from lightloop_hdl.matrix.engine import MatrixEngine
from lightloop_hdl.memory.master import Master
from lightloop_hdl.registers import Registers
from lightloop_hdl.sequencer import Sequencer
from lightloop_hdl.streams import delayed

_FATAL = Fault.BUS | Fault.WINDOW | Fault.COMMAND


class LightloopCore(wiring.Component):
    """The buses run on `sync`, and `converters` on the `converter` clock, which needs no reset.

    Any fault rests the DAC and ends the list. After a converter's fault the matrix engine still
    finishes its command, so the driver can repeat the failed sequence and go on; other faults stop
    both engines at once. `key` names the sequence that `converters.trigger` starts.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        super().__init__(
            {
                "s_axi": In(axi_lite(ADDRESS_BITS)),
                "m_axi": Out(axi4(core.address_bits, core.bus_bits)),
                "converters": Out(converter_port(core)),
                "key": Out(32),
                "slow_level": Out(16),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, halt = self._core, Signal()
        m.submodules.registers = registers = Registers(core)
        m.submodules.master = master = Master(core, readers=5, writers=2)
        m.submodules.link = link = Link(core)
        m.submodules.sequencer = sequencer = ResetInserter(halt)(Sequencer(core))
        m.submodules.matrix = matrix = ResetInserter(halt)(MatrixEngine(core))
        m.submodules.loop = loop = ResetInserter(halt)(LoopEngine(core))

        # Light cannot wait, so the loop's drive and captures come first.
        readers = (loop.drive, sequencer.memory, matrix.operands, matrix.side, loop.states)
        for source, sink in (
            (flipped(self.s_axi), registers.bus),
            (master.bus, flipped(self.m_axi)),
            (link.converters, flipped(self.converters)),
            (sequencer.matrix, matrix.commands),
            (sequencer.gathers, matrix.gathers),
            (sequencer.loop, loop.commands),
            (loop.link, link.engine),
            *zip(readers, master.readers, strict=True),
            *zip((loop.results, matrix.results), master.writers, strict=True),
        ):
            connect(m, source, sink)

        faults, resetting = Signal(len(Fault)), Signal()
        causes = {
            Fault.UNDERRUN: link.underrun,
            Fault.OVERRUN: link.overrun,
            Fault.CLOCK: link.stopped,
            Fault.BUS: master.bus_error,
            Fault.WINDOW: master.outside,
            Fault.COMMAND: sequencer.refused,
        }
        m.d.sync += faults.eq(Mux(resetting, 0, faults | Cat(causes[fault] for fault in Fault)))
        # A reset lasts until the bus is quiet, and the last of its reports have died away.
        quiet = delayed(m, halt & master.idle, 4) & master.idle
        m.d.sync += resetting.eq(
            registers.reset | (resetting & ~(quiet & delayed(m, resetting, 8)))
        )
        m.d.sync += halt.eq(resetting | (faults & _FATAL).any())

        multiplying = ~matrix.commands.ready & ~halt
        looping = ~loop.commands.ready & ~faults.any()
        running = sequencer.active | multiplying | looping | ~master.idle
        waking = resetting | delayed(m, resetting, 3)  # the engines report ready that much later
        busy = running | waking
        start = registers.start & ~busy & ~faults.any()
        m.d.comb += [
            master.halt.eq(halt),
            master.base.eq(Cat(registers.window_low, registers.window_high)),
            master.size.eq(registers.window_size),
            link.halt.eq(resetting | faults.any()),
            link.rest.eq(registers.dac_rest),
            loop.levels.low.eq(registers.dac_low),
            loop.levels.rest.eq(registers.dac_rest),
            loop.levels.high.eq(registers.dac_high),
            sequencer.start.eq(start),
            sequencer.stop.eq(faults.any()),
            sequencer.address.eq(registers.list_address),
            sequencer.length.eq(registers.list_length),
            self.key.eq(loop.key),
            self.slow_level.eq(registers.slow_level),
            registers.clear.eq(start | waking),
            registers.busy.eq(busy | registers.start | registers.reset),
            registers.faults.eq(faults),
            registers.dispatched.eq(sequencer.dispatched),
            registers.cycles.eq(running),
            registers.array_cycles.eq(matrix.working),
            registers.fetch_cycles.eq(matrix.starved),
            registers.matrix_cycles.eq(multiplying),
            registers.loop_cycles.eq(looping),
            registers.clipped_cycles.eq(loop.clipped),
            registers.read_beats.eq(self.m_axi.rvalid),
            registers.write_beats.eq(self.m_axi.wvalid & self.m_axi.wready),
        ]
        return m
