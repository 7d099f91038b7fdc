"""Addresses, frames and views, with no ssh between the ends."""

import json
import os
import struct
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Device
from lightloop.device.operations import Loop, Stream
from lightloop.errors import InputError
from lightloop.remote import link
from lightloop.remote.client import Remote
from lightloop.remote.connection import Address
from lightloop.remote.link import MAX_FRAME, Link, LinkError
from lightloop.remote.protocol import Codec

quickly = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def across(value, near, far):
    return far.decode(json.loads(json.dumps(near.encode(value))))


def pipe():
    source, sink = os.pipe()
    return os.fdopen(source, "rb", 0), os.fdopen(sink, "wb", 0)


def frame(data):
    return struct.pack("<I", len(data)) + data


def test_every_method_of_a_device_is_forwarded_or_delegated():
    methods = [name for name, value in vars(Device).items() if callable(value) and name[0] != "_"]
    assert "read" in methods
    inherited = [name for name in methods if getattr(Remote, name) is getattr(Device, name)]
    # The counters stay on the board, and sizes follow from `dtype`.
    assert inherited == ["counters", "bytes_for"]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("ssh://xilinx@192.0.2.9", ("xilinx", "192.0.2.9", None, "pynq")),
        ("ssh://lab-board/", (None, "lab-board", None, "pynq")),
        ("ssh://a.b@uni@[fe80::1%eth0]:2222/rtl", ("a.b@uni", "fe80::1%eth0", "2222", "rtl")),
        ("ssh://me@b/pynq:/my files/a@b.bit", ("me", "b", None, "pynq:/my files/a@b.bit")),
    ],
)
def test_addresses(name, parts):
    assert Address.parse(name) == parts


@pytest.mark.parametrize(
    "rest",
    [
        *("", "me@", "-oProxyCommand=x", "me@-v", "-v@board", "board;id", "$(id)", "`id`@board"),
        *("a b", "board\n", "me:secret@board", "board:0", "board:65536", "board:x", "%h"),
    ],
)
def test_what_is_no_address_is_refused(rest):
    with pytest.raises(InputError, match="write ssh://USER@HOST"):
        Address.parse(f"ssh://{rest}")


def test_the_host_follows_the_options_and_the_command_is_constant(monkeypatch):
    monkeypatch.delenv("LIGHTLOOP_SERVE", raising=False)
    one, other = (Address.parse(f"ssh://me@board/pynq:{path}").command() for path in ("a", "'; b"))
    assert one == other and one[-3:-1] == ["--", "board"]


@quickly
@given(basic_indices((4, 5, 6), allow_newaxis=True, min_dims=1), st.booleans())
def test_a_view_names_the_same_elements_at_the_far_end(index, transposed):
    near, far = np.zeros((4, 5, 6), np.int16), np.arange(120, dtype=np.int16).reshape(4, 5, 6)
    view, expected = (a[index].T if transposed else a[index] for a in (near, far))
    spare = np.zeros(3, np.int16)
    assert np.array_equal(across(view, Codec([spare, near]), Codec([spare, far])), expected)


@quickly
@given(
    st.integers(-3, 26),
    st.lists(
        st.tuples(st.integers(1, 5), st.integers(-9, 9) | st.sampled_from([2**61, -(2**62)])),
        min_size=1,
        max_size=3,
    ).filter(lambda axes: all(n > 1 or abs(step) < 10 for n, step in axes)),
)
def test_a_view_is_accepted_exactly_if_every_element_is_in_its_buffer(first, axes):
    shape, steps = zip(*axes, strict=True)
    places = [first + sum(map(int.__mul__, index, steps)) for index in np.ndindex(shape)]
    codec, view = Codec([np.arange(24, dtype=np.int32)]), {"view": [0, first, shape, steps]}
    if all(0 <= place < 24 for place in places):
        assert codec.decode(view).ravel().tolist() == places
    else:
        with pytest.raises(InputError, match="outside its buffer"):
            codec.decode(view)


def test_records_and_numpy_scalars_cross_unchanged():
    codec, calibration = Codec([np.zeros((2, 8), np.int8)]), Calibration(9, snr_db=float("inf"))
    for record in (*BOARDS.values(), replace(calibration, latency=np.int64(5), bias=0.1 + 0.2)):
        assert across(record, codec, codec) == record
    (rows,) = codec.buffers
    loop = Loop("digital", 99, np.float32(0.3), 8, 8, average=np.True_)
    found = across(Stream(rows[:1], rows[1:], loop, 0.1, 2**40), codec, codec)
    assert (found.loop, found.phase, found.key, found.table) == (loop, 0.1, 2**40, None)


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (struct.pack("<I", MAX_FRAME + 1), "a frame has 1048577 bytes"),
        (frame(b"[0, 11]"), "11 bytes of data, and the most is 10"),
        (frame(b"[0, -1]"), "-1 bytes of data"),
        (frame(b"[0, 2]") + frame(b"abc"), "more data than it declared"),
        (frame(b"[0, 2]") + frame(b"a"), "the connection closed"),
        (frame(b"\x80\x04K\x01."), "damaged"),
        (frame(b"[" * 50_000), "damaged"),
        (frame(b"7"), "damaged"),
    ],
    ids=range(8),
)
def test_bad_frames_are_named(sent, message):
    source, sink = pipe()
    with sink:
        sink.write(sent)
    with pytest.raises(LinkError, match=message):
        Link(source, sink, lambda: None).receive(10)


def test_an_idle_link_stays_up_and_a_silent_one_is_lost(monkeypatch):
    monkeypatch.setattr(link, "BEAT", 0.02)
    (a_in, b_out), (b_in, a_out), lost = pipe(), pipe(), threading.Event()
    a, b = Link(a_in, a_out, lost.set), Link(b_in, b_out, lambda: None)
    time.sleep(2 * link.BEAT * link.MISSED_BEATS)
    b.send("still here", [np.array([1, 2], np.uint8)])
    assert a.receive(2) == ("still here", b"\1\2") and not lost.is_set()
    with b._sending:
        assert lost.wait(10)
    with a_out, b_out, pytest.raises(LinkError, match=r"nothing arrived for 0\.4 s"):
        a.receive(0)
