"""A device that lacks a package names a remedy that works on this system."""

import platform
from importlib.metadata import EntryPoint

import pytest

import lightloop as ll


@pytest.mark.parametrize(
    ("device", "system", "remedy"),
    [
        ("rtl", "Linux x86_64", "pip install '.[rtl]' && pip install --no-deps pynq pynqutils"),
        ("rtl", "Windows AMD64", "needs Linux"),
        ("pynq", "Linux x86_64", "ssh://USER@BOARD"),
        ("model", "Linux armv7l", "run this on a PC"),
    ],
)
def test_an_extra_is_named_only_if_it_helps(lightloop, monkeypatch, device, system, remedy):
    def load(entry):
        raise ModuleNotFoundError(name="absent")

    data = ll.load("mnist-sample", 16)
    monkeypatch.setattr(EntryPoint, "load", load)
    monkeypatch.setattr(platform, "system", lambda: system.split()[0])
    monkeypatch.setattr(platform, "machine", lambda: system.split()[1])
    message = lightloop(f"train --limit 16 --device {device}", 1)["error"]
    assert remedy in message
    assert ("[rtl]" in message) == ("[rtl]" in remedy)
    with pytest.raises(ll.DeviceError) as error:
        ll.DeepReservoir(device=device).fit(data.x_train, data.y_train)
    assert str(error.value) == message
