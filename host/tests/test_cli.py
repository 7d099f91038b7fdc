"""The command line, as a user types it."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from PIL import Image

import lightloop as ll
from lightloop.cli import main
from lightloop.registry import estimator_of
from lightloop.reservoir.trainer import Trainer
from lightloop.studies.accuracy import ROWS
from lightloop.studies.depth import _tuned
from lightloop_sim.twin.model import Model

TRAIN = "train --nodes 16 --limit 200"


@pytest.fixture
def lightloop(tmp_path, monkeypatch, capsys):
    """Run a command that must succeed, in an empty folder, and return its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_train_then_predict(lightloop):
    trained, data = lightloop(f"{TRAIN} --epochs 3"), ll.load("mnist-sample", 200)
    net = ll.DeepReservoir(nodes=16, epochs=3).fit(data.x_train, data.y_train)
    assert trained["weights_sha256"] == net.run.weights_sha256
    assert trained["images_per_second"] > 0
    assert imread(Path(trained["run"], "curve.png")).std() > 0
    np.savez("new.npz", x=data.x_test)
    predictions = lightloop(f"predict {trained['run']} new.npz")["predictions"]
    assert np.mean(predictions == data.y_test) == trained["test_accuracy"]


def test_the_printed_settings_repeat_a_run_and_options_override_them(lightloop):
    first = lightloop(f"{TRAIN} --epochs 1 --feed rows --no-wrap --snr-db 18")
    Path("c.json").write_text(json.dumps(first["settings"] | {"seed": 5}), "utf-8-sig")
    again = lightloop("train --limit 200 --config c.json --seed 0")
    assert again["weights_sha256"] == first["weights_sha256"]
    assert again["run"] != first["run"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_process_resumes_to_the_same_weights(lightloop, stop):
    line = f"{TRAIN} --epochs 60"
    # A shell's background job starts with Ctrl-C ignored.
    script = (
        "import signal; from lightloop.cli import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); exit(main())"
    )
    command = [sys.executable, "-c", script, *line.split(), "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(report for report in process.stderr if report.startswith("epoch 3/"))
        process.send_signal(stop)
        rest = [report for report in process.stderr if not report.startswith("epoch")]
    assert not ll.DeepReservoir.load("run").run.finished
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert rest == ["lightloop: interrupted; go on with lightloop train --resume run\n"]
    assert lightloop("train --resume run")["weights_sha256"] == lightloop(line)["weights_sha256"]


def test_a_write_that_the_system_refuses_is_one_line(tmp_path):
    script = (
        "import resource; from lightloop.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)); exit(main())"
    )
    command = [sys.executable, "-c", script, "train", "--limit", "16", "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert "cannot write" in result.stderr


def test_ctrl_c_closes_the_device(lightloop, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    closed = []
    monkeypatch.setattr(Trainer, "descend", interrupt)
    monkeypatch.setattr(Model, "close", lambda device: closed.append(device))
    assert main(TRAIN.split()) == 130
    assert len(closed) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("train --nodes many", "invalid int"),
        ("train --nodes -1", "nodes must be"),
        ("train --limit 0", "limit must be"),
        ("train --data absent", "does not exist"),
        ("train --config absent.json", "absent.json"),
        ("train --device gpu", "unknown device"),
        ("train --resume", "name the run"),
        ("train --resume absent", "no run.json"),
        ("train --loop digital --nodes 4", "latency"),
        ("predict . mnist-sample", "no run.json"),
        ("bench --batch 9", "multiple of 8"),
    ],
)
def test_failure_is_one_line_and_leaves_nothing(lightloop, capsys, line, cause):
    assert main(line.split()) == 1
    out, error = capsys.readouterr()
    assert (out, error.count("\n"), list(Path().iterdir())) == ("", 1, [])
    assert cause in error


def test_bench_reports_every_side(lightloop):
    result = lightloop("bench --nodes 16 --layers 2 --batch 8 --seconds 0.02")
    training = result["training"]
    fastest = max(training["torch_float32"], training["torch_bfloat16"])
    assert result["speedup"] == result["images_per_second"] / fastest > 0
    assert training["int8_limit"] > 0
    assert min(result[f"prediction_{n}"]["reservoirpy"] for n in (1, 1000)) > 0


def test_a_preset_suits_the_images_and_yields_to_options(lightloop):
    colours = np.random.default_rng(0).integers(0, 255, (40, 16, 16, 3), np.uint8)
    np.savez("colour.npz", x=colours, y=np.arange(40) % 2)
    best = "train --preset best --nodes 4 --epochs 1 --limit 40"
    drawings, colour = (lightloop(best + more)["settings"] for more in ("", " --data colour.npz"))
    assert (drawings["nodes"], drawings["warp"], colour["warp"]) == (4, 0.13, 0)
    assert lightloop(f"{best} --feed rows")["settings"]["patch"] is None
    paper = lightloop("train --preset paper --epochs 1 --limit 16")["settings"]
    method = {"nodes": 606, "layers": 5, "rule": "random", "g": "physical", "feed": "rows"}
    assert paper | method | {"shift": 0, "flip": False, "warp": 0, "snr_db": 24} == paper


def test_predictions_for_a_folder_of_images_name_their_files(lightloop):
    run, images = lightloop(f"{TRAIN} --epochs 3")["run"], ll.load("mnist-sample", 9).x_test
    Path("new").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"new/{index}.png")
    report = lightloop(f"predict {run} new")
    assert report["files"] == [f"new/{index}.png" for index in range(9)]
    assert report["predictions"] == ll.DeepReservoir.load(run).predict(images).tolist()


def test_reproduce_trains_what_is_missing_and_keeps_what_is_done(lightloop, monkeypatch):
    for split in ("train", "test"):
        for index, image in enumerate(ll.load("mnist-sample", 40).x_train):
            Path(f"data/mnist/{split}/{index % 2}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"data/mnist/{split}/{index % 2}/{index}.png")
    for row in ("paper-ideal", "best"):
        monkeypatch.setitem(ROWS[row].settings, "nodes", 4)
    line = "reproduce accuracy --data data --out table --only mnist paper-ideal"
    first, second = lightloop(line), lightloop(f"{line} best")
    assert first["paper-ideal"] == second["paper-ideal"] and not first["best"]["mnist"]
    data, net = ll.load("data/mnist"), ll.DeepReservoir.load("table/mnist-best-seed2")
    assert second["best"]["mnist"][2]["accuracy"] == net.score(data.x_test, data.y_test)
    assert "| `paper` on `ideal` | " in Path("table/accuracy.md").read_text()
    monkeypatch.setitem(ROWS["best"].settings, "epochs", 5)
    assert not lightloop(line)["best"]["mnist"]


def test_the_depth_study_tunes_each_cell_on_validation_data(lightloop, monkeypatch):
    monkeypatch.setattr("lightloop.studies.depth._NODES", (2, 3, 4, 4))
    found = lightloop("reproduce depth --limit 120 --out depth --only linear backprop-wrong")
    assert [list(each) for each in found.values()] == [["1", "2", "3", "4"], ["3"]]
    trials = [json.loads(path.read_text()) for path in Path("depth/results").iterdir()]
    assert len(trials) >= 3 * 5 and found["linear"]["2"] in trials
    assert Path("depth/depth.png").stat().st_size > 10_000
    scores = {0.008: 0.5, 0.024: 0.6, 0.072: 0.7, 0.216: 0.1}
    assert _tuned(lambda rate: {"validation": scores.get(rate, 0), "test": -rate})["test"] == -0.072


@pytest.mark.parametrize(("line", "allowed"), [("--help", set()), ("train --help", {"numpy"})])
def test_help_imports_nothing_heavy(line, allowed):
    script = "from lightloop.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", script, *line.split()]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.split("|")[-1].strip() for row in report.splitlines()}
    assert imported & {"numpy", "numba", "torch", "matplotlib", "lightloop_sim"} == allowed


@pytest.mark.parametrize(
    ("kind", "page"),
    [
        ("reservoir", "training"),
        ("float", "networks"),
        ("series", "series"),
        ("forward-forward", "forward-forward"),
    ],
)
def test_the_manual_has_a_row_for_every_setting(kind, page):
    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / f"{name}.md").read_text() for name in ("training", page))
    heads = "".join(line.split("|")[1] for line in text.splitlines() if line.startswith("| `"))
    assert [n for n in estimator_of(kind).settings_type.specs() if f"`{n}`" not in heads] == []
