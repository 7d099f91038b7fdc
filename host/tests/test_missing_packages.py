"""A device that lacks a package names a remedy that works on this system."""

import platform
from importlib.metadata import EntryPoint
from types import SimpleNamespace

import pytest

import lightloop as ll


@pytest.mark.parametrize(
    ("device", "system", "python", "remedy"),
    [
        ("rtl", "Linux x86_64", 12, "pip install '.[rtl]'"),
        ("rtl", "Linux x86_64", 13, "Python 3.10 to 3.12, and this is Linux with Python 3.13"),
        ("rtl", "Windows AMD64", 12, "needs Linux"),
        ("pynq", "Linux x86_64", 12, "ssh://USER@BOARD"),
        ("model", "Linux armv7l", 10, "run this on a PC"),
    ],
)
def test_an_extra_is_named_only_if_it_helps(lightloop, monkeypatch, device, system, python, remedy):
    def load(entry):
        raise ModuleNotFoundError(name="absent")

    data = ll.load("mnist-sample", 16)
    monkeypatch.setattr(EntryPoint, "load", load)
    monkeypatch.setattr(platform, "system", lambda: system.split()[0])
    monkeypatch.setattr(platform, "machine", lambda: system.split()[1])
    monkeypatch.setattr("lightloop.errors.sys", SimpleNamespace(version_info=(3, python)))
    message = lightloop(f"train --limit 16 --device {device}", 1)["error"]
    assert remedy in message
    assert ("[rtl]" in message) == ("[rtl]" in remedy)
    with pytest.raises(ll.DeviceError) as error:
        ll.DeepReservoir(device=device).fit(data.x_train, data.y_train)
    assert str(error.value) == message
