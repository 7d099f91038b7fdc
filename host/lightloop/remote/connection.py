"""The PC's end of a connection: an `ssh` process that runs `lightloop serve` on the board."""

import os
import re
import shlex
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from lightloop.base.arrays import Array
from lightloop.errors import DeviceError, InputError
from lightloop.remote.link import Link, LinkError
from lightloop.remote.protocol import greet, release

SERVE = "lightloop serve"
#: PYNQ needs root, and the Python and XILINX_XRT that a login shell sets. `sudo -i` would give
#: both, but would leave the user's folder, from which a bitstream's path starts.
SERVE_AS_ROOT = f"sudo -n /bin/bash -lc 'exec {SERVE}'"

_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>\d{1,5}))?(?:/(?P<device>.*))?",
    re.ASCII,
)
_EXIT_SECONDS = 2.0
_SSH_FAILED, _NOT_FOUND = 255, 127


class Address(NamedTuple):
    """A remote device's name, ssh://[USER@]HOST[:PORT][/DEVICE], in parts."""

    user: str | None
    host: str
    port: str | None
    device: str

    @classmethod
    def parse(cls, name: str) -> "Address":
        # Strict, because ssh may hand the user and host to a shell, through a ProxyCommand.
        match = _ADDRESS.fullmatch(name)
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise InputError(
                f"device {name!r} is not an address; write ssh://USER@HOST, with :PORT and /DEVICE "
                "if needed, and names of letters, digits, dots and hyphens"
            )
        host = match["host"] or match["ipv6"]
        return cls(match["user"], host, match["port"], match["device"] or "pynq")

    def command(self) -> list[str]:
        """Build the ssh command line. The device's name is not in it: that travels as data."""
        try:
            ssh = shlex.split(os.environ.get("LIGHTLOOP_SSH", "")) or ["ssh"]
        except ValueError as error:
            raise InputError(f"LIGHTLOOP_SSH is not a command ({error}); quote it") from error
        serve = SERVE_AS_ROOT if self.device.partition(":")[0] == "pynq" else SERVE
        return [
            *ssh,
            *("-T", "-o", "ConnectTimeout=20", "-o", "ClearAllForwardings=yes"),
            *(("-l", self.user) if self.user else ()),
            *(("-p", self.port) if self.port else ()),
            *("--", self.host, os.environ.get("LIGHTLOOP_SERVE") or serve),
        ]


class Connection:
    """An ssh process that carries requests to `lightloop serve` on the board.

    `tell` returns at once. `ask` makes a round trip, and raises what failed since the last.
    """

    def __init__(self, address: Address) -> None:
        self.round_trips, self._host = 0, address.host
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the process)
        command, pipe = address.command(), subprocess.PIPE
        try:
            self._ssh = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=self._log)
        except OSError as error:
            self._log.close()
            raise DeviceError(
                f"cannot run {command[0]} ({error.strerror}); install OpenSSH's client"
            ) from error
        # A forgotten connection must not keep the board locked.
        self._hang_up = weakref.finalize(self, _stop, self._ssh, self._log)
        ssh = self._ssh
        assert ssh.stdin and ssh.stdout
        try:
            with self._guard(greeted=False):
                if (theirs := greet(ssh.stdout, ssh.stdin)) != release():
                    raise DeviceError(
                        f"{self._host} has Lightloop {theirs} and this PC has {release()}; "
                        "install the same wheel on both"
                    )
        except BaseException:
            ssh.stdout.close()
            raise
        self.link = Link(ssh.stdout, ssh.stdin, lambda: _await_exit(ssh))

    def tell(self, *request: Any, arrays: Sequence[Array] = ()) -> None:
        with self._guard():
            self.link.send(request, arrays)

    def ask(self, *request: Any, most: int = 0) -> tuple[Any, bytearray]:
        """Send a request and wait. Returns the answer, and up to `most` bytes of data."""
        with self._guard():
            self.link.send(request)
            (failure, answer), data = self.link.receive(most)
        self.round_trips += 1
        if failure:
            raise (InputError if failure == "input" else DeviceError)(f"on {self._host}: {answer}")
        return answer, data

    def close(self) -> None:
        """Hang up, once the board has done what was queued and is free."""
        with suppress(DeviceError):
            self.ask("close")
        self._hang_up()

    @contextmanager
    def _guard(self, greeted: bool = True) -> Iterator[None]:
        """End the connection on any error: a message cut short leaves the ends out of step."""
        if not self._hang_up.alive:
            raise DeviceError(f"the link to {self._host} is closed; open the device again")
        try:
            yield
        except BaseException as error:
            try:
                if isinstance(error, LinkError):
                    raise LinkError(self._explain(error, greeted)) from error
                raise
            finally:
                self._hang_up()

    def _explain(self, error: LinkError, greeted: bool) -> str:
        status = _await_exit(self._ssh)
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 500, 0))
        said = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        if greeted:
            return (
                f"the link to {self._host} dropped ({', '.join([str(error), *said])}); the board "
                "rests its DAC by itself, so check the network and resume from the last checkpoint"
            )
        cause = said[0] if said else str(error)
        if status == _SSH_FAILED:
            remedy = "check that plain ssh logs in there"
        elif status == _NOT_FOUND:
            remedy = "install Lightloop there, or set LIGHTLOOP_SERVE to the command that runs it"
        else:
            remedy = "set the board up as docs/remote.md says, with its sudo rule for PYNQ"
        return f"cannot start Lightloop on {self._host} ({cause}); {remedy}"


def _await_exit(ssh: "subprocess.Popen[bytes]") -> int:
    """Give ssh a moment to say why it ends, then kill it. Returns its exit status.

    Killing it frees whoever waits on its pipes.
    """
    with suppress(subprocess.TimeoutExpired):
        ssh.wait(_EXIT_SECONDS)
    ssh.kill()
    return ssh.wait()


def _stop(ssh: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    assert ssh.stdin
    ssh.stdin.close()
    _await_exit(ssh)
    log.close()
