"""`ssh://`, through a real sshd on loopback."""

import json
import shlex
import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lightloop as ll
from host.tests.sshd import running_sshd, wait_for
from lightloop.board.lock import take_lock
from lightloop.calibration.session import Session
from lightloop.cli import main
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Buffer, open_device
from lightloop.device.operations import Loop, Multiply, Stream
from lightloop.diagnostics.verify import profile_step
from lightloop.remote import connection, link, protocol
from lightloop.reservoir.assembly import build_network, resolve
from lightloop.reservoir.trainer import Trainer, initial_parameters

BOARD, BENCH = BOARDS["pynq-z2"], Calibration(delay=17)
TRAIN = "train --nodes 16 --layers 2 --limit 48 --batch 16 --epochs 2 --patch 14 --stride 7"
OPTICS = {"latency": 61, "delay": 34, "feedback_gain": 0.4, "v_pi": 0.3, "bias": 1.0}
OPTICS |= {"drift": 1.0, "slow_span": 9.0}
#: What TCP over gigabit Ethernet carries, less 1 % for SSH's own packets.
GIGABIT_BYTES_PER_SECOND = 125e6 * 1448 / 1538 * 0.99


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("board")) as server:
        yield server


def lightloop(capsys, line, *more, status=0):
    found = main([*line.split(), *map(str, more), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert found == status, report
    return report


def remote(sshd, name="model", calibration=BENCH):
    return closing(open_device(f"{sshd.url}/{name}", BOARD, calibration))


def one_batch(sshd, **settings):
    """The round trips and bytes of a training step, and the network."""
    with closing(Session(f"{sshd.url}/model")) as session:
        chosen, device = resolve({"feed": "patches", **settings}, session), session.device
        network = build_network(chosen, device.board, 49, 100, 10, 1.7)
        trainer = Trainer(network, initial_parameters(network), device, chosen.batch)
        ssh = device.connection
        device.read()
        trips, moved = ssh.round_trips, ssh.link.bytes_sent + ssh.link.bytes_received
        inputs, labels = np.ones((chosen.batch, 49, 100), np.int8), np.zeros(chosen.batch, int)
        trainer.train(inputs, labels, 1, 1e-3, 0.1)
        moved = ssh.link.bytes_sent + ssh.link.bytes_received - moved
        return ssh.round_trips - trips, moved, network, device.calibration


@pytest.mark.parametrize(("served", "local"), [("model",) * 2, ("rtl", "model"), ("ideal",) * 2])
def test_the_weights_are_those_of_a_local_run(sshd, capsys, tmp_path, served, local):
    far = lightloop(capsys, TRAIN, "--device", f"{sshd.url}/{served}", "--out", tmp_path / "far")
    near = lightloop(capsys, TRAIN, "--device", local, "--out", tmp_path / "near")
    assert far["weights_sha256"] == near["weights_sha256"]
    assert far["test_accuracy"] == near["test_accuracy"]


def test_a_default_batch_takes_two_round_trips_and_less_time_than_the_fabric(sshd):
    trips, moved, _, _ = one_batch(sshd)
    weights = (101 + 203 + 2 * 10 * 49) * 202
    assert trips == 2
    assert moved == pytest.approx(128 * 49 * 100 + (1 + 4) * weights, rel=0.01)
    # The fabric cannot beat one product per MAC and clock, for masking and its gradient alone.
    least = 128 * 49 * 2 * (101 + 203) * 202 / BOARD.core.macs / BOARD.fabric_hz
    assert moved / GIGABIT_BYTES_PER_SECOND < least


@pytest.mark.slow
@pytest.mark.parametrize("board", ["pynq-z2", "red-pitaya"])
def test_the_link_is_quicker_than_the_simulated_fabric(sshd, board):
    _, moved, network, calibration = one_batch(sshd, board=board)
    _, profile = profile_step(network, open_device("rtl", BOARDS[board], calibration), 128)
    assert moved / GIGABIT_BYTES_PER_SECOND < profile.values()["fabric_seconds"]


def test_a_bench_is_calibrated_as_it_is_locally(sshd, capsys, tmp_path):
    (tmp_path / "bench.toml").write_text("".join(f"{k} = {v}\n" for k, v in OPTICS.items()))
    line = f"calibrate --optics {tmp_path}/bench.toml --out {tmp_path}/record.json --device"
    far, near = (lightloop(capsys, line, device) for device in (f"{sshd.url}/model", "model"))
    assert far == near
    assert (far["latency"], far["delay"]) == (OPTICS["latency"], OPTICS["delay"])


@pytest.mark.parametrize(("actuator", "spread"), [("dac", 0), ("slow", 0), ("dac", 1)])
def test_tracking_drift_and_held_drives_add_no_round_trip(sshd, actuator, spread, monkeypatch):
    data, trips = ll.load("mnist-sample", 48), []
    sizes = {"nodes": 16, "batch": 16, "epochs": 2, "patch": 14, "stride": 7, "progress": False}
    sizes |= {"drive_spread": spread}
    bench = {"board": "red-pitaya", "actuator": actuator, "optics": OPTICS}

    def counted(half):
        def call(trainer, *arguments):
            ssh = trainer.device.device.connection
            before, result = ssh.round_trips, half(trainer, *arguments)
            trips.append(ssh.round_trips - before)
            return result

        return call

    near = ll.DeepReservoir(**sizes, **bench).fit(data.x_train, data.y_train)
    for half in ("sum_gradients", "descend"):
        monkeypatch.setattr(Trainer, half, counted(getattr(Trainer, half)))
    with ll.DeepReservoir(device=f"{sshd.url}/model", **sizes, **bench) as far:
        far.fit(data.x_train, data.y_train)
    assert trips == [1, 1] * 6
    assert far.run.weights_sha256 == near.run.weights_sha256
    assert far.run.bench == near.run.bench and far.run.bench["drift"]["corrected"] > 0.05


def test_calls_arrive_in_order_and_errors_with_the_next_read(sshd):
    random = np.random.default_rng(0)
    with remote(sshd) as device:
        shapes = {"a": Buffer((1500, 1500), 8), "b": Buffer((9, 4), 8), "out": Buffer((5, 4), 32)}
        a, b, out = device.allocate(shapes).values()
        x, y = (random.integers(-128, 128, array.shape) for array in (a, b))
        device.write(a.T, x.T)  # three frames
        device.write(b[::-1], y[::-1])
        device.run([Multiply(a[20:10:-2, 3:12], b, out, accumulate=True)] * 3000)  # three messages
        assert device.connection.round_trips == 1
        found = device.read(a, out[:0], out.T)
        assert (found[0] == x).all() and (3000 * x[20:10:-2, 3:12] @ y == found[2].T).all()

        device.run([Multiply(a[:5, :8], b, out)])
        device.run([Multiply(a[:5, :9], b, out)])
        with pytest.raises(ll.InputError, match=r"on board: cannot multiply \(5, 8\)"):
            device.read(out)
        assert (device.read(out)[0] == found[2].T).all()  # nothing ran on a failure's result

        with pytest.raises(ll.InputError, match="outside the device's buffers"):
            device.read(np.zeros(3, np.int8))
        for request, message in {
            ("read", '{"view": [1, 30, [7], [1]]}'): "outside its buffer",
            ("read", '{"view": [1, 0, [99999, 99999], [0, 0]]}'): "the device has 4096 MiB",
            ("allocate", '[["huge", [[99999, 99999], 8]]]'): "the device has 4096 MiB",
            ("__class__", "0"): "unknown request",
        }.items():
            with pytest.raises(ll.LightloopError, match=message):
                call = device.connection.ask if request[0] == "read" else device.connection.tell
                call(request[0], json.loads(request[1]))
                device.read()


def test_one_user_at_a_time(sshd, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "alice")
    with remote(sshd) as first:
        monkeypatch.setenv("SUDO_USER", "bob")
        with pytest.raises(ll.DeviceError, match="in use by alice@"):
            remote(sshd, "rtl")
        assert first.read() == []
    monkeypatch.setenv("LIGHTLOOP_LOCKS", str(sshd.folder))
    take_lock("server", "bob").close()
    with pytest.raises(ll.DeviceError, match="is closed"):
        first.read()


@pytest.mark.parametrize(
    "fate",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)],
    ids=["closed", "silent"],
)
def test_a_link_that_drops_in_mid_list_rests_the_dac(sshd, tmp_path, monkeypatch, fate):
    """A stopped ssh is a pulled cable: neither end's pipe closes."""
    script = Path(__file__).with_name("watched_server.py")
    monkeypatch.setenv("LIGHTLOOP_SERVE", shlex.join([sys.executable, str(script), str(tmp_path)]))
    with remote(sshd, "rtl", replace(BENCH, rest_drive=0.25)) as device:
        drive, out = device.allocate(dict.fromkeys("ab", Buffer((1, 1 << 20), 8))).values()
        device.write(drive, -100)
        device.run([Stream(drive, out, Loop("optical", 17, 0.9, 8, 8, hold=255), 0.0)])  # minutes
        wait_for((tmp_path / "streaming").exists, "streaming")
        device.connection._ssh.send_signal(fate)
        if fate == signal.SIGSTOP:
            wait_for((tmp_path / "end.json").exists, "the board's noticing by itself", 15)
            monkeypatch.setattr(link, "MISSED_BEATS", 2)
        cause = "nothing arrived" if fate == signal.SIGSTOP else "the connection closed"
        with pytest.raises(ll.DeviceError, match=rf"link to board dropped \({cause}.*resume"):
            device.read(out)
    wait_for((tmp_path / "end.json").exists, "the server's end", 15)
    assert json.loads((tmp_path / "end.json").read_text()) == {"dac": [32], "busy": 0, "lists": 0}
    monkeypatch.setenv("LIGHTLOOP_LOCKS", str(sshd.folder))
    take_lock("server", "the next user").close()


