"""Real Digital RFSoC 4x2: the core behind the streams of the RF Data Converter, on DAC_B and ADC_D.

The converter and the processing system are vendor IP, so rfsoc4x2.tcl puts a block design around
this top.
"""

from importlib.resources import files
from string import Template

from amaranth import Cat, ClockDomain, Const, Module, Signal
from amaranth.back import verilog
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from lightloop.contract.boards import Core
from lightloop.contract.rfsoc import CONTROL_BASE, REFERENCE_MHZ
from lightloop_hdl.boards.target import TIMING_CHECK, TOP, Resources, Target, crossing
from lightloop_hdl.core import LightloopCore

_SAMPLE_BITS = 16
_FABRIC_CLOCK, _CONVERTER_CLOCK = "clk_pl_0", "RFDAC0_CLK"  # as the IP's own constraints name them
#: What Vivado cannot infer from the ports' names.
_ASSOCIATIONS = {
    "aclk": "ASSOCIATED_BUSIF s_axi:m_axi, ASSOCIATED_RESET aresetn",
    "converter_aclk": "ASSOCIATED_BUSIF m_axis:s_axis",
}


class _Tcl(Template):
    delimiter = "@"


class Platform(Target):
    device, package, speed = "xczu48dr", "ffvg1517", "2-e"
    capacity = Resources(luts=425_280, ffs=850_560, dsps=4_272, brams=1_080)
    resources = ()  # the converters' pins are dedicated

    def vivado_files(self) -> dict[str, str]:
        board, core = self.board, self.board.core
        streams = Streams(core)
        ports = {
            "_".join(path): (signal, member.flow)
            for path, member, signal in streams.signature.flatten(streams)
        }
        named = {name: (signal, None) for name, (signal, _) in ports.items()}
        script = _Tcl((files(__package__) / "rfsoc4x2.tcl").read_text()).substitute(
            part=self.part,
            fabric_mhz=f"{board.fabric_hz / 1e6:g}",
            bus_bits=core.bus_bits,
            reference_mhz=f"{REFERENCE_MHZ:.3f}",
            converter_mhz=f"{board.converter_hz / 1e6:.3f}",
            dac_lanes=core.dac_lanes,
            adc_lanes=core.adc_lanes,
            dac_rate=f"{core.dac_lanes * board.converter_hz / 1e9:g}",
            adc_rate=f"{core.adc_lanes * board.converter_hz / 1e9:g}",
            register_base=f"{board.register_base:#x}",
            control_base=f"{CONTROL_BASE:#x}",
            timing_check=TIMING_CHECK % _FABRIC_CLOCK,
        )
        return {
            "streams.v": verilog.convert(streams, "streams", self, ports=named, emit_src=False),
            f"{TOP}.v": _wrapper(ports),
            f"{TOP}.xdc": crossing(_FABRIC_CLOCK, _CONVERTER_CLOCK, board),
            f"{TOP}.tcl": script,
        }


class Streams(wiring.Component):
    """Samples are left-aligned in 16 bits, the earliest lowest. Neither converter can wait."""

    def __init__(self, core: Core) -> None:
        self._core = LightloopCore(core)
        buses = {name: self._core.signature.members[name] for name in ("s_axi", "m_axi")}
        super().__init__(
            {
                **dict.fromkeys(("aclk", "aresetn", "converter_aclk"), In(1)),
                **buses,
                "m_axis": Out(_stream(core.dac_lanes)),
                "s_axis": In(_stream(core.adc_lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain()
        m.domains.converter = converter = ClockDomain(reset_less=True)
        m.d.comb += [sync.clk.eq(self.aclk), converter.clk.eq(self.converter_aclk)]
        m.d.comb += sync.rst.eq(~self.aresetn)
        m.submodules.core = core = self._core
        connect(m, flipped(self.s_axi), core.s_axi)
        connect(m, core.m_axi, flipped(self.m_axi))

        # The tiles lie at the chip's edge, so each way gets a register for the distance.
        padded = (Cat(Const(0, _SAMPLE_BITS - len(code)), code) for code in core.converters.dac)
        m.d.converter += self.m_axis.tdata.eq(Cat(padded))
        for lane, code in enumerate(core.converters.adc):
            m.d.converter += code.eq(
                self.s_axis.tdata.word_select(lane, _SAMPLE_BITS)[-len(code) :]
            )
        m.d.comb += [self.m_axis.tvalid.eq(1), self.s_axis.tready.eq(1)]
        return m


def _stream(lanes: int) -> wiring.Signature:
    return wiring.Signature({"tdata": Out(lanes * _SAMPLE_BITS), "tvalid": Out(1), "tready": In(1)})


def _wrapper(ports: dict[str, tuple[Signal, wiring.Flow]]) -> str:
    """The same ports, declared in the form from which a block design infers interfaces."""
    declarations = []
    for name, (signal, flow) in ports.items():
        text = f"{'input' if flow == In else 'output'} wire "
        text += f"[{len(signal) - 1}:0] {name}" if len(signal) > 1 else name
        if name in _ASSOCIATIONS:
            text = (
                f'(* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 {name} CLK" *)\n  '
                f'(* X_INTERFACE_PARAMETER = "{_ASSOCIATIONS[name]}" *)\n  {text}'
            )
        declarations.append(text)
    header, body = ",\n  ".join(declarations), ",\n    ".join(f".{n}({n})" for n in ports)
    return f"module {TOP} (\n  {header}\n);\n  streams streams (\n    {body}\n  );\nendmodule\n"
