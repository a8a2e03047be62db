import io

import gdcm
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from medlit.core.errors import MedlitError
from medlit.core.files import cache_dir
from medlit.datasets.cache import decode
from medlit.imaging.preprocessing import Preprocessing, load_image
from medlit.imaging.pseudonyms import pseudonym
from medlit.imaging.sources import find_sources, read_header, read_scan

STORED = np.random.default_rng(0).integers(0, 2000, (6, 32, 40)).astype(np.int16)
SLICE = STORED[0]
AXIAL = [1, 0, 0, 0, 1, 0]


@pytest.fixture(autouse=True)
def known_key(monkeypatch):
    monkeypatch.setenv("MEDLIT_KEY", "a key for tests")


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def write(path, values=SLICE, mode="MONOCHROME2", **tags):
    dataset = item(SOPClassUID=uid.CTImageStorage, PatientID="MRN-123456", SeriesInstanceUID="1.2.3")
    dataset.set_pixel_data(values, mode, 8 * values.itemsize)
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return str(path)


def write_series(folder, values=STORED, positions=None, plane=AXIAL, spacing=(1, 1), prefix="IM", **tags):
    positions = positions or [[0, 0, 2 * k] for k in range(len(values))]
    names = np.random.default_rng(1).permutation(len(values)).tolist()
    tags |= dict(ImageOrientationPatient=plane, PixelSpacing=list(spacing))
    for name, frame, position in zip(names, values, positions, strict=True):
        write(folder / f"{prefix}{name}", frame, ImagePositionPatient=position, InstanceNumber=name, **tags)
    return str(folder)


def compress(source, syntax):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(source)
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(source)
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return source


def shown(source, window=None):
    return load_image(source, Preprocessing(2, window=window)).pixels.ravel().tolist()


@pytest.mark.parametrize(
    "tags, expected",
    [
        ({}, SLICE),
        (dict(RescaleSlope=2, RescaleIntercept=-1024), SLICE * 2 - 1024),
        (dict(RescaleIntercept=-1024), SLICE - 1024),
        (dict(RescaleSlope=None, RescaleIntercept=None), SLICE),
    ],
)
def test_rescale(tmp_path, tags, expected):
    assert np.array_equal(read_scan(write(tmp_path / "a.dcm", **tags)).values, expected)


def test_frames_have_their_own_rescale_and_position(tmp_path):
    frames = [
        item(
            PixelValueTransformationSequence=[item(RescaleSlope=k + 1, RescaleIntercept=-k)],
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, -3 * k])],
        )
        for k in range(6)
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.7])],
    )
    groups = dict(PerFrameFunctionalGroupsSequence=frames, SharedFunctionalGroupsSequence=[shared])
    scan = read_scan(write(tmp_path / "a.dcm", STORED, **groups))
    assert np.array_equal(scan.values[::-1], [frame * (k + 1) - k for k, frame in enumerate(STORED)])
    assert scan.spacing == pytest.approx((3, 0.5, 0.7))


def test_frames_without_positions_keep_their_order(tmp_path):
    assert np.array_equal(read_scan(write(tmp_path / "a.dcm", STORED)).values, STORED)


def test_monochrome1_is_inverted_after_the_window(tmp_path):
    source = write(tmp_path / "a.dcm", np.array([[0, 16], [64, 320]], np.uint16), "MONOCHROME1")
    assert shown(source, "40,80") == [255, 204, 51, 0] and shown(source) == [255, 242, 204, 0]


@pytest.mark.parametrize("mode, expected", [("MONOCHROME2", [0, 0, 51, 255]), ("MONOCHROME1", [0, 255, 204, 0])])
@pytest.mark.parametrize("vr, padding", [("SS", -2000), ("US", 63536)])
def test_padding_is_black_and_takes_no_range(tmp_path, mode, expected, vr, padding):
    dataset = pydicom.dcmread(write(tmp_path / "a.dcm", np.array([[-2000, 0], [20, 100]], np.int16), mode))
    dataset.add_new("PixelPaddingValue", vr, padding)
    dataset.save_as(tmp_path / "a.dcm")
    assert shown(str(tmp_path / "a.dcm")) == expected


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEG2000Lossless", "JPEGLSLossless", "RLELossless"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lossless_compression_and_its_truncation(tmp_path, syntax):
    path = tmp_path / "a.dcm"
    source = compress(write(path, RescaleSlope=1, RescaleIntercept=-1024), syntax)
    assert pydicom.dcmread(source).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(read_scan(source).values, SLICE - 1024)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(MedlitError, match="a.dcm: "):
        read_scan(source)


