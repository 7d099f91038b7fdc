"""The settings of `FloatNetwork`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightloop.base.fields import AUTOMATIC, Choices, setting
from lightloop.errors import InputError
from lightloop.float_networks.rules import FLOAT_RULES
from lightloop.settings import Schedule, Size
from lightloop.training.surrogate import Surrogate

#: The paper's sizes, where it gives them.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "dense": {"nodes": 800, "layers": 4, "activation": "cos"},
    "elm": {"nodes": 800, "layers": 2, "activation": "cos"},
    "reservoir": {"nodes": 202, "layers": 2, "activation": "cos", "gain": 0.9},
    "mesh": {"nodes": 64, "layers": 2, "activation": "tanh"},
}
_SUITED = "to suit the network"


@dataclass(frozen=True, kw_only=True)
class FloatSettings(Surrogate, Schedule):
    """Float32 networks on the host"""

    network: str = setting("dense", "a float32 network in place of the delay reservoir", *_DEFAULTS)
    nodes: int = Size.like("nodes", AUTOMATIC, usually=_SUITED)
    layers: int = Size.like("layers", AUTOMATIC, usually=_SUITED)
    rule: str = setting("adfa", "how the hidden layers learn", FLOAT_RULES)
    activation: str = setting(
        AUTOMATIC, "the nonlinearity f", "cos", "tanh", "random", usually=_SUITED
    )
    activation_seed: int = setting(1, "draws the Fourier series of a random f", 0, 2**32 - 1)
    gain: float = setting(0.0, "a reservoir's spectral radius", 0.0, 2.0, usually="0.9")
    noise: float = setting(0.0, "the deviation of the noise on f and on g", 0.0, 100.0)
    g_shape: str = Surrogate.like("g_shape", AUTOMATIC, usually="sine for cos, cosine for tanh")
    rate: float = Schedule.like("rate", AUTOMATIC, usually=_SUITED)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Choices:
        given = super().checked(given)
        s = cls.resolve(given)
        if not FLOAT_RULES[s.rule].takes_g and (s.g_shape != "derivative" or s.g_phase):
            raise InputError(f"rule {s.rule} takes no g; leave g out, or use adfa or backprop-g")
        if s.activation_seed != cls.activation_seed and s.activation != "random":
            raise InputError("activation_seed draws a random activation; set that, or leave it out")
        if s.gain and s.network != "reservoir":
            raise InputError(f"the {s.network} network has no recurrence; leave gain out")
        if s.network == "elm" and s.layers == 1:
            raise InputError("an elm freezes every second layer; give it at least 2 layers")
        return given

    @classmethod
    def resolve(cls, choices: Choices, table: bool = False) -> "FloatSettings":
        """Make the choices that are left. The paper pairs cos with g = sin, and tanh with cos."""
        choices = _DEFAULTS[network := choices.get("network", cls.network)] | choices
        takes_g = FLOAT_RULES[choices.get("rule", cls.rule)].takes_g
        shapes = {"cos": "sine", "tanh": "cosine"} if takes_g else {}
        shape = shapes.get(choices["activation"], "derivative")
        # Adam moves every weight alike, so a node with more inputs needs a lower rate.
        rate = min((0.2 if network == "reservoir" else 0.6) / choices["nodes"], 1e-2)
        if table and network == "dense":
            rate /= 3  # at the rate for images, it learns a table's noise by heart
        return cls.of({"g_shape": shape, "rate": rate} | choices)
