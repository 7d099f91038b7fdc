"""What a module's weights depend on, so that they are not used on other physics unnoticed."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.reservoir.network import Network
from lightloop.reservoir.settings import Settings, Stacking
from lightloop.reservoir.trainer import matrices_of
from lightloop.torch.trainer import LayerTrainer

_EXACT = "nodes", "layers", "readout", "merge", "pool", "group", "delay", "wrap", *Stacking.specs()
_MEASURED = {"gain": 0.05, "phase": 0.1}  # and how far a new measurement may differ
_PROBE = 16, 4, 4  # samples, steps and inputs
_OUTPUTS = 8
_TOLERANCE = 0.15  # of the response's size, beyond its noise


class Physics(NamedTuple):
    """The settings of the forward pass, and one layer's response to a fixed probe."""

    settings: dict[str, Any]
    response: list[float]
    noise: float  # the variance of each value of `response`

    @classmethod
    def of(cls, settings: Settings, network: Network, device: Device) -> "Physics":
        """Send the probe twice. This replaces the device's arrays."""
        samples, steps, inputs = _PROBE
        shape = {"steps": steps, "inputs": inputs, "classes": _OUTPUTS, "layers": 1}
        plain = {"merge": 1, "pool": 1, "group": 1, "rule": "readout", "seed": 0}
        small = replace(network, **shape, **plain)  # type: ignore[arg-type]
        trainer = LayerTrainer(small, device, samples)
        random = np.random.RandomState(0)  # its numbers are the same in every version of NumPy
        drawn = {each.name: random.uniform(-1, 1, each.shape) for each in matrices_of(small)}
        drawn["mask0"][-1] = 0
        trainer.load(drawn)
        operands = device.quantise(random.uniform(-0.4, 0.4, _PROBE), trainer.layers.one)
        twice = np.array([trainer.outputs(operands, step, None).ravel() for step in (1, 2)])
        chosen = json.loads(json.dumps(settings.as_json()))
        kept = {name: chosen[name] for name in (*_EXACT, *_MEASURED)}
        kept = {"steps": network.steps, "inputs": network.inputs} | kept
        return cls(kept, twice.mean(axis=0).round(3).tolist(), float(twice.var(axis=0).mean()))

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Physics":
        try:
            return cls(**json.loads(bytes(round(code) for code in packed.tolist())))
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                "the state_dict's _extra_state is damaged; copy it unchanged, or delete it"
            ) from error

    def packed(self) -> Tensor:
        """As bytes of JSON, since many tools take a `state_dict` to hold tensors only."""
        text = json.dumps(self._asdict())
        # Padded, so that two records can be copied into each other.
        return torch.tensor(list(text.ljust(4096).encode()), dtype=torch.uint8)

    def difference(self, now: "Physics") -> str:
        """How these physics differ from those of `now`, if they do."""
        for name, value in self.settings.items():
            found = now.settings[name]
            if abs(value - found) > _MEASURED[name] if name in _MEASURED else value != found:
                return f"{name}={value}, not {found}"
        then = np.array(self.response)
        excess = np.square(now.response - then).mean() - 2 * (self.noise + now.noise)
        share = np.sqrt(max(excess, 0) / (np.square(then).mean() or 1))
        return f"a bench whose response differs by {share:.0%}" if share > _TOLERANCE else ""