@pytest.mark.parametrize("colour, mode", [((90,), "MONOCHROME2"), ((200, 100, 50), "YBR_FULL_422")])
def test_baseline_jpeg(tmp_path, colour, mode):
    values, jpeg = np.full((16, 16, len(colour)), colour, np.uint8).squeeze(), io.BytesIO()
    Image.fromarray(values).save(jpeg, "JPEG", quality=100, subsampling=1)
    dataset = pydicom.dcmread(write(tmp_path / "a.dcm", values, mode.removesuffix("_422")))
    dataset.PhotometricInterpretation, dataset.PixelData = mode, encapsulate([jpeg.getvalue()])
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.save_as(tmp_path / "a.dcm", implicit_vr=False, little_endian=True)
    assert np.allclose(read_scan(str(tmp_path / "a.dcm")).values, values, atol=2)


def test_ybr_and_palette_become_rgb(tmp_path):
    red = np.full((2, 2, 3), (76, 85, 255), np.uint8)
    assert np.allclose(read_scan(write(tmp_path / "a.dcm", red, "YBR_FULL")).values, (255, 0, 0), atol=1)
    dataset = pydicom.dcmread(write(tmp_path / "b.dcm", np.array([[0, 1]], np.uint8), "PALETTE COLOR"))
    for name, levels in {"Red": [255, 0], "Green": [10, 20], "Blue": [0, 128]}.items():
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [2, 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", (np.array(levels, "<u2") * 257).tobytes())
    dataset.save_as(tmp_path / "b.dcm")
    assert read_scan(str(tmp_path / "b.dcm")).values.tolist() == [[[255, 10, 0], [0, 20, 128]]]


def test_a_series_among_stray_files_is_one_volume_in_order_of_position(tmp_path):
    source = write_series(tmp_path / "case")
    (tmp_path / "case/index.xml").write_text("<series/>")
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2.4")
    for name in ("case/DICOMDIR", "case/report.dcm"):
        report.save_as(tmp_path / name, implicit_vr=True, enforce_file_format=True)
    assert find_sources(tmp_path) == [source] and len(find_sources(tmp_path, slices=True)) == 6
    assert np.array_equal(read_scan(source).values, STORED) and read_header(source).shape == STORED.shape


def test_a_sagittal_series_equals_the_same_volume_as_nifti(tmp_path):
    slices = STORED.transpose(2, 0, 1)[:, ::-1]
    source = write_series(tmp_path / "case", slices, [[k, 0, 0] for k in range(40)], [0, 1, 0, 0, 0, -1], (2, 0.5))
    image = sitk.GetImageFromArray(STORED)
    image.SetSpacing((1, 0.5, 2))
    sitk.WriteImage(image, str(tmp_path / "a.nii"))
    a, b = (load_image(name, Preprocessing(20, 3)) for name in (source, str(tmp_path / "a.nii")))
    assert np.array_equal(a.pixels, b.pixels) and a.digest == b.digest


def test_uneven_gaps_are_interpolated(tmp_path):
    depths = [0, 2, 4, 5, 10, 12]
    ramp = np.array(depths, np.int16)[:, None, None] * np.full((4, 4), 10, np.int16)
    scan = read_scan(write_series(tmp_path, ramp, [[0, 0, depth] for depth in depths]))
    assert scan.values[:, 1, 1] == pytest.approx([0, 20, 40, 60, 80, 100, 120]) and scan.spacing[0] == 2


def test_tilt_is_undone(tmp_path):
    rod = np.zeros((4, 8, 8), np.int16)
    rod[range(4), [5, 4, 3, 2], 3] = 100
    values = read_scan(write_series(tmp_path, rod, [[0, k, 2 * k] for k in range(4)])).values
    assert np.argwhere(values).tolist() == [[k, 5, 3] for k in range(4)]


def test_several_series_are_never_fused(tmp_path):
    write_series(tmp_path)
    write_series(tmp_path, STORED[:3] + 1, prefix="B", SeriesInstanceUID="1.2.4")
    volumes = sorted((read_scan(source).values for source in find_sources(tmp_path)), key=len)
    assert np.array_equal(volumes[0], STORED[:3] + 1) and np.array_equal(volumes[1], STORED) and len(volumes) == 2
    with pytest.raises(MedlitError, match="holds 2 separate scans"):
        read_scan(str(tmp_path))


def test_a_class_folder_stays_slices(tmp_path):
    write_series(tmp_path, STORED[:2])
    write_series(tmp_path, STORED[:2], [[0, 0, 4], [0, 0, 6]], prefix="B", PatientID="another")
    headers = [read_header(source) for source in find_sources(tmp_path)]
    assert [header.dims for header in headers] == [2] * 4 and len({header.patient for header in headers}) == 2


@pytest.mark.parametrize(
    "positions, words", [([0, 0, 2, 2, 4, 4], "is 4D"), ([0, 1, 2, 3, 4, 10**7], "limit is 1 to 600,000,000")]
)
def test_impossible_stacks_are_refused(tmp_path, positions, words):
    with pytest.raises(MedlitError, match=words):
        read_header(write_series(tmp_path, positions=[[0, 0, depth] for depth in positions]))


@pytest.mark.parametrize("length", [140, 200, 420, -100])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_slice_stops_its_series(tmp_path, length):
    source = write_series(tmp_path)
    (tmp_path / "IM3").write_bytes((tmp_path / "IM3").read_bytes()[:length])
    assert find_sources(tmp_path) == [source]
    with pytest.raises(MedlitError, match="IM3: "):
        read_scan(source)


def test_the_patient_id_is_only_ever_a_pseudonym(tmp_path, monkeypatch):
    source = write(tmp_path / "a.dcm")
    assert decode([source], Preprocessing(8)).headers[0].patient == pseudonym("MRN-123456") != ""
    assert not any(b"MRN-123456" in path.read_bytes() for path in cache_dir().glob("decoded/2d-8-*/*"))
    monkeypatch.setenv("MEDLIT_KEY", "another key")
    assert decode([source], Preprocessing(8)).headers[0].patient == pseudonym("MRN-123456")
    assert read_header(write(tmp_path / "b.dcm", PatientID="ANONYMOUS")).patient == ""


def test_the_key_is_made_once_and_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("MEDLIT_KEY")
    names = []
    for user in ("a", "b", "a"):
        monkeypatch.setattr("medlit.imaging.pseudonyms.user_config_path", lambda _, user=user: tmp_path / user)
        names.append(pseudonym("7"))
    assert names[0] == names[2] != names[1] and (tmp_path / "a/pseudonym.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["693_UNCR", "693_J2KR", "RG3_J2KI", "eCT_Supplemental"])
def test_real_files_agree_with_simpleitk(real_data, name):
    source = str(real_data / f"dicom/single/{name}.dcm")
    scan, image = read_scan(source), sitk.ReadImage(source)
    expected = sitk.GetArrayFromImage(sitk.DICOMOrient(image, "LPS") if scan.header.dims == 3 else image).squeeze()
    measured = expected != -3024  # padding, after the rescale
    assert np.array_equal((1023 - scan.values if scan.inverted else scan.values)[measured], expected[measured])


def test_real_plain_and_jpeg_2000_ct_are_equal(real_data):
    plain, packed = (read_scan(str(real_data / f"dicom/single/693_{name}.dcm")) for name in ("UNCR", "J2KR"))
    assert np.array_equal(plain.values, packed.values)


def test_real_tilted_series_agrees_with_simpleitk_at_each_place(real_data):
    (source,) = find_sources(real_data / "dicom/ge_head_ct")
    scan = read_scan(source)
    slices = [sitk.ReadImage(file) for file in sitk.ImageSeriesReader.GetGDCMSeriesFileNames(source)]
    axes = np.reshape(slices[0].GetDirection(), (3, 3))
    corners = np.array([image.GetOrigin() for image in slices]) @ axes
    assert (len(scan.values) - 1) * scan.spacing[0] == pytest.approx(np.ptp(corners[:, 2]))
    for end in (0, -1):
        image = sitk.Cast(slices[end], sitk.sitkFloat32)
        grid = sitk.Image([*scan.values.shape[:0:-1], 1], sitk.sitkFloat32)
        grid.SetOrigin(axes @ [*corners[:, :2].min(axis=0), corners[end, 2]])
        grid.SetDirection(image.GetDirection())
        grid.SetSpacing(image.GetSpacing())
        expected = sitk.GetArrayFromImage(sitk.Resample(image, grid, defaultPixelValue=-1500))[0]
        tissue = expected > -500
        assert tissue.any() and np.abs(scan.values[end] - expected)[tissue].mean() < 1
