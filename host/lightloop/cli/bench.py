"""`lightloop bench`."""

import argparse
import re
from importlib import import_module
from types import ModuleType
from typing import Any

from lightloop.cli import Report
from lightloop.cli.options import DEVICE_HELP, add_settings, given_settings
from lightloop.diagnostics.verify import on_nominal_bench, profile_step
from lightloop.errors import InputError, LightloopError, needs_extra
from lightloop.peers.race import OURS, Jobs
from lightloop.reservoir.settings import Settings

_SIZE: dict[str, Any] = {"nodes": 606, "layers": 5}
#: Modules of `lightloop.peers` with `compare(seconds) -> Jobs`.
_OTHERS = {"dense": "dense", "forward-forward": "forward_forward", "series": "series"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="?",
        default="reservoir",
        choices=["reservoir", *_OTHERS],
        help="what to time (reservoir); the others have the sizes of their papers",
    )
    parser.add_argument("--device", default="model", help=DEVICE_HELP)
    parser.add_argument("--seconds", type=float, default=3, help="spent on each side's step (3)")
    add_settings(parser, ("preset", "board", "nodes", "layers", "batch"))
    parser.epilog = "The reservoir has {nodes} nodes and {layers} layers here.".format(**_SIZE)


def run(arguments: argparse.Namespace) -> Report:
    if not 0 < arguments.seconds <= 3600:
        raise InputError(f"seconds must be above 0 and at most 3600, not {arguments.seconds}")
    if arguments.subject == "reservoir":
        return _reservoir(arguments)
    if given_settings(arguments) or arguments.device != "model":
        raise InputError(f"bench {arguments.subject} has a fixed size; leave the other options out")
    return Report(*_summary(_peers(_OTHERS[arguments.subject]).compare(arguments.seconds)))


def _reservoir(arguments: argparse.Namespace) -> Report:
    choices = given_settings(arguments)
    if choices.get("preset", "best") != "best":
        raise InputError("bench has a peer for the preset best alone; leave the preset out")
    choices = choices if "preset" in choices else _SIZE | choices
    if choices.get("batch", 0) % Settings.group:
        raise InputError(f"bench streams whole groups; use a multiple of {Settings.group} as batch")
    with on_nominal_bench(choices, arguments.device) as (settings, network, device):
        if device.counters() is not None:
            _, profile = profile_step(network, device, settings.batch)
            values, text = profile.values(), str(profile)
        else:
            peers = _peers("reservoir")
            values, text = _summary(
                peers.compare(network, device, settings.batch, arguments.seconds)
            )
            values["threads"] = peers.threads_of(device)
            text += f"\non {values['threads']} threads"
    sizes = {"nodes": settings.nodes, "layers": settings.layers, "batch": settings.batch}
    title = "{nodes} nodes x {layers} layers, batch {batch}".format(**sizes)
    return Report(
        {"device": arguments.device, **sizes, **values}, f"{title}, on {arguments.device}\n{text}"
    )


def _peers(module: str) -> ModuleType:
    try:
        return import_module(f"lightloop.peers.{module}")
    except ModuleNotFoundError as error:
        raise LightloopError(needs_extra("bench", error, "bench")) from error


def _summary(jobs: Jobs) -> tuple[dict[str, Any], str]:
    """Tabulate the rates. The first job gives the headline, against the fastest real peer."""
    lines = []
    for job, rates in jobs.items():
        title = re.sub(r"_(?=\d+$)", " at batch ", job).replace("_", " ")
        lines.append(f"{title:26}{'samples/s':>12}{'ours/theirs':>13}")
        lines += [f"  {n:24}{rate:12,.0f}{rates[OURS] / rate:13.2f}" for n, rate in rates.items()]
    main = next(iter(jobs.values()))
    fastest = max(rate for name, rate in main.items() if name != OURS and "limit" not in name)
    values = {"images_per_second": main[OURS], "speedup": main[OURS] / fastest}
    return values | jobs, "\n".join(lines)
