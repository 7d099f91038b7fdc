"""A real sshd on loopback, with keys, configuration and locks of its own."""

import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

_INHERITED = ("NUMBA_", "OPENBLAS_", "PYTHON")
_UNPACKED = Path(__file__).resolve().parents[2] / ".venv/sshd"  # by `make programs`


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"{what} did not happen"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _server(folder):
    """The command that starts sshd, and its environment."""
    if not os.geteuid():
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # root's sshd confines its children there
    if not (_UNPACKED / "unpacked").exists():
        installed = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert installed, "run: make programs"
        return [installed], None
    command = [_UNPACKED / "usr/sbin/sshd"]
    for part in ("session", "auth"):  # OpenSSH 9.8 and 10 moved these out of sshd
        if (program := _UNPACKED / f"usr/lib/openssh/sshd-{part}").exists():
            command += ["-o", f'Sshd{part}Path "{program}"']
    # Root's sshd needs a user called sshd. nss_wrapper lends it one, and the system gets none.
    me = pwd.getpwuid(os.geteuid())
    accounts = {
        "passwd": f"{me.pw_name}:*:{me.pw_uid}:{me.pw_gid}::{folder}:/bin/bash\n"
        "sshd:*:65534:65534::/run/sshd:/bin/false\n",
        "group": f"{me.pw_name}:*:{me.pw_gid}:\n",
        "shadow": f"{me.pw_name}:*:::::::\n",
    }
    for name, lines in accounts.items():
        (folder / name).write_text(lines)
    return command, {
        "LD_LIBRARY_PATH": ":".join(map(str, _UNPACKED.glob("**/lib/*-linux-*"))),
        "LD_PRELOAD": "libnss_wrapper.so",
        **{f"NSS_WRAPPER_{name.upper()}": str(folder / name) for name in accounts},
    }


@contextmanager
def running_sshd(folder):
    """Gives its `url`, and the `folder` that is its home and whose `bin` starts its PATH."""
    assert shutil.which("ssh"), "run: make programs"
    command, libraries = _server(folder)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    environment = {
        "HOME": folder,
        "PATH": f"{folder / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LIGHTLOOP_LOCKS": folder,
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache",
        **{name: value for name, value in os.environ.items() if name.startswith(_INHERITED)},
    }
    variables = " ".join(f'"{name}={value}"' for name, value in environment.items())
    (folder / "sshd_config").write_text(
        f'ListenAddress 127.0.0.1:{port}\nHostKey "{folder}/host"\nPidFile none\nStrictModes no\n'
        f'AuthorizedKeysFile "{folder}/user.pub"\nAuthenticationMethods publickey\nUsePAM no\n'
        f"PermitUserRC no\nSetEnv {variables}\n"
    )
    (folder / "known_hosts").write_text(f"board {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f'HostName 127.0.0.1\nHostKeyAlias board\nUserKnownHostsFile "{folder}/known_hosts"\n'
        f'IdentityFile "{folder}/user"\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n'
        "KexAlgorithms curve25519-sha256\n"
    )
    log = folder / "sshd.log"
    log.touch()
    command += ["-D", "-f", folder / "sshd_config", "-E", log]
    with (
        subprocess.Popen(command, env=libraries) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            wait_for(lambda: "listening" in log.read_text() or server.poll(), "sshd's start")
            assert server.poll() is None, log.read_text()
            patch.setenv("LIGHTLOOP_SSH", shlex.join(["ssh", "-F", str(folder / "ssh_config")]))
            patch.delenv("LIGHTLOOP_SERVE", raising=False)
            user = pwd.getpwuid(os.geteuid()).pw_name
            yield SimpleNamespace(url=f"ssh://{user}@board:{port}", folder=folder)
        finally:
            server.terminate()
