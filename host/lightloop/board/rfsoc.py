"""Starts the clocks and the RF converters of an RFSoC 4x2.

The bitstream holds the converters' settings, so restarting a tile is all that is left to do. That
takes three registers, where `xrfdc` would want hundreds of Vivado's parameters in the .hwh.
"""

import time
from typing import Any

from lightloop.contract.rfsoc import REFERENCE_MHZ
from lightloop.errors import DeviceError

_DISTRIBUTED_MHZ = 245.76  # from the LMK04828 to the LMX2594s

#: The DAC comes first, since its clock carries both streams.
_TILES = {"DAC": 0x0_4000, "ADC": 0x1_4000}
_RESTART, _RESTART_STATES, _STATE = 0x04, 0x08, 0x0C
_RUNNING = 15  # the last state of a tile's power-on sequence
_PATIENCE = 5.0  # seconds


def start_clocks() -> None:
    """Program the clock chips, which forget at power-off. Call this before loading."""
    try:
        import xrfclk
    except ImportError as error:
        raise DeviceError("xrfclk is missing; use the RFSoC 4x2's own PYNQ image") from error
    xrfclk.set_ref_clks(lmk_freq=_DISTRIBUTED_MHZ, lmx_freq=REFERENCE_MHZ)


def start_converters(control: Any) -> None:
    """Take each tile through its whole power-on sequence. `control` is a `pynq.MMIO`."""
    for name, tile in _TILES.items():
        control.write(tile + _RESTART_STATES, _RUNNING)  # from state 0, in the byte above
        control.write(tile + _RESTART, 1)
        deadline = time.monotonic() + _PATIENCE
        while control.read(tile + _RESTART) & 1 or control.read(tile + _STATE) & 0xF != _RUNNING:
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"the {name} tile stopped in state {control.read(tile + _STATE) & 0xF} of "
                    f"{_RUNNING} as it started; check that the board's clock LEDs show a lock"
                )
            time.sleep(1e-3)
