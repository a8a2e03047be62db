import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from medlit.core.errors import MedlitError
from medlit.datasets import cache
from medlit.datasets.cache import decode
from medlit.imaging.preprocessing import Preprocessing, load_image
from medlit.imaging.sources import find_sources

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 1, 16, 16), np.uint8)
SMALL = Preprocessing(16)
CHILD = """
import os, resource, signal, sys
from medlit.datasets.cache import decode
from medlit.imaging.preprocessing import Preprocessing
{}
print(decode(sys.argv[1:], Preprocessing(16)).n_decoded)
"""


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDLIT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    for row, image in enumerate(PIXELS):
        Image.fromarray(image[0]).save(tmp_path / f"data/{row:02d}.bmp")
    return find_sources(tmp_path / "data")


def start(sources, prelude=""):
    command = [sys.executable, "-c", CHILD.format(prelude), *sources]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def check(sources, n_decoded):
    images = decode(sources, SMALL)
    assert images.n_decoded == n_decoded and np.array_equal(images.take(range(12)), PIXELS)


def test_content_and_preprocessing_are_the_key(sources, tmp_path):
    check(sources, 12)
    check(find_sources(shutil.copytree(tmp_path / "data", tmp_path / "moved")), 0)
    assert decode(sources, Preprocessing(16, window="lung")).n_decoded == 12
    before = os.stat(sources[3])
    Image.fromarray(255 - PIXELS[3, 0]).save(sources[3])
    os.utime(sources[3], ns=(before.st_atime_ns, before.st_mtime_ns))
    images = decode(sources, SMALL)
    assert os.stat(sources[3]).st_size == before.st_size
    assert images.n_decoded == 1 and np.array_equal(images.take([3]), 255 - PIXELS[3:4])


def test_views_agree_with_load_image(sources):
    Image.new("RGB", (9, 5), (1, 2, 3)).save(sources[0])
    images = decode([*sources, sources[4]], SMALL).subset(np.array([12, 0]))
    loaded = [load_image(sources[row], SMALL) for row in (4, 0)]
    assert np.array_equal(images.take([0, 1]), [loaded[0].pixels.repeat(3, axis=0), loaded[1].pixels])
    assert images.headers == [image.header for image in loaded] and images.digests == [image.digest for image in loaded]
    assert np.array_equal(images.thumbnails, [image.thumbnail for image in loaded])
    assert decode(sources[1:], SMALL).channels == 1 and decode([], SMALL).take([]).shape == (0, 1, 16, 16)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_a_detached_data_file_is_part_of_the_key(sources, tmp_path, suffix):
    source, cube = str(tmp_path / f"a{suffix}"), Preprocessing(4, dims=3)
    sitk.WriteImage(sitk.GetImageFromArray(np.full((4, 4, 4), 7, np.uint8)), source)
    assert (decode([source], cube).take([0]) == 7).all()
    (tmp_path / "a.raw").write_bytes(bytes([9]) * 64)
    assert (decode([source], cube).take([0]) == 9).all()


def test_a_rewritten_archive_is_decoded_again(sources, tmp_path):
    for pixels in (255 - PIXELS, PIXELS):
        np.savez_compressed(tmp_path / "set.npz", train_images=pixels[:, 0])
        assert np.array_equal(decode(find_sources(tmp_path / "set.npz"), SMALL).take(range(12)), pixels)


def test_every_problem_is_listed_and_good_work_is_kept(sources):
    Path(sources[0]).write_text("not a picture")
    Path(sources[1]).write_text("not a picture")
    os.remove(sources[2])
    with pytest.raises(MedlitError, match="(?s)3 of 12.*00.bmp: is damaged.*01.bmp: is damaged.*02.bmp: no such file"):
        decode(sources, SMALL)
    assert decode(sources[3:], SMALL).n_decoded == 0


def test_a_file_that_changes_while_it_is_read_is_not_stored(sources, monkeypatch):
    original = Path(sources[0]).read_bytes()

    def overwrite_then_load(source, preprocessing):
        Image.new("L", (3, 3)).save(source)
        return load_image(source, preprocessing)

    with monkeypatch.context() as patch, pytest.raises(MedlitError, match="changed while"):
        patch.setattr(cache, "load_image", overwrite_then_load)
        decode(sources[:1], SMALL)
    Path(sources[0]).write_bytes(original)
    check(sources, 12)


@pytest.mark.parametrize(
    "damage, n_decoded", [(lambda b: b[:-1], 1), (lambda b: bytes(9) + b[9:], 1), (lambda b: b"", 12)]
)
def test_damaged_entries_are_decoded_again(sources, tmp_path, damage, n_decoded):
    check(sources, 12)
    (path,) = tmp_path.glob("cache/decoded/*/pixels")
    path.write_bytes(damage(path.read_bytes()))
    check(sources, n_decoded)
    check(sources, 0)


def test_two_processes_share_the_work(sources):
    children = [start(sources), start(sources[::-1])]
    assert sorted(child.communicate()[0] for child in children) == ["0\n", "12\n"]
    check(sources, 0)


def test_a_kill_between_pixels_and_index_leaves_a_sound_cache(sources):
    decode(sources[:4], SMALL)
    child = start(sources, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert child.communicate()[0] == "" and child.returncode == -9
    check(sources, 8)


def test_a_full_disk_is_a_clear_error_and_leaves_a_sound_cache(sources):
    decode(sources[:4], SMALL)
    child = start(sources, "resource.setrlimit(resource.RLIMIT_FSIZE, (14000, 14000))")
    assert "MedlitError: Cannot use the cache" in child.communicate()[1]
    check(sources, 8)


def test_the_cache_is_private_and_quiet(sources, tmp_path, capsys):
    check(sources, 12)
    paths = list((tmp_path / "cache").rglob("*"))
    assert paths and not any(path.stat().st_mode & 0o077 for path in paths) and capsys.readouterr() == ("", "")
