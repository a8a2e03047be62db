import struct
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk

from medlit.core.errors import MedlitError
from medlit.imaging import medmnist
from medlit.imaging.preprocessing import Preprocessing, load_image
from medlit.imaging.sources import find_sources, read_header, read_npz_labels, read_scan

VALUES = np.random.default_rng(0).integers(-1000, 1000, (10, 24, 30)).astype(np.int16)
BYTES = VALUES.astype(np.uint8)


def write(path, values=VALUES, spacing=(0.7, 0.9, 2.5), orientation="LPS", **options):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing(spacing)
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), str(path), **options)
    return str(path)


def load(source, size=16, dims=3, window=None):
    return load_image(str(source), Preprocessing(size, dims, window))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("orientation", ["RAS", "PIL", "SRP"])
def test_one_volume_in_any_form_gives_the_same_pixels(tmp_path, suffix, orientation):
    source = write(tmp_path / f"é{suffix}", orientation=orientation)
    assert find_sources(tmp_path) == [source] and read_header(source).shape == VALUES.shape
    assert np.array_equal(read_scan(source).values, VALUES)
    loaded, plain = load(source), load(write(tmp_path / "plain.mha"))
    assert np.array_equal(loaded.pixels, plain.pixels) and loaded.digest == plain.digest


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_upper_case_extensions(tmp_path, suffix):
    write(tmp_path / f"a{suffix}")
    (tmp_path / f"a{suffix}").rename(tmp_path / f"B{suffix.upper()}")
    assert np.array_equal(read_scan(*find_sources(tmp_path)).values, VALUES)


def test_a_ball_stays_a_ball(tmp_path):
    z, y, x = np.ogrid[:15, :40, :80]
    ball = ((z - 7) * 2) ** 2 + (y - 19.5) ** 2 + ((x - 39.5) / 2) ** 2 < 12**2
    pixels = load(write(tmp_path / "mask.nrrd", ball.astype(np.uint8), (0.5, 1, 2)), size=40).pixels[0]
    assert np.allclose(np.cov(np.nonzero(pixels > 127)), np.eye(3) * 12**2 / 5, atol=1.5)


def test_windows_apply_to_volumes(tmp_path):
    source = write(tmp_path / "a.nii", np.full((4, 4, 4), 16, np.int16), (1, 1, 1))
    assert (load(source, window="brain").pixels == 51).all()


def test_a_nifti_file_is_not_confused_with_its_neighbour(tmp_path):
    write(tmp_path / "a.nii", -VALUES)
    assert np.array_equal(read_scan(write(tmp_path / "a.nii.gz")).values, VALUES)


def test_nifti_rescale_is_applied(tmp_path):
    data = bytearray(open(write(tmp_path / "a.nii"), "rb").read())
    data[112:120] = struct.pack("<ff", 2, -5)
    (tmp_path / "a.nii").write_bytes(data)
    assert np.array_equal(read_scan(str(tmp_path / "a.nii")).values, VALUES * 2 - 5)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compressed", [False, True])
def test_bad_volumes_are_errors(tmp_path, suffix, compressed):
    nan = np.where(VALUES > 990, np.nan, VALUES).astype(np.float32)
    with pytest.raises(MedlitError, match="holds NaN"):
        load(write(tmp_path / f"nan{suffix}", nan, useCompression=compressed))
    sitk.WriteImage(sitk.JoinSeries([sitk.GetImageFromArray(VALUES)] * 2), str(tmp_path / f"time{suffix}"), compressed)
    with pytest.raises(MedlitError, match="is 4D"):
        load(tmp_path / f"time{suffix}")
    cut = tmp_path / f"cut{suffix}"
    write(cut, useCompression=compressed)
    for length in (cut.stat().st_size * 3 // 4, 50):
        cut.write_bytes(cut.read_bytes()[:length])
        with pytest.raises(MedlitError, match=f"cut{suffix}: "):
            load(cut)


def test_dimensions_must_match(tmp_path):
    with pytest.raises(MedlitError, match="a.nii: is a 3D image, where 2D"):
        load(write(tmp_path / "a.nii"), dims=2)
    sitk.WriteImage(sitk.GetImageFromArray(VALUES[0]), str(tmp_path / "flat.nrrd"))
    for source in (write(tmp_path / "slice.nii", VALUES[:1]), str(tmp_path / "flat.nrrd")):
        assert np.array_equal(read_scan(source).values, VALUES[0])
        with pytest.raises(MedlitError, match="is a 2D image, where 3D"):
            load(source)


@pytest.mark.parametrize(
    "size, data, words",
    [
        ("2000 2000 2000", "LOCAL", "limit"),
        ("2 2 2", "../other.raw", "not one file"),
        ("2 2 2", "gone.raw", "gone.raw"),
    ],
)
def test_headers_are_refused_before_any_voxel_is_read(tmp_path, size, data, words):
    (tmp_path / "other.raw").write_bytes(bytes(8))
    (tmp_path / "scans").mkdir()
    path = tmp_path / "scans/a.mhd"
    path.write_text(f"NDims = 3\nDimSize = {size}\nElementType = MET_UCHAR\nElementDataFile = {data}\n")
    with pytest.raises(MedlitError, match=words):
        read_header(str(path))


@pytest.mark.parametrize(
    "images, dims, channels",
    [(BYTES, 2, 1), (BYTES.reshape(10, 24, 10, 3), 2, 3), (np.asfortranarray(BYTES.reshape(10, 6, 12, 10)), 3, 1)],
)
def test_medmnist_archives(tmp_path, images, dims, channels):
    path, labels = tmp_path / "set.npz", np.arange(10)[:, None] % 2
    np.savez_compressed(path, train_images=images, train_labels=labels, test_images=images[8:], test_labels=labels[8:])
    rows = read_npz_labels(path)
    assert [row[0] for row in rows] == find_sources(path) == find_sources(tmp_path)
    assert rows[-1] == (f"{path}::test/1", "1", "test")
    before = medmnist._unpack.cache_info().misses
    assert all(np.array_equal(read_scan(row[0]).values, image) for row, image in zip(rows[:10], images, strict=True))
    assert medmnist._unpack.cache_info().misses == before + 1
    assert load(rows[0][0], dims=dims).pixels.shape == (channels, *[16] * dims)


@pytest.mark.parametrize(
    "arrays, words",
    [
        (dict(train_images=BYTES, train_labels=np.zeros((10, 14))), "multi-label"),
        (dict(train_images=BYTES, train_labels=np.zeros(9)), "10 train_images and 9 train_labels"),
        (dict(train_images=BYTES, train_labels=np.array([{}] * 10)), "never unpickles"),
        (dict(features=BYTES), "not a MedMNIST archive"),
    ],
)
def test_bad_archives_are_errors(tmp_path, arrays, words):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(MedlitError, match=f"set.npz: .*{words}"):
        read_npz_labels(tmp_path / "set.npz")


@pytest.mark.parametrize("shape, words", [((900_000, 1000, 1000), "limit"), ((5, 8, 8), "damaged")])
def test_an_archive_is_not_trusted_for_its_size(tmp_path, shape, words):
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive, archive.open("train_images.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(MedlitError, match=words):
        load(find_sources(tmp_path)[0], dims=2)