def test_a_run_resumes_after_a_dropped_link(sshd, capsys, tmp_path, monkeypatch):
    ask = connection.Connection.ask

    def drop_in_the_second_epoch(self, *request, **limits):
        record = tmp_path / "far" / "run.json"
        if record.exists() and json.loads(record.read_text())["history"]:
            self._ssh.kill()
        return ask(self, *request, **limits)

    with monkeypatch.context() as patch:
        patch.setattr(connection.Connection, "ask", drop_in_the_second_epoch)
        far = ("--device", f"{sshd.url}/model", "--out", tmp_path / "far")
        assert "link to board dropped" in lightloop(capsys, TRAIN, *far, status=1)["error"]
    resumed = lightloop(capsys, "train --resume", tmp_path / "far")
    whole = lightloop(capsys, TRAIN, "--out", tmp_path / "near")
    assert resumed["weights_sha256"] == whole["weights_sha256"]


def test_another_release_is_refused_by_name(sshd, monkeypatch):
    theirs = protocol.release()
    monkeypatch.setattr(protocol, "version", lambda name: "9.9")
    with pytest.raises(ll.DeviceError, match=r"this PC has 9\.9 .*same wheel") as refusal:
        remote(sshd)
    assert f"board has Lightloop {theirs}" in str(refusal.value)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("LIGHTLOOP_SERVE", "no-such-program", "not found.*install Lightloop there"),
        ("LIGHTLOOP_SERVE", "yes", "cannot start Lightloop on board"),
        ("LIGHTLOOP_SERVE", "echo sudo: a password is required >&2; exit 1", "password.*sudo rule"),
        ("LIGHTLOOP_SSH", "no-such-ssh", "install OpenSSH's client"),
    ],
)
def test_a_failed_start_is_named(sshd, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ll.DeviceError, match=message):
        remote(sshd)


