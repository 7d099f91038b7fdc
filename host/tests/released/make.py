"""Writes this folder's files. Run it here with the release installed; tests only read them."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import lightloop as ll
from lightloop.sweep import sweep
from lightloop.torch import DelayReservoir

OPTICS = "delay = 36\nlatency = 50\nfeedback_gain = 0.3\nv_pi = 0.31\nbias = -2.2\ndrift = 0.5\n"
SMALL = {"nodes": 8, "epochs": 3, "batch": 32, "rate": 0.02, "progress": False}
SERIES = {"nodes": 12, "progress": False}
FORWARD = {"epochs": 1, "validation": 0.2, "progress": False}
NETWORKS = {
    "reservoir": (ll.DeepReservoir, SMALL),
    "best": (ll.DeepReservoir, SMALL | {"preset": "best", "stride": 2}),
    "optics": (ll.DeepReservoir, SMALL | {"optics": "bench.toml"}),
    "paper": (ll.DeepReservoir, SMALL | {"preset": "paper", "layers": 2}),
    "ff-masks": (ll.DeepReservoir, SMALL | {"rule": "ff-masks"}),
    "stacked": (
        ll.DeepReservoir,
        SMALL | {"stacking": "space", "layer_gains": "0.5,0.2", "g_series": "0,-1,0.2"},
    ),
    "series": (ll.SeriesReservoir, SERIES),
    "series-learned": (ll.SeriesReservoir, SERIES | {"rule": "learned", "epochs": 2}),
    "series-ideal": (ll.SeriesReservoir, SERIES | {"device": "ideal", "penalty": 1e-3}),
    "float": (ll.FloatNetwork, SMALL | {"nodes": 4, "layers": 2}),
    "forward-forward": (ll.ForwardForward, FORWARD | {"readout_layers": 1}),
    "forward-forward-best": (
        ll.ForwardForward,
        FORWARD | {"preset": "best", "layers": 2, "nodes": 3, "widen": 1},
    ),
}
UNFINISHED = "reservoir", "optics", "series-learned", "float", "forward-forward"


def data_for(kind):
    data = np.load("series.npz" if kind is ll.SeriesReservoir else "images.npz")
    return [data[name] for name in ("x_train", "y_train", "x_test", "y_test")]


def outputs(net, x):
    return (net.predict(x) if isinstance(net, ll.SeriesReservoir) else net.scores(x)).tolist()


def stopped_after_one_epoch(kind):
    checkpoint = kind._checkpoint

    def stop(net, out):
        checkpoint(net, out)
        if net.run.history:
            raise KeyboardInterrupt

    return patch.object(kind, "_checkpoint", stop)


def lightloop(line):
    return json.loads(subprocess.check_output(["lightloop", *line.split(), "--json"]))


x, y, *_ = ll.load("mnist-sample", 600)
x, y = x[y < 3, 6:22, 6:22], y[y < 3]
np.savez_compressed("images", x_train=x[:160], y_train=y[:160], x_test=x[-12:], y_test=y[-12:])
x, y, *_ = (part.astype(np.float32) for part in ll.SeriesReservoir().read("narma10", 640))
np.savez_compressed("series", x_train=x[:600], y_train=y[:600], x_test=x[600:], y_test=y[600:])
rows = np.random.default_rng(0).normal(size=(60, 3)).round(3)
lines = [f"{a},{b},{c},{'glass' if a > b else 'quartz'}\n" for a, b, c in rows]
Path("table.csv").write_text("red,green,blue,material\n" + "".join(lines))
Path("bench.toml").write_text(OPTICS)

expected = {}
for name, (kind, keywords) in NETWORKS.items():
    x, y, x_test, _ = data_for(kind)
    kind(**keywords).fit(x, y, out=name)
    bench = {"optics": keywords["optics"]} if "optics" in keywords else {}
    expected[name] = outputs(ll.load_run(name, **bench), x_test)
    if name in UNFINISHED:
        with stopped_after_one_epoch(kind), suppress(KeyboardInterrupt):
            kind(**keywords).fit(x, y, out=f"{name}-unfinished")
x_test = data_for(ll.DeepReservoir)[2]
expected["reservoir-unfinished"] = outputs(ll.load_run("reservoir-unfinished"), x_test)

report = lightloop("train --data table.csv --target material --nodes 8 --out table")
Path("config.json").write_text(json.dumps(report["settings"], indent=2))
record = json.loads(Path("table/run.json").read_text())
record["notes"]["data"] = "table.csv"  # in place of an absolute path
Path("table/run.json").write_text(json.dumps(record, indent=2))
expected["table"] = lightloop("predict table table.csv")["predictions"]

expected["calibration"] = lightloop("calibrate --optics bench.toml --drive-limit 0.8")
Path("calibration.json").rename("record.json")

vary = {"g_series": ["0,-1,0", "0,1,1"], "seed": [0, 1]}
expected["sweep"] = sweep(vary, "sweep", data="images.npz", workers=1, **SMALL).rows()

torch.manual_seed(0)
module = DelayReservoir(16, 16, 3, nodes=8, rule="random")
inputs = torch.tensor(x_test).float()
module(inputs)
torch.save(module.state_dict(), "module.pt")
expected["module"] = module.eval()(inputs).tolist()

Path("expected.json").write_text(json.dumps(expected))
for picture in Path().rglob("*.png"):
    picture.unlink()  # nothing reads them back
