"""The offline install of docs/boards.md, into a Python with a PYNQ 3.0.1 image's packages."""

import json
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path

import numpy as np
import pytest

from host.tests.sshd import running_sshd
from host.tests.stand_in import MEMORY_BASE
from lightloop.cli import main
from lightloop.contract.boards import BOARDS
from lightloop.contract.hwh import hwh
from lightloop.device.calibration import Calibration
from lightloop_sim.optics.loop import build_bench
from lightloop_sim.rtl.build import build
from lightloop_sim.rtl.fabric import Fabric

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
IMAGE = (
    "numpy==1.21.5 scipy==1.8.0 matplotlib==3.5.1 pillow==9.0.1 tqdm==4.64.0 pynq==3.0.1 "
    "pynqmetadata==0.1.2 pynqutils==0.1.1 pydantic==1.9.1 pycparser<3 setuptools<80 ipython "
    "hypothesis pytest"
)
#: The image's Pillow opens none of these four files, so they are refused. The last test trains.
PC_ONLY = (
    "test_every_encoding_gives_its_values[signed bytes.tif]",
    "test_every_encoding_gives_its_values[0 is white.tif]",
    "test_an_image_that_would_lose_values_is_refused[16 bits.ppm]",
    "test_an_image_that_would_lose_values_is_refused[10 bits as text.ppm]",
    "test_the_command_line_sees_transparency_and_refuses_deep_colour",
)
ABSENT = "numba onnxruntime torch amaranth h5py pooch loky threadpoolctl"
#: The tests that need no simulated device.
BOARD_SIDE = "overlay feed lowering protocol measure data images tables matlab cifar"
TRAIN = shlex.split("train --nodes 16 --layers 2 --limit 64 --epochs 1 --json")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    assert shutil.which("micromamba"), "micromamba is missing; it fetches Python 3.10 for this test"
    folder = tmp_path_factory.mktemp("image")
    prefix, wheels = folder / "python", folder / "wheels"
    python = prefix / "bin" / "python"
    for command in (
        ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "python=3.10", "pip"],
        [python, "-m", "pip", "install", "-q", *IMAGE.split()],
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", wheels, ROOT],
        [python, "-m", "pip", "install", "--no-index", "--no-deps", "-f", wheels, "lightloop"],
    ):
        subprocess.run(command, check=True)
    for absent in ABSENT.split():
        assert subprocess.run([python, "-c", f"import {absent}"], check=False).returncode
    return python


def test_the_board_side_tests_pass(python):
    files = [f"host/tests/test_{name}.py" for name in BOARD_SIDE.split()]
    options = ["-p", "no:cacheprovider", "-k", "not hdf5"]  # MATLAB 7.3 needs h5py
    options += [f"--deselect=host/tests/test_images.py::{name}" for name in PC_ONLY]
    subprocess.run([python, "-m", "pytest", *options, *files], cwd=ROOT, check=True)


@pytest.fixture
def lightloop_on_board(python, tmp_path, monkeypatch):
    """The board's Python runs the command and PYNQ; a thread of this one runs the gateware."""
    board = BOARDS["pynq-z2"]
    monkeypatch.chdir(tmp_path)
    Path("core.bit").touch()
    Path("core.hwh").write_text(hwh(board))
    memory = np.asarray(np.memmap("memory", np.uint8, "w+", shape=16 << 20))
    bench = build_bench(Calibration(delay=1), board.core, 0)
    fabric = Fabric(build(board), board, memory, MEMORY_BASE, bench, 0)

    def answer():
        with suppress(EOFError), listener.accept() as registers:
            while True:
                access, *arguments = json.loads(registers.recv_bytes())
                registers.send_bytes(json.dumps(getattr(fabric, access)(*arguments)).encode())

    with Listener(str(tmp_path / "bus")) as listener:
        threading.Thread(target=answer, daemon=True).start()
        environment = ["env", "-C", str(tmp_path), f"PYTHONPATH={ROOT}"]
        yield [*environment, str(python), "-m", "host.tests.stand_in", "bus", "memory"]


def weights(capsys, *options):
    status = main([*TRAIN, *options])
    report = json.loads(capsys.readouterr().out)
    assert status == 0, report
    return report["weights_sha256"]


def test_it_trains_as_the_model_does(lightloop_on_board, capsys):
    command = [*lightloop_on_board, *TRAIN, "--device", "pynq:core.bit", "--out", "board"]
    found = json.loads(subprocess.check_output(command))
    assert found["weights_sha256"] == weights(capsys, "--loop", "emulated", "--out", "model")


def test_it_serves_a_pc_that_has_another_numpy(lightloop_on_board, capsys, tmp_path, monkeypatch):
    with running_sshd(tmp_path) as sshd, monkeypatch.context() as patch:
        patch.setenv("LIGHTLOOP_SERVE", shlex.join([*lightloop_on_board, "serve"]))
        found = weights(capsys, "--device", f"{sshd.url}/pynq:core.bit", "--out", "board")
    assert found == weights(capsys, "--loop", "emulated", "--out", "model")
