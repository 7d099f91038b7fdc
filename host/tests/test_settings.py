"""Settings: one definition for checks, signatures and help; and given apart from derived."""

import inspect
import json
import pydoc
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import lightloop as ll
from lightloop.cli import main
from lightloop.cli.options import every_spec
from lightloop.float_networks.diffractive import DiffractiveSettings
from lightloop.float_networks.settings import FloatSettings
from lightloop.forward_forward.settings import ForwardOnLoop
from lightloop.series.settings import SeriesSettings
from lightloop.sweep import sweep
from lightloop.torch import DelayReservoir
from lightloop_sim.fibre.apparatus import Apparatus
from lightloop_sim.optics.truth import Optics

X, Y, *_ = ll.load("mnist-sample", 48)
SERIES = np.random.default_rng(0).normal(size=(2, 300))
FITTED = {
    "reservoir": lambda: ll.DeepReservoir(nodes=8, epochs=1).fit(X, Y),
    "series": lambda: ll.SeriesReservoir(nodes=8).fit(*SERIES),
    "float": lambda: ll.FloatNetwork(nodes=8, epochs=1).fit(X, Y),
    "fibre": lambda: ll.ForwardForward(nodes=1, epochs=1).fit(X, Y),
    "loop": lambda: ll.ForwardForward(nodes=1, epochs=1, transform="loop").fit(X, Y),
}
CLASSES = [
    *(ll.DeepReservoir, ll.SeriesReservoir, ll.FloatNetwork, ll.ForwardForward),
    *(ll.DiffractiveNetwork, DelayReservoir),
]


@pytest.mark.parametrize("kind", CLASSES)
def test_a_class_shows_its_keywords_and_takes_their_defaults(kind):
    parameters, page = (
        inspect.signature(kind).parameters,
        pydoc.render_doc(kind, renderer=pydoc.plaintext),
    )
    assert {"layers", "rule", "seed", "progress"} <= parameters.keys()
    assert not any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in parameters:
        assert re.search(rf"\|  {name} : .+\n \|      \w+", page), name
    kind(**{name: 2 if p.default is p.empty else p.default for name, p in parameters.items()})


def test_the_signatures_defaults_are_those_that_train():
    defaults = {n: p.default for n, p in inspect.signature(ll.DeepReservoir).parameters.items()}
    spelt_out = ll.DeepReservoir(**defaults | {"nodes": 8, "epochs": 1}).fit(X, Y)
    assert spelt_out.run.weights_sha256 == FITTED["reservoir"]().run.weights_sha256


@pytest.mark.parametrize("name", FITTED)
def test_a_record_has_every_value_and_keeps_the_given_apart(name, tmp_path):
    net = FITTED[name]()
    net.save(tmp_path)
    record, loaded = json.loads((tmp_path / "run.json").read_text()), ll.load_run(tmp_path)
    assert not any("None" in str(each.type) for each in fields(net.run.settings))
    assert None not in vars(net.run.settings).values()
    assert record["given"] == net.get_params() == loaded.get_params() == loaded.run.given
    assert loaded.run.settings == net.run.settings and "rate" in record["settings"]


def test_a_loaded_network_derives_its_settings_again_for_other_nodes(tmp_path):
    FITTED["reservoir"]().save(tmp_path)
    assert ll.load_run(tmp_path).set_params(nodes=12).fit(X, Y).run.settings.delay == 13


def test_a_saved_run_cannot_name_code(tmp_path):
    FITTED["reservoir"]().save(tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    for part in ("given", "settings"):
        record[part]["g_function"] = "no_such_module:g"
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert ll.load_run(tmp_path).predict(X).shape == Y.shape


def test_lists_take_lists_or_text(tmp_path):
    fixed = {"nodes": 8, "epochs": 1, "stacking": "space"}
    digests = {
        ll.DeepReservoir(layer_gains=gains, **fixed).fit(X, Y).run.weights_sha256
        for gains in ("0.9, 0.5", [0.9, 0.5], np.array([0.9, 0.5]))
    }
    data = ll.Dataset(X, Y, X, Y)
    (trial,) = sweep({"layer_gains": [[0.9, 0.5]]}, tmp_path, data=data, **fixed).trials
    assert digests == {trial.weights_sha256} and trial.point == {"layer_gains": "0.9,0.5"}


def test_the_help_opens_with_a_dozen_options_and_lists_each_once(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    page = capsys.readouterr().out
    options = re.findall(r"^  --([\w-]+)", page, re.MULTILINE)
    first = re.findall(r"^  --([\w-]+)", page.split("Start here")[1].split("\n\n")[0], re.MULTILINE)
    assert 10 <= len(first) <= 13 and {"data", "nodes", "rule", "out"} <= set(first)
    assert sorted(n for n in options if n.replace("-", "_") in every_spec()) == sorted(
        name.replace("_", "-") for name in every_spec()
    )


def rows_about_settings(page):
    """The cells of each row, by heading, in the page's tables of settings."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    for table in re.findall(
        r"^\| (?:Setting|Key) \| Default \|.*\n(?:\|.*\n)+", text, re.MULTILINE
    ):
        head, _, *rows = (
            [cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()
        )
        first = {"first": re.findall(r"`(\w+)`", rows[0][0])[-1]}
        yield from (first | dict(zip(["Setting", *head[1:]], row, strict=False)) for row in rows)


def mentions(cell, value):
    if isinstance(value, str | bool):
        return str(value).lower() in re.findall(r"[\w-]+", cell)
    cell = re.sub(r"(?<=\d),(?=\d{3})", "", cell).replace("2³² - 1", str(2**32 - 1))
    cell = cell.replace("π/2", str(np.pi / 2)).replace("π", str(np.pi))
    numbers = re.findall(r"(-?\d[\d.]*(?:e-?\d+)?)( µm| mm)?", cell)
    units = {"": [1], " µm": [1, 1e-6], " mm": [1e-3]}
    return any(np.isclose(float(n) * u, value, atol=0) for n, unit in numbers for u in units[unit])


@pytest.mark.parametrize(
    ("page", "record"),
    [
        ("training.md", ll.Settings),
        ("series.md", SeriesSettings),
        ("forward-forward.md", ForwardOnLoop),
        ("networks.md", FloatSettings),
        ("networks.md", DiffractiveSettings),
        ("fibre.md", Apparatus),
        ("calibration.md", Optics),
    ],
)
def test_the_manuals_tables_agree_with_the_definitions(page, record):
    specs, shared, listed = (
        record.specs(),
        ll.Settings.specs() if record is not ll.Settings else {},
        set(),
    )
    for row in rows_about_settings(page):
        names = re.findall(r"`(\w+)`", row["Setting"])
        assert set(names) <= {*specs, *DiffractiveSettings.specs(), *FloatSettings.specs()}, names
        # The page of the float networks has the diffractive network's table too.
        for name in names if row["first"] in specs else ():
            spec, listed = specs[name], listed | {name}
            if not spec.usually and spec.parse(spec.default) not in (None, np.inf):
                assert mentions(row["Default"], spec.default), name
            for value in spec.allowed if row.get("Allowed") else ():
                assert mentions(row["Allowed"], value), (name, value)
    assert not specs.keys() - listed - shared.keys()
