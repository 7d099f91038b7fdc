"""The learning rules. Training, `verify`, series and the PyTorch module all use this table."""

from lightloop.errors import InputError
from lightloop.reservoir.rules.adfa import DirectFeedback
from lightloop.reservoir.rules.backprop import Backpropagation
from lightloop.reservoir.rules.ff_masks import ForwardMasks
from lightloop.reservoir.rules.local import Local
from lightloop.reservoir.rules.rule import Rule

#: A rule that has two names is saved under the first.
RULES: dict[str, Rule] = {
    "learned": DirectFeedback(learned=True),
    **dict.fromkeys(("random", "adfa"), DirectFeedback(learned=False)),
    "local": Local(),
    "backprop": Backpropagation(),
    "readout": Rule(),
    "ff-masks": ForwardMasks(),
}


def require_error_driven(rule: str, user: str) -> None:
    """Refuse a rule that needs each sample's label, for a `user` that has only errors to give."""
    if RULES[rule].needs_labels:
        raise InputError(
            f"rule {rule} needs labels for whole samples, which {user} never sees; "
            "choose another rule, or use DeepReservoir"
        )
