"""Fetches a list of commands and hands each to its engine."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from lightloop.contract.boards import Core
from lightloop.contract.commands import COMMAND_BYTES, KEPT_AXES, SUMMED_AXES, Format, Opcode
from lightloop_hdl.commands import GATHER, LOOP, MULTIPLY
from lightloop_hdl.memory.master import read_port
from lightloop_hdl.streams import fires, registered


class Sequencer(wiring.Component):
    """Commands are dispatched in order, and the next is fetched while they run.

    The matrix engine takes `gathers` too.

    An engine is ready only when it is idle. So a command can conflict with nothing but the one
    that the other engine holds, and its `barrier` bit waits for that. `stop` ends the list before
    the next command. `refused` pulses for a command that no engine could finish.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        super().__init__(
            {
                "start": In(1),
                "stop": In(1),
                "address": In(32),
                "length": In(16),
                "active": Out(1),
                "dispatched": Out(1),
                "refused": Out(1),
                "memory": Out(read_port(core)),
                "matrix": Out(stream.Signature(MULTIPLY)),
                "gathers": Out(stream.Signature(GATHER)),
                "loop": Out(stream.Signature(LOOP)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beats = COMMAND_BYTES // self._core.word_bytes
        request, response = self.memory.request, self.memory.response
        slot, left = Signal(range(2**32 // COMMAND_BYTES)), Signal.like(self.length)
        word = Signal(8 * COMMAND_BYTES, reset_less=True)
        with m.If(response.valid):
            m.d.sync += word.eq(Cat(word[self._core.bus_bits :], response.p.data))
        m.d.comb += [
            request.p.word.eq(slot * beats),
            request.p.beats.eq(beats - 1),
            self.matrix.p.eq(word),
            self.gathers.p.eq(word),
            self.loop.p.eq(word),
            self.dispatched.eq(fires(self.matrix) | fires(self.gathers) | fires(self.loop)),
        ]

        product, gather, loop = self.matrix.p, self.gathers.p, self.loop.p
        is_product = product.opcode == Opcode.MULTIPLY
        sized = product.m.any() & product.n.any() & product.k.any()
        paced = loop.opcode.matches(Opcode.EMULATED, Opcode.ESTIMATE) | loop.hold.any()
        fed = loop.opcode.matches(Opcode.OPTICAL, Opcode.ESTIMATE) | (
            loop.delay >= self._core.loop_lanes
        )
        is_loop = loop.opcode.matches(*sorted({*Opcode} - {Opcode.MULTIPLY, Opcode.GATHER}))
        filled = Cat(gather[name].any() for name in ("width", *KEPT_AXES, *SUMMED_AXES)).all()
        for_gather = registered(m, (gather.opcode == Opcode.GATHER) & filled)
        for_matrix = registered(m, is_product & sized & (product.format <= Format.SUM))
        for_loop = registered(m, is_loop & loop.groups.any() & loop.length.any() & paced & fed)

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [slot.eq(self.address[-len(slot) :]), left.eq(self.length)]
                with m.If(self.start):
                    m.next = "request"
            with m.State("request"):
                m.d.comb += request.valid.eq(left.any())
                with m.If(~left.any()):
                    m.next = "idle"
                with m.Elif(request.ready):
                    m.d.sync += [slot.eq(slot + 1), left.eq(left - 1)]
                    m.next = "receive"
            with m.State("receive"):
                with m.If(response.valid & response.p.last):
                    m.next = "decode"
            with m.State("decode"):
                m.next = "dispatch"
            with m.State("dispatch"):
                other_idle = Mux(for_loop, self.matrix.ready, self.loop.ready)
                go = ~self.stop & (other_idle | ~product.barrier)
                m.d.comb += [
                    self.matrix.valid.eq(go & for_matrix),
                    self.gathers.valid.eq(go & for_gather),
                    self.loop.valid.eq(go & for_loop),
                    self.refused.eq(~for_matrix & ~for_gather & ~for_loop),
                ]
                with m.If(self.stop | self.refused):
                    m.next = "idle"
                with m.Elif(self.dispatched):
                    m.next = "request"
        m.d.comb += self.active.eq(~fsm.ongoing("idle"))
        return m
