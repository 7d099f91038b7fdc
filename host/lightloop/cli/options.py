"""Options for the fields of `Settings`, so that every command spells and checks them alike."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightloop.base.fields import Rule
from lightloop.base.imported import imported
from lightloop.registry import KINDS, estimator_of
from lightloop.settings import Settings

DEVICE_HELP = "model (the default), ideal, rtl, pynq or ssh://USER@BOARD"

_PREFIX = "setting_"  # keeps settings apart from a command's own options


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str], **defaults: Any) -> None:
    """Add an option for each of these settings of the reservoir, with this command's defaults."""
    group, rules = parser.add_argument_group("settings"), Settings.rules()
    for name in names:
        _add_option(group, name, rules[name], defaults.get(name, getattr(Settings, name)))
    parser.set_defaults(**{_PREFIX + name: value for name, value in defaults.items()})


def add_every_setting(parser: argparse.ArgumentParser) -> None:
    """Add the settings of all kinds of network. One that they share is listed under the first."""
    rules = _every_rule()
    for kind in reversed(KINDS):
        own = estimator_of(kind).settings_type
        group = parser.add_argument_group(f"{kind} settings")
        for name in own.rules():
            if name in rules:
                _add_option(group, name, rules.pop(name), getattr(own, name))


def add_optics(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--optics", type=Path, metavar="FILE", help="the modelled bench, as TOML (model and rtl)"
    )


def add_bench(parser: argparse.ArgumentParser) -> None:
    add_optics(parser)
    add = parser.add_argument
    add(
        "--calibration", type=Path, metavar="FILE", help="a record (calibration.json, if it exists)"
    )
    add("--set-bias", metavar="MODULE:FUNCTION", help="moves the bias supply to a level, 0 to 1")


def given_bench(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `OnDevice` for those options of `add_bench` that were given."""
    set_bias = imported(arguments.set_bias)
    bench = {"optics": arguments.optics, "calibration": arguments.calibration, "set_bias": set_bias}
    return {name: value for name, value in bench.items() if value}


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    names = (name.removeprefix(_PREFIX) for name in vars(arguments) if name.startswith(_PREFIX))
    return {n: value for n in names if (value := getattr(arguments, _PREFIX + n)) is not None}


def _every_rule() -> dict[str, Rule]:
    """By name, with the choices of all the kinds that have that setting."""
    rules: dict[str, Rule] = {}
    for kind in reversed(KINDS):
        for name, rule in estimator_of(kind).settings_type.rules().items():
            first = rules.setdefault(name, rule)
            if rule.kind is str:
                choices = first.allowed + rule.allowed if first.allowed and rule.allowed else ()
                rules[name] = first._replace(allowed=tuple(dict.fromkeys(choices)))
    return rules


def _add_option(group: argparse._ArgumentGroup, name: str, rule: Rule, default: Any) -> None:
    forms: dict[type, dict[str, Any]] = {
        bool: {"action": argparse.BooleanOptionalAction},
        str: {"choices": rule.allowed} if rule.allowed else {"metavar": "TEXT"},
        int: {"type": int, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
    }
    group.add_argument(
        f"--{name.replace('_', '-')}",
        dest=_PREFIX + name,
        help=f"{rule.meaning} ({'automatic' if default is None else default})",
        **forms[rule.kind],
    )
