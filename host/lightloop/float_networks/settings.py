"""The settings of `FloatNetwork`."""

from dataclasses import dataclass
from typing import Any

from lightloop.base.fields import ruled
from lightloop.errors import InputError
from lightloop.float_networks.rules import RULES, WITH_G
from lightloop.settings import Schedule, Settings
from lightloop.training.surrogate import Surrogate

#: The paper's sizes, where it gives them.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "dense": {"nodes": 800, "layers": 4, "activation": "cos"},
    "elm": {"nodes": 800, "layers": 2, "activation": "cos"},
    "reservoir": {"nodes": 202, "layers": 2, "activation": "cos", "gain": 0.9},
    "mesh": {"nodes": 64, "layers": 2, "activation": "tanh"},
}


@dataclass(frozen=True)
class FloatSettings(Surrogate, Schedule):
    network: str = ruled("dense", "a float32 network in place of the delay reservoir", *_DEFAULTS)
    nodes: int | None = Settings.like("nodes", None)
    layers: int | None = Settings.like("layers", None)
    rule: str = ruled("adfa", "how the hidden layers learn", *RULES)
    activation: str | None = ruled(None, "the nonlinearity f", "cos", "tanh", "random")
    activation_seed: int = ruled(1, "draws the Fourier series of a random f", 0, 2**32 - 1)
    gain: float | None = ruled(None, "the recurrent matrix's spectral radius", 0.0, 2.0)
    noise: float = ruled(0.0, "the deviation of the noise on f and on g", 0.0, 100.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule not in WITH_G and (self.g_shape not in (None, "derivative") or self.g_phase):
            raise InputError(
                f"rule {self.rule} takes no g; leave g out, or use {' or '.join(WITH_G)}"
            )
        if self.activation_seed != FloatSettings.activation_seed and self.activation != "random":
            raise InputError("activation_seed draws a random activation; set that, or leave it out")
        if self.gain is not None and self.network != "reservoir":
            raise InputError(f"the {self.network} network has no recurrence; leave gain out")
        if self.network == "elm" and self.layers == 1:
            raise InputError("an elm freezes every second layer; give it at least 2 layers")

    def chosen(self) -> "FloatSettings":
        """With nothing left open. The paper pairs cos with a sine, and tanh with a cosine."""
        settings = self.with_defaults(**_DEFAULTS[self.network])
        shapes = {"cos": "sine", "tanh": "cosine"} if self.rule in WITH_G else {}
        # Adam moves every weight alike, so a node with more inputs needs a lower rate.
        rate = (0.2 if self.network == "reservoir" else 0.6) / (settings.nodes or 1)
        return settings.with_defaults(
            g_shape=shapes.get(settings.activation or "", "derivative"), rate=min(rate, 1e-2)
        )
