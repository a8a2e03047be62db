"""Training by name, and fetching from a server on this machine."""

import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from PIL import Image

from medlit.core.errors import expect_failure
from medlit.datasets import registry
from medlit.datasets.cases import find_cases

CONTENT = b"synthetic bytes"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDLIT_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


@pytest.fixture
def published(tmp_path, monkeypatch, home):
    "The file that a local server offers. The registry then holds that one address and no other."
    (tmp_path / "set.npz").write_bytes(CONTENT)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, checksum = f"http://127.0.0.1:{server.server_port}/set.npz", f"md5:{hashlib.md5(CONTENT).hexdigest()}"
        entry = replace(registry.registry()["vessel_3d"], url=url, checksum=checksum)
        monkeypatch.setattr(registry, "registry", lambda: {"vessel_3d": entry})
        yield tmp_path / "set.npz"
        server.shutdown()


def write(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(path)


def test_every_absent_set_says_where_to_get_it(home, monkeypatch):
    monkeypatch.setattr("pooch.retrieve", lambda *args, **kwargs: pytest.fail("looking for data must not download"))
    assert len(registry.registry()) == 12
    for name, entry in registry.registry().items():
        assert entry.citation and entry.terms and entry.layout
        with expect_failure(entry.source):
            find_cases(name)


def test_a_download_is_found_by_name_unless_a_path_has_that_name(home, tmp_path):
    write(home / "aptos2019/train_images/0a.png", home / "aptos2019/test_images/0b.png")
    (home / "aptos2019/train.csv").write_text("id_code,diagnosis\n0a,2\n")
    (home / "aptos2019/sample_submission.csv").write_text("id_code,diagnosis\n0b,0\n")
    assert find_cases("aptos2019").table.label.tolist() == ["2"]
    write(tmp_path / "aptos2019/mine/1.png")
    assert find_cases("aptos2019").table.label.tolist() == ["mine"]


def test_fetch_once(published, home):
    assert registry.fetch("vessel_3d").read_bytes() == CONTENT
    published.unlink()
    assert registry.fetch("vessel_3d") == home / "vessel_3d/vesselmnist3d.npz"


def test_a_bad_download_leaves_no_file(published, home):
    published.write_bytes(b"something else")
    with expect_failure("does not match"):
        registry.fetch("vessel_3d")
    published.unlink()
    with expect_failure("404"):
        registry.fetch("vessel_3d")
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_fetch_never_replaces_the_users_file(published, home):
    mine = home / "vessel_3d/vesselmnist3d.npz"
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"mine")
    with expect_failure("checksum is not the publisher's"):
        registry.fetch("vessel_3d")
    assert mine.read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("name", "images", "groups", "test"),
    [("covid_ct", 746, 384, 203), ("ham10000", 10015, 7470, 2004), ("vessel_3d", 1908, 0, 382)],
)
def test_public_sets_need_no_options(real_data, name, images, groups, test):
    table = find_cases(name).table
    assert (len(table), len(set(table.group) - {""}), table.split.eq("test").sum()) == (images, groups, test)
