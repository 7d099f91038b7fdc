"""Named data sets, from a server on this machine that stands in for each real one."""

import hashlib
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import lightloop as ll
from host.tests.test_cifar import pack, write_batches
from host.tests.test_data import IDX_NAMES, assert_whole, write_idx
from lightloop.cli import main
from lightloop.data.readers.downloads import DOWNLOADS, Download


class Site(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/busy/"):
            self.send_error(503)
        elif self.server.online:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """It has small files under the real names, and their checksums replace the real ones."""
    folder = tmp_path / "site"
    pack(write_batches(folder)).rename(folder / "cifar-10-binary.tar.gz")
    write_idx(folder, "{}.gz".format)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIGHTLOOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Site, directory=folder)) as server:
        server.requests, server.online = [], True
        for name, real in DOWNLOADS.items():
            md5 = {file: hashlib.md5((folder / file).read_bytes()).hexdigest() for file in real.md5}
            url = f"http://127.0.0.1:{server.server_port}/"
            monkeypatch.setitem(DOWNLOADS, name, Download((url,), md5))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_set_is_fetched_once(site):
    for _ in range(2):
        assert_whole(ll.load("mnist"))
        assert_whole(ll.load("fashion-mnist"))
        assert ll.load("cifar-10").x_train.shape == (10, 32, 32, 3)
        assert len(site.requests) == 4 + 4 + 1


def test_a_wrong_download_is_not_kept_and_a_damaged_copy_is_replaced(site, tmp_path):
    name = f"{IDX_NAMES[0]}.gz"
    served, cached = tmp_path / "site" / name, tmp_path / "cache" / "mnist" / name
    content = served.read_bytes()
    served.write_text("<html>Please log in</html>")
    with pytest.raises(ll.InputError, match=f"{name} could not .* checksum is wrong"):
        ll.load("mnist")
    assert not list(cached.parent.iterdir())
    served.write_bytes(content)
    cached.write_bytes(content[:-1])
    assert_whole(ll.load("mnist"))


def use_mirrors(monkeypatch, *folders):
    (url,), md5 = DOWNLOADS["mnist"]
    monkeypatch.setitem(DOWNLOADS, "mnist", Download(tuple(url + each for each in folders), md5))


def test_a_mirror_that_fails_or_sends_another_file_is_passed_over(site, tmp_path, monkeypatch):
    (tmp_path / "site" / "wrong").mkdir()
    (tmp_path / "site" / "wrong" / f"{IDX_NAMES[0]}.gz").write_text("<html>Moved</html>")
    use_mirrors(monkeypatch, "busy/", "wrong/", "")
    assert_whole(ll.load("mnist"))
    assert len(site.requests) == 2 + 4


def test_the_refusal_gives_each_mirrors_status(monkeypatch, capsys):
    use_mirrors(monkeypatch, "busy/", "gone/")
    with pytest.raises(ll.InputError, match=r"busy/: HTTP 503 Service Unav.*gone/: HTTP 404"):
        ll.load("mnist")
    assert main(["train", "--data", "mnist"]) != 0
    assert "HTTP 404" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(ll.InputError, match=r"cannot be written .* LIGHTLOOP_CACHE"):
        ll.load("mnist")


def test_offline_the_message_says_what_to_copy_where_and_that_works(site, tmp_path):
    site.online, cache = False, tmp_path / "cache" / "mnist"
    with pytest.raises(ll.InputError, match="offline") as refusal:
        ll.load("mnist")
    assert all(str(part) in str(refusal.value) for part in (*IDX_NAMES, site.server_port, cache))
    for name in DOWNLOADS["mnist"].md5:
        shutil.copy(tmp_path / "site" / name, cache)
    assert_whole(ll.load("mnist"))


def test_without_pooch_a_folder_of_that_name_serves(site, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(ll.InputError, match=r"needs the package pooch.*give their folder"):
        ll.load("mnist")
    (tmp_path / "site").rename("mnist")
    assert_whole(ll.load("mnist"))
    assert not site.requests
