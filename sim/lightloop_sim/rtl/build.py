"""Compiles the core with Verilator, once for each version of the gateware."""

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import lightloop.contract
import lightloop_hdl
from lightloop.contract.boards import Board
from lightloop.contract.hwh import hwh
from lightloop.errors import DeviceError
from lightloop_sim.rtl.pins import HEADER

_HARNESS = Path(__file__).with_name("harness.cpp")
_FLAGS = (
    "--cc --exe --build -j 0 --prefix Vcore -o core.so -O3 --x-assign fast --x-initial fast "
    "--noassert -Wno-fatal -Wno-lint -Wno-style -CFLAGS -fPIC -CFLAGS -fvisibility-inlines-hidden "
    "-LDFLAGS -shared -LDFLAGS -Wl,-Bsymbolic -MAKEFLAGS OPT_FAST=-O1 -MAKEFLAGS OPT_GLOBAL=-O0"
)


def build(board: Board) -> Path:
    """Compile the virtual board's bitstream, a shared library with a .hwh, unless it is cached."""
    verilator = shutil.which("verilator")
    if not verilator:
        raise DeviceError("device 'rtl' needs Verilator; install it with: apt install verilator")
    description = hwh(board)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lightloop")
    folder = cache / f"{board.name}-{_digest(board, description, verilator)}"
    library = folder / "core.so"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # whoever comes second waits, and finds it built
        if not library.exists():
            (folder / "core.hwh").write_text(description)
            with tempfile.TemporaryDirectory() as work:
                shutil.copy(_compile(board, verilator, Path(work)), folder / "partial")
            (folder / "partial").rename(library)
    return library


def _digest(board: Board, description: str, verilator: str) -> str:
    packages = (*lightloop_hdl.__path__, *lightloop.contract.__path__)
    sources = [_HARNESS, *(p for package in packages for p in sorted(Path(package).rglob("*.py")))]
    tools = importlib.metadata.version("amaranth"), Path(verilator).resolve().stat().st_mtime
    digest = hashlib.sha256(repr((board.core, description, HEADER, _FLAGS, tools)).encode())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _compile(board: Board, verilator: str, work: Path) -> Path:
    from lightloop_hdl.core import LightloopCore
    from lightloop_hdl.verilog import convert, without_zero_fill

    verilog = convert(LightloopCore(board.core), "lightloop_core")
    (work / "core.v").write_text(without_zero_fill(verilog))
    (work / "pins.h").write_text(HEADER)
    shutil.copy(_HARNESS, work)
    command = [verilator, *_FLAGS.split(), "core.v", _HARNESS.name]
    result = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
    if result.returncode:
        reason = next((line for line in result.stderr.splitlines() if "rror" in line), "")
        raise DeviceError(f"Verilator 5, make and g++ could not build the core: {reason}")
    return work / "obj_dir" / "core.so"
