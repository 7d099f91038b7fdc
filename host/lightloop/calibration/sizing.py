"""Fits the network's loop to the fibre that was measured."""

import logging
import math
from dataclasses import replace

from lightloop.calibration.record import Record
from lightloop.contract.boards import MAX_DELAY, Board
from lightloop.device.lowering import LONGEST_HOLD, smallest_hold
from lightloop.device.operations import Loop
from lightloop.errors import InputError
from lightloop.reservoir.assembly import assumed
from lightloop.settings import L

_GAIN_TOLERANCE = 0.05

_warn = logging.getLogger("lightloop").warning


def suit_record(settings: L, board: Board, record: Record, free_nodes: bool) -> L:
    """Choose hold, delay and gain; and with `free_nodes`, a node count near that of `settings`."""
    bench, wanted, bits = record.calibration, assumed(settings, board), board.core.operand_bits
    assert wanted.delay and wanted.gain is not None
    loop = Loop("digital" if wanted.loop == "digital" else "optical", wanted.delay, 0, bits, bits)
    # The core picks a node's middle sample, by which time the detector should have settled.
    least = min(max(smallest_hold(loop, board, bench.latency), 2 * record.rise), LONGEST_HOLD)
    if bench.drive_limit < 2 * bench.v_pi * 0.98:
        _warn(
            f"the drive reaches only {math.pi * bench.drive_limit / (2 * bench.v_pi):.1f} rad each "
            "way, not pi, and clips beyond; raise the gain of the modulator's driver"
        )
    if loop.mode == "digital":
        if bench.feedback_gain > _GAIN_TOLERANCE:
            _warn(
                f"the digital loop assumes no feedback in the fibre, and the bench has a gain of "
                f"{bench.feedback_gain:.2f}; open the fibre loop, or set loop to optical"
            )
        return settings.with_defaults(hold=least)
    if abs(wanted.gain - bench.feedback_gain) > _GAIN_TOLERANCE:
        _warn(
            f"these settings assume a feedback gain of {wanted.gain:.2f}, and the bench has "
            f"{bench.feedback_gain:.2f}, which is what will be used; adjust the loop's attenuator, "
            "or open the loop and set loop to digital"
        )
    settings = replace(settings, gain=bench.feedback_gain)
    if not bench.feedback_gain:
        return settings.with_defaults(hold=least, delay=wanted.delay)
    best = _best_hold(bench.delay, wanted.delay, least)
    hold = settings.hold or best
    if round(bench.delay / hold) != settings.delay == round(bench.delay / best):
        _warn(f"hold {best} is used, since it gives this bench the delay of {settings.delay} nodes")
        hold = best
    delay = max(round(bench.delay / hold), 1)
    if delay > MAX_DELAY:
        raise InputError(
            f"the loop's {bench.delay} samples are {delay} nodes, and the most is {MAX_DELAY}; "
            f"set hold to {math.ceil(bench.delay / MAX_DELAY)} or more"
        )
    if settings.delay not in (None, delay):
        _warn(
            f"these settings assume a delay of {settings.delay} nodes, and the bench has {delay} "
            f"at hold {hold}, which is what will be used; hold {best} comes closest"
        )
    # One node short of whole round trips, so that no node feeds itself.
    trips = max(round((settings.nodes + 1) / delay), 1)
    nodes = max(trips * delay - 1, 1) if free_nodes else settings.nodes
    return replace(settings, nodes=nodes, hold=hold, delay=delay)


def _best_hold(samples: int, nodes: int, least: int) -> int:
    """The hold that cuts a round trip into about `nodes`, and most nearly into whole ones."""

    def misfit(hold: int) -> float:
        count = samples / hold
        return abs(math.log(count / nodes)) + abs(count - round(count)) / 2

    return min(range(least, LONGEST_HOLD + 1), key=misfit)
