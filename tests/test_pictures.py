import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from medlit.core.errors import MedlitError
from medlit.imaging.phantoms import phantoms
from medlit.imaging.preprocessing import Preprocessing, load_image
from medlit.imaging.sources import find_sources, read_header

GREY = (phantoms(1, size=48).pixels[0, 0, 8:40] // 2 + 20).astype(np.uint8)  # neither square nor of full range
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)
RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def load(path, size=24, window=None):
    return load_image(str(path), Preprocessing(size, window=window))


def save(path, values, **options):
    Image.fromarray(values).save(path, **options)
    return path


@pytest.mark.parametrize(
    "values, mode, name",
    [
        (GREY, "RGB", "a.png"),
        (GREY, "RGBA", "a.png"),
        (GREY, "LA", "a.png"),
        (GREY, "P", "a.png"),
        (GREY, "P", "a.gif"),
        (GREY, "CMYK", "a.tif"),
        (GREY, "L", "A.BMP"),
        (GREY, "L", "a.jp2"),
        (GREY, "L", "肺 é::1.TIFF"),
        (COLOUR, "RGBA", "a.png"),
        (COLOUR, "CMYK", "a.tif"),
    ],
)
def test_every_form_gives_the_same_pixels(tmp_path, values, mode, name):
    Image.fromarray(values).convert(mode).save(tmp_path / name)
    assert find_sources(tmp_path) == [str(tmp_path / name)]
    loaded, plain = load(tmp_path / name), load(save(tmp_path / "plain.png", values))
    assert loaded.pixels.shape == (1 if values is GREY else 3, 24, 24)
    assert np.array_equal(loaded.pixels, plain.pixels) and loaded.digest == plain.digest
    assert np.array_equal(loaded.thumbnail, load(tmp_path / "plain.png", size=7).thumbnail)


@pytest.mark.parametrize("name, dtype", [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<u2")])
def test_eight_bits_widened_to_sixteen_are_the_same_picture(tmp_path, name, dtype):
    wide = load(save(tmp_path / name, (GREY.astype(np.uint16) * 257).astype(dtype)))
    assert np.array_equal(wide.pixels, load(save(tmp_path / "plain.png", GREY)).pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("tag, stored", [(2, GREY[:, ::-1]), (3, GREY[::-1, ::-1]), (5, GREY.T), (6, np.rot90(GREY))])
def test_exif_orientation_is_applied(tmp_path, suffix, tag, stored):
    exif = Image.Exif()
    exif[0x0112] = tag
    path = save(tmp_path / f"a{suffix}", stored, exif=exif, **({"quality": 100} if suffix == ".jpg" else {}))
    difference = load(path).pixels.astype(int) - load(save(tmp_path / "plain.png", GREY)).pixels
    assert np.abs(difference).max() <= (suffix == ".jpg")
    assert read_header(str(path)).shape == GREY.shape


@pytest.mark.parametrize(
    "name, values",
    [
        ("twelve.png", (RAMP * 4080).round().astype(np.uint16)),
        ("offset.png", (RAMP * 2550 + 31744).round().astype(np.uint16)),
        ("float.tif", (RAMP - 0.5).astype(np.float32)),
    ],
)
def test_deep_pictures_fill_the_grey_scale(tmp_path, name, values):
    loaded = load(save(tmp_path / name, values), size=16)
    assert loaded.pixels.ravel().tolist() == list(range(256)) and loaded.header.deep


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_colour_keeps_its_depth(tmp_path, name):
    values = (np.stack([RAMP, 1 - RAMP, RAMP.T], axis=-1) * 4080).round().astype(np.uint16)
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=True), str(tmp_path / name))
    assert np.array_equal(load(tmp_path / name, size=16).pixels, values.transpose(2, 0, 1) // 16)


def test_windows_act_on_depth_and_spare_eight_bit_pictures(tmp_path):
    values = np.arange(1000, 1256, dtype=np.uint16).reshape(16, 16)
    values[0, 0], values[-1, -1] = 0, 60000
    deep = save(tmp_path / "deep.png", values)
    assert load(deep, 16, "1127.5,255").pixels.ravel().tolist() == list(range(256))
    with pytest.raises(MedlitError, match="deep.png: is unsigned"):
        load(deep, window="lung")
    plain = save(tmp_path / "plain.png", GREY)
    assert np.array_equal(load(plain, window="brain").pixels, load(plain).pixels)


def test_what_is_transparent_is_not_seen(tmp_path):
    erased = np.dstack([GREY, np.where(np.arange(48) < 24, 0, 255).astype(np.uint8) * np.ones_like(GREY)])
    pixels = load(save(tmp_path / "a.png", erased), size=48).pixels
    assert not pixels[..., :24].any() and pixels[..., 24:].all()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".gif", ".webp", ".jp2"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_files_are_errors(tmp_path, suffix, kept):
    path = save(tmp_path / f"cut{suffix}", COLOUR)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert find_sources(tmp_path) == [str(path)]
    with pytest.raises(MedlitError, match=f"cut{suffix}: "):
        load(path)


def test_nan_and_pages_are_refused(tmp_path):
    with pytest.raises(MedlitError, match="nan.tif: holds NaN"):
        load(save(tmp_path / "nan.tif", np.where(RAMP > 0.5, np.nan, RAMP).astype(np.float32)))
    with pytest.raises(MedlitError, match="pages.tif: holds several pages"):
        load(save(tmp_path / "pages.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)]))


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_huge_pictures_are_refused_from_the_header(tmp_path, side):
    path = save(tmp_path / "huge.png", GREY)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(MedlitError, match="huge.png: .*limit.*80,000,000"):
        load(path)


def test_finding_passes_over_clutter_and_follows_links_once(tmp_path):
    for name in ["a/x.png", "a/.hidden.png", "__MACOSX/a/x.png", ".git/x.png", "a/Thumbs.db", "labels.csv", "README"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to(tmp_path / "a")
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    assert find_sources(tmp_path) == [str(tmp_path / name) for name in ["a/x.png", "b/x.png", "gone.png"]]
    with pytest.raises(MedlitError, match="absent: no such file"):
        find_sources(tmp_path / "absent")


@pytest.mark.parametrize("settings", [(0,), (9999,), (32, 4), (32, 2, "1,2,3"), (32, 2, "nan,5"), (32, 2, "")])
def test_bad_settings_are_refused(settings):
    with pytest.raises(MedlitError, match="size|dimensions|window"):
        Preprocessing(*settings)


def test_loading_a_picture_imports_no_heavy_library(tmp_path):
    code = (
        "import sys; from medlit.imaging.preprocessing import Preprocessing, load_image;"
        "load_image(sys.argv[1], Preprocessing(8)); print({'torch', 'SimpleITK', 'pydicom'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, save(tmp_path / "a.png", GREY)], text=True) == "set()\n"