def test_a_refused_login_is_named(sshd):
    with pytest.raises(ll.DeviceError, match=r"Permission denied.*plain ssh"):
        open_device(f"ssh://no-such-user@{sshd.url.partition('@')[2]}", BOARD, BENCH)


def test_the_devices_name_stays_data(sshd, tmp_path):
    with pytest.raises(ll.InputError, match=r"on board: unknown device '\$\(touch"):
        remote(sshd, f"$(touch {tmp_path}/ran); touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_pynq_is_served_through_sudo_and_a_talkative_login_shell(sshd, capsys):
    """This sudo only records its arguments, and the profile stands in for the image's."""
    sudo = sshd.folder / "bin" / "sudo"
    sudo.parent.mkdir()
    sudo.write_text('#!/bin/sh\necho "$*" > ~/sudo.log; shift; exec env PATH=/usr/bin:/bin "$@"\n')
    sudo.chmod(0o755)
    (sshd.folder / ".bash_profile").write_text(
        f"printf 'Welcome\\nto PYNQ'; PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH"
    )
    report = lightloop(capsys, "doctor --device", sshd.url, status=1)
    checks = {check["name"]: check for check in report["checks"]}
    assert checks["link"]["status"] == "ok"
    assert checks["board design"]["status"] == "failed"
    assert "PYNQ finds no board" in checks["board design"]["found"]
    allowed = (sshd.folder / "sudo.log").read_text().removeprefix("-n ")
    assert f"NOPASSWD: {allowed}" in (Path(__file__).parents[2] / "docs/remote.md").read_text()
