"""The board's end of a connection. It trusts no length, view or name that it is sent."""

import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import IO, Any

from lightloop.base.arrays import Array
from lightloop.board.doctor import examine
from lightloop.board.lock import take_lock
from lightloop.contract.boards import Board
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Buffer, Device, open_device
from lightloop.errors import DeviceError, InputError, LightloopError
from lightloop.remote.link import Link, LinkError
from lightloop.remote.protocol import FACTS, Codec, greet, release, unpack

#: The device's methods whose arguments and results need nothing but decoding and encoding.
_FORWARDED = ("run", "set_calibration", "set_slow_output", "clock", "set_clock")
_ANSWERED = ("open", "examine", "read", "clock")


def serve(source: IO[bytes], sink: IO[bytes]) -> None:
    """Serve one PC, from the main thread. However that ends, the device is closed."""
    if (theirs := greet(source, sink)) != release():
        raise LinkError(f"the PC has Lightloop {theirs} and this has {release()}; make them alike")
    endings, main = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT), threading.get_ident()

    def ignore_endings() -> None:
        for ending in endings:
            signal.signal(ending, lambda *_: None)

    def interrupt(*_: object) -> None:
        ignore_endings()  # so that nothing cuts short the reset that rests the DAC
        raise KeyboardInterrupt("the server was stopped, or lost its link")

    for ending in endings:
        signal.signal(ending, interrupt)
    with ExitStack() as held:
        try:
            # A signal reaches the driver even while it waits for a list.
            link = Link(source, sink, lambda: signal.pthread_kill(main, signal.SIGHUP))
            Server(link, held).work()
        finally:
            ignore_endings()
    link.send([None, None])


class Server:
    """Handles a PC's requests in order. `held` gets the lock and the device, to release them."""

    def __init__(self, link: Link, held: ExitStack) -> None:
        self._link, self._held, self._codec = link, held, Codec()
        self._opened: Device | None = None
        self._incoming = bytearray()
        self._outgoing: Sequence[Array] = ()

    def work(self) -> None:
        """Handle requests until told to close.

        A failure is reported with the next answer, and no operation runs until then.
        """
        failure = None
        while True:
            request, self._incoming = self._link.receive(self._capacity)
            if not (isinstance(request, list) and request):
                raise LinkError("a message is not a request")
            name, answer, self._outgoing = request[0], None, ()
            if name == "close":
                return
            try:
                if not (failure and name in ("run", *_ANSWERED)):
                    result = self._handler(name)(*self._codec.decode(request[1:]))
                    answer = self._codec.encode(result)
            except Exception as error:
                failure = failure or _describe(error)
            if name in _ANSWERED:
                self._link.send(failure or [None, answer], self._outgoing)
                failure = None

    @property
    def _device(self) -> Device:
        if self._opened is None:
            raise InputError("no device is open; open one first")
        return self._opened

    @property
    def _capacity(self) -> int:
        return self._opened.capacity if self._opened else 0

    def _handler(self, name: str) -> Callable[..., Any]:
        own: dict[str, Callable[..., Any]] = {
            "open": self._open,
            "examine": self._examine,
            "allocate": self._allocate,
            "write": self._write,
            "read": self._read,
        }
        if name not in (*own, *_FORWARDED):
            raise InputError(f"unknown request {name!r:.40}; install the same wheel on both ends")
        return own.get(name) or getattr(self._device, name)

    def _open(
        self, holder: str, name: str, board: Board, calibration: Calibration, optics: Any
    ) -> list[Any]:
        self._reserve(holder, name)
        opened = open_device(name, board, calibration, None if optics is None else dict(optics))
        self._opened = self._held.enter_context(closing(opened))
        return [getattr(opened, fact) for fact in FACTS]

    def _examine(self, holder: str, name: str, board: Board) -> Any:
        self._reserve(holder, name)
        return examine(name, board)

    def _reserve(self, holder: str, name: str) -> None:
        if name.partition(":")[0] == "ssh":
            raise InputError("a board serves its own devices; reach another through ProxyJump")
        self._held.enter_context(take_lock("server", holder))

    def _allocate(self, named: Sequence[tuple[str, tuple[tuple[int, ...], int]]]) -> None:
        device, self._codec = self._device, Codec()
        buffers = {name: Buffer(*buffer) for name, buffer in named}
        self._require_room(
            sum(abs(device.bytes_for({name: each})) for name, each in buffers.items())
        )
        self._codec = Codec(device.allocate(buffers).values())

    def _write(self, array: Array) -> None:
        self._device.write(array, *unpack(self._incoming, [array]))

    def _read(self, *arrays: Array) -> None:
        self._require_room(sum(array.nbytes for array in arrays))
        self._outgoing = self._device.read(*arrays) if arrays else ()

    def _require_room(self, size: int) -> None:
        if size > self._capacity:
            raise DeviceError(
                f"the arrays take {size >> 20} MiB, and the device has {self._capacity >> 20} MiB; "
                "use smaller ones"
            )


def _describe(error: Exception) -> list[str]:
    kind = "input" if isinstance(error, InputError) else "device"
    named = str(error) if isinstance(error, LightloopError) else repr(error)
    return [kind, named[:2000]]
