"""The end of the settings' line: from choices to an open bench, a record and a network."""

from functools import partial

from lightloop.base.fields import Choices
from lightloop.calibration.session import Session, State
from lightloop.calibration.sizing import Needs, built_for
from lightloop.contract.boards import Board
from lightloop.errors import InputError
from lightloop.reservoir.g import require_modulator, turn_and_table
from lightloop.reservoir.network import Network
from lightloop.reservoir.rules import RULES
from lightloop.reservoir.settings import Feed, Settings
from lightloop.reservoir.stacking import layer_settings, require_stackable
from lightloop.reservoir.trainer import matrices_of
from lightloop.training.optimiser import require_few_weights
from lightloop.training.surrogate import Function

_SHARED = "nodes layers phase group rule g seed readout first_rate deep_rate window grid optimiser"


def resolve(
    choices: Choices, session: Session, saved: State | None = None, free_nodes: bool = False
) -> Settings:
    """Open the session, and make every choice that is left. `saved` is as in `Session.open`."""
    require_stackable(choices, session)
    shape = Feed.of(choices)
    needs = Needs(shape.nodes, moves_bias=shape.moves_bias, free_nodes=free_nodes)
    if shape.feed != "rows":  # a row means little without those before it; a patch does
        needs = needs._replace(gain=0.3, phase=RULES[shape.rule].patch_phase)
    with session.closed_on_failure():
        choices = session.open(choices, needs, saved)
        rate = min(1e-3 * 202 / choices.get("nodes", shape.nodes), 3e-3)
        settings = Settings.of({"rate": rate} | choices)
        require_modulator(settings, session.device)
        if layers := layer_settings(settings):
            session.stack([built_for(each) for each in layers])
    return settings


def build_network(
    settings: Settings,
    board: Board,
    steps: int,
    inputs: int,
    classes: int,
    input_range: float,
    own_g: Function | None = None,
    columns: int = 1,
) -> Network:
    g_turn, g_table = turn_and_table(settings, own_g)
    dimensions, bits = 2 if settings.feed == "patches" else 1, board.core.operand_bits
    network = Network(
        steps,
        inputs,
        classes,
        loop=settings.loop_at(bits),
        input_range=input_range,
        merge=(1 + settings.merge) ** dimensions,
        pool=settings.pool**dimensions,
        g_turn=g_turn,
        g_table=g_table,
        stack=tuple((each.loop_at(bits), each.phase) for each in layer_settings(settings)),
        label_inputs=classes * RULES[settings.rule].labels_steps,
        columns=columns,
        layer_nodes=tuple(map(int, settings.layer_nodes)),
        shrinks=settings.shrinks,
        spread=settings.drive_spread,
        **{name: getattr(settings, name) for name in _SHARED.split()},
    )
    if steps % max(network.merge ** (network.layers - 1), network.pool):
        raise InputError(f"{steps} steps cannot be merged and pooled evenly; use a power of two")
    require_few_weights(each.shape for each in matrices_of(network))
    return network


def require_used(given: Choices, settings: Settings) -> None:
    """Refuse settings that this rule and this depth would ignore."""
    rule, refuse = RULES[settings.rule], partial(Settings.refuse_unused, given)
    if not rule.uses_g:
        refuse(("g", "g_shape", "g_phase"), f"rule {settings.rule} takes no g")
    if not (rule.feeds_back or rule.needs_labels):
        refuse(
            ("angles", "first_rate", "deep_rate", "optimiser"),
            f"rule {settings.rule} trains no mask",
        )
    if settings.layers == 1:
        upper = "merge", "window", "shrink", "deep_rate", "walk_off", "crosstalk_db"
        refuse(upper, "there is one layer")


def require_feedback(given: Choices, network: Network) -> None:
    """Refuse a gain for groups that end before their first state comes round, as a table's do."""
    is_short = (
        network.group * max(map(network.states_in, range(network.layers))) <= network.loop.delay
    )
    if is_short and not network.stack and given.get("gain", 0) not in (0, Needs().gain):
        raise InputError(
            "gain would have no effect, since a sample is over within one round trip; "
            "leave it out, or shorten the delay"
        )
