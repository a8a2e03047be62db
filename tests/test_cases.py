"""Folder layouts, MedMNIST files and DICOM series as cases."""

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from medlit.core.errors import expect_failure
from medlit.datasets.cache import decode
from medlit.datasets.cases import TableOptions, find_cases, survey, with_patients
from medlit.imaging.phantoms import write_phantoms
from medlit.imaging.preprocessing import Preprocessing


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (40, 30)).save(root / name)
    return root


def write_series(folder, patient, name="a"):
    folder.mkdir(parents=True, exist_ok=True)
    series = generate_uid(entropy_srcs=[str(folder), name])
    for z in range(3):
        scan = pydicom.Dataset()
        scan.file_meta = pydicom.dataset.FileMetaDataset()
        scan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        scan.SOPClassUID, scan.SeriesInstanceUID, scan.Modality, scan.PatientID = CTImageStorage, series, "CT", patient
        scan.ImagePositionPatient, scan.ImageOrientationPatient = [0, 0, z], [1, 0, 0, 0, 1, 0]
        scan.PixelSpacing = [1, 1]
        scan.set_pixel_data(np.arange(64, dtype=np.int16).reshape(8, 8) * (z + 1), "MONOCHROME2", 16)
        scan.save_as(folder / f"{name}{z}.dcm", enforce_file_format=True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a/1.png", "b/1.png"], "a: b:"),
        (["images/a/1.png", "images/b/x/1.png"], "a: b:"),
        (["Testing/a/1.png", "Training/b/1.png", "valid/b/1.png"], "a:test b:train b:val"),
        (["zip/test_set/a/1.png", "zip/train_set/b/1.png"], "a:test b:train"),
        (["a/test/1.png", "a/train/1.png"], "a:test a:train"),
        (["test/A/1.png", "train/a/1.png", "train/a/2.png"], "a:test a:train a:train"),
        (["test_negative/1.png", "test_positive/1.png"], "test_negative: test_positive:"),
        (["only/p1/1.png", "only/p2/1.png"], "only: only:"),
    ],
)
def test_class_folders(tmp_path, names, expected):
    table = find_cases(write(tmp_path, *names)).table
    assert table.file.tolist() == names
    assert table.source.tolist() == [str(tmp_path / name) for name in names]
    assert " ".join(table.label + ":" + table.split) == expected


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "holds no images"),
        (["1.png"], "no class folders and no label table"),
        (["a/1.png", "b/1.png", "2.png"], "2.png is in no class folder"),
        (["train/a/1.png", "test/1.png"], "test/1.png is in no class folder"),
        (["train/a/1.png", "extra/a/1.png"], "extra/ is in no train, val or test folder"),
        (["a/images/1.png", "a/masks/1.png", "b/images/1.png", "b/masks/1.png"], "could be a, b or images, masks"),
    ],
)
def test_doubtful_folders(tmp_path, names, words):
    with expect_failure(words):
        find_cases(write(tmp_path, *names))


def test_class_folders_take_patients_from_a_table_but_not_from_an_earlier_run(tmp_path):
    write(tmp_path, "a/1.png", "b/2.png")
    (tmp_path / "patients.csv").write_text("file,patient\n1.png,01\n2.png,unknown\n")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/split.csv").write_text("file,label,group,split\na/1.png,a,,test\n")
    (tmp_path / "run/model.json").write_text("{}")
    table = find_cases(tmp_path).table
    assert table[["label", "group", "split"]].to_numpy().tolist() == [["a", "01", ""], ["b", "", ""]]


def test_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, "a/1.png", "b/1.png"))
    assert find_cases(".").table.file.tolist() == ["a/1.png", "b/1.png"]
    with expect_failure("'lost' does not exist"):
        find_cases("lost")


def test_medmnist(tmp_path):
    arrays = {f"{split}_images": np.zeros((2, 8, 8, 8), np.uint8) for split in ("train", "val", "test")}
    arrays |= {f"{split}_labels": np.array([[0], [1]]) for split in ("train", "val", "test")}
    np.savez(tmp_path / "set.npz", **arrays)
    cases = find_cases(tmp_path / "set.npz")
    assert cases.table.set_index("file").loc["set.npz::val/1", ["label", "split"]].tolist() == ["1", "val"]
    assert survey(cases) == (3, 8)
    assert find_cases(tmp_path).table.equals(cases.table)
    np.savez(tmp_path / "other.npz", **arrays)
    with expect_failure("Name one file: other.npz, set.npz"):
        find_cases(tmp_path)


def test_mixed_dimensions_are_named(tmp_path):
    write_phantoms(tmp_path / "b", 1, size=16, dims=3).joinpath("labels.csv").unlink()
    with expect_failure("2D: a/1.png\n  3D: b/images/00000.nii.gz"):
        survey(find_cases(write(tmp_path, "a/1.png")))


def test_series_in_a_table_and_their_patients(tmp_path):
    for name, patient in [("s1", "Ann-1"), ("s2", "Ann-1"), ("s3", "Bob-2")]:
        write_series(tmp_path / "scans" / name, patient)
    (tmp_path / "labels.csv").write_text("series,label\ns1,a\nscans\\s2\\,b\ns3,a\n")
    cases = find_cases(tmp_path)
    first, second, third = with_patients(cases, decode(list(cases.table.source), Preprocessing(16, 3))).table.group
    assert first == second != third and first and "Ann" not in first


def test_series_that_share_a_class_folder(tmp_path):
    for label in "ab":
        for name in "xy":
            write_series(tmp_path / label, f"{label}-1", name)
    assert find_cases(tmp_path).table.label.tolist() == list("aabb")
    assert len(find_cases(tmp_path, TableOptions(slices=True)).table) == 12
