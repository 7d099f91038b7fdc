"""The hardware description that PYNQ reads beside a bitstream."""

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from lightloop.contract.boards import Board
from lightloop.contract.registers import ADDRESS_BITS, OFFSETS, REGISTERS, Access
from lightloop.errors import DeviceError

INSTANCE = "lightloop"
_CONTROL_HZ = 100e6  # an UltraScale+ has a second clock, for the RF converters' registers
_AXI = "xilinx.com:interface:aximm:1.0"
_ACCESS = {Access.WRITE: "read-write", Access.PULSE: "write-only"}


def hwh(board: Board) -> str:
    """Generate a board's .hwh: the processor with its fabric clock, and the core's registers."""
    root = Element("EDKSYSTEM")
    SubElement(root, "SYSTEMINFO", NAME=board.name)
    SubElement(root, "EXTERNALPORTS")
    modules = SubElement(root, "MODULES")

    kind = "zynq_ultra_ps_e" if board.ultrascale else "processing_system7"
    master = "M_AXI_HPM0_FPD" if board.ultrascale else "M_AXI_GP0"
    processor = _module(modules, "ps", f"xilinx.com:ip:{kind}:1.0", master, "MASTER")
    processor.set("IS_PL", "FALSE")
    parameters = SubElement(processor, "PARAMETERS")
    for name, value in _processor_settings(board).items():
        SubElement(parameters, "PARAMETER", NAME=name, VALUE=str(value))
    SubElement(
        SubElement(processor, "MEMORYMAP"),
        "MEMRANGE",
        INSTANCE=INSTANCE,
        BASEVALUE=hex(board.register_base),
        HIGHVALUE=hex(board.register_base + 2**ADDRESS_BITS - 1),
        MEMTYPE="REGISTER",
        MASTERBUSINTERFACE=master,
        SLAVEBUSINTERFACE="s_axi",
    )

    core = _module(modules, INSTANCE, "lightloop:lightloop:core:1.0", "s_axi", "SLAVE")
    blocks = SubElement(core, "ADDRESSBLOCKS")
    block = SubElement(blocks, "ADDRESSBLOCK", INTERFACE="s_axi", USAGE="register")
    registers = SubElement(block, "REGISTERS")
    for name, access, meaning in REGISTERS:
        shared = {"DESCRIPTION": meaning, "ACCESS": _ACCESS.get(access, "read-only")}
        register = SubElement(registers, "REGISTER", NAME=name)
        _properties(register, ADDRESS_OFFSET=hex(OFFSETS[name]), SIZE="32", **shared)
        field = SubElement(SubElement(register, "FIELDS"), "FIELD", NAME="value")
        _properties(field, BIT_OFFSET="0", BIT_WIDTH="32", **shared)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def board_name(description: Path) -> str | None:
    """Read the board's name from a .hwh. Vivado's own files have the design's name there."""
    try:
        system = ElementTree.parse(description).find("SYSTEMINFO")
    except ElementTree.ParseError as error:
        raise DeviceError(f"{description} is damaged ({error}); copy it again") from error
    return None if system is None else system.get("NAME")


def _processor_settings(board: Board) -> dict[str, object]:
    """Return the processor's clock and port parameters.

    PYNQ 3 writes the divisors; PYNQ 4 aims at the frequency, under its UltraScale+ name.
    """
    pll_hz = 1.5e9 if board.ultrascale else 1e9
    settings: dict[str, object] = {}
    for n in range(4):
        # Rounded up, so that the fabric is never faster than it was timed for.
        divisor = math.ceil(pll_hz / (_CONTROL_HZ if n else board.fabric_hz))
        control, fclk = f"PSU__CRL_APB__PL{n}_REF_CTRL__", f"PCW_FCLK{n}_PERIPHERAL_"
        enable = f"PSU__FPGA_PL{n}_ENABLE" if board.ultrascale else f"PCW_FPGA_FCLK{n}_ENABLE"
        prefix = control if board.ultrascale else fclk
        source, pll = ("SRCSEL", "IOPLL") if board.ultrascale else ("CLKSRC", "IO PLL")
        settings |= {
            enable: int(n <= board.ultrascale),
            prefix + "DIVISOR0": divisor,
            prefix + "DIVISOR1": 1,
            control + "ACT_FREQMHZ": pll_hz / divisor / 1e6,
            prefix + source: pll,
        }
    if board.ultrascale:
        settings |= {"C_MAXIGP0_DATA_WIDTH": 32, "C_SAXIGP2_DATA_WIDTH": board.core.bus_bits}
    return settings


def _module(parent: Element, instance: str, vlnv: str, bus: str, role: str) -> Element:
    kind = vlnv.split(":")[2]
    module = SubElement(
        parent, "MODULE", INSTANCE=instance, FULLNAME=f"/{instance}", VLNV=vlnv, MODTYPE=kind
    )
    SubElement(SubElement(module, "BUSINTERFACES"), "BUSINTERFACE", NAME=bus, TYPE=role, VLNV=_AXI)
    return module


def _properties(parent: Element, **values: str) -> None:
    for name, value in values.items():
        SubElement(parent, "PROPERTY", NAME=name, VALUE=value)
