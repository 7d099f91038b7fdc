"""What commands print, on consoles and disks that cannot take all of it."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lightloop as ll
from lightloop.cli import main

GREEK = "\N{GREEK SMALL LETTER ALPHA}"
LABELS = ["plain", "two\nlines", "a\tb", '"quoted"', "back\\n", "end\u2028line", GREEK]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder with a run and its images, and the labels that Python gives those."""
    folder = tmp_path_factory.mktemp("output")
    images = 255 * np.eye(len(LABELS), 16, dtype=np.uint8).reshape(-1, 4, 4)
    x, y = np.tile(images, (16, 1, 1)), np.tile(LABELS, 16)
    net = ll.FloatNetwork(nodes=32, layers=1, epochs=10, batch=16, rate=0.03, progress=False)
    assert net.fit(x, y, out=folder / "run").predict(images).tolist() == LABELS
    np.savez(folder / "x.npz", x=images)
    (folder / "new").mkdir()
    for number, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        Image.fromarray(image).save(folder / "new" / f"{number}{label}.png")
    return folder


def cells(text):
    rows = csv.reader(text.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return [[json.loads(cell) if cell.startswith('"') else cell for cell in row] for row in rows]


def test_each_label_and_file_keeps_to_its_line_and_column(run, capsys, monkeypatch):
    monkeypatch.chdir(run)
    assert main(["predict", "run", "x.npz"]) == 0
    assert cells(capsys.readouterr().out) == [[label] for label in LABELS]
    assert main(["predict", "run", "new"]) == 0
    assert cells(capsys.readouterr().out) == [[f"new/{n}{s}.png", s] for n, s in enumerate(LABELS)]


def test_a_console_without_greek_gets_an_escape(run, monkeypatch):
    monkeypatch.chdir(run)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO(), "cp1252"))
    assert main(["predict", "run", "x.npz"]) == 0
    assert console.getvalue().splitlines()[-1].decode("unicode_escape") == GREEK
    assert main(["predict", "run", "x.npz", "--json"]) == 0
    assert json.loads(console.getvalue().splitlines()[-1])["predictions"] == LABELS
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])


@pytest.mark.parametrize("line", ["predict run x.npz", "predict run x.npz --json", "--help"])
def test_a_full_disk_is_one_line_and_a_failure(run, line):
    script = "from lightloop.cli import main; exit(main())"
    command = [sys.executable, "-c", script, *line.split()]
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run(command, cwd=run, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot write the output (No space left on device)" in result.stderr
