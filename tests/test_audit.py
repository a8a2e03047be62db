"""The audit finds what was planted, and little else."""

import json

import numpy as np
import pytest
from PIL import Image

from medlit.datasets import copies
from medlit.datasets.audit import audit
from medlit.datasets.copies import THRESHOLD, find_copies, overlap, signatures
from medlit.datasets.shortcuts import find_shortcuts
from medlit.imaging.phantoms import phantoms, write_phantoms
from medlit.imaging.sources import Header


def search(thumbnails):
    return find_copies([row.tobytes().hex() for row in thumbnails], signatures(thumbnails))


def test_recall_against_all_pairs(monkeypatch):
    monkeypatch.setattr(copies, "_LEAF", 64)  # as many cuts as in a far larger set
    rng = np.random.default_rng(0)
    originals = phantoms(1500, size=32).pixels.reshape(1500, -1).astype(float)
    noise = rng.normal(size=(500, 1024)) * originals[:500].std(axis=1, keepdims=True) * 0.09
    thumbnails = np.concatenate([originals, originals[:500] + noise])
    marks = signatures(thumbnails).astype(float)
    truth = {tuple(pair) for pair in np.argwhere(np.triu(marks @ marks.T, 1) > THRESHOLD + 1e-4)}
    found = search(thumbnails).near
    assert len(truth) > 400 and len(truth & set(map(tuple, found))) >= 0.99 * len(truth)
    assert (found[:, 1] - found[:, 0] == 1500).all()
    assert np.array_equal(found, search(thumbnails).near)


def test_large_families_give_few_pairs():
    rng = np.random.default_rng(0)
    thumbnails = rng.integers(0, 250, (6000, 1024), dtype=np.uint8)
    thumbnails[:3000] = thumbnails[0]
    thumbnails[3000:3100] = thumbnails[3000] + rng.integers(0, 3, (100, 1024), dtype=np.uint8)
    found = search(thumbnails)
    assert len(found.exact) == 2999 and len(found.near) < 1500
    assert sorted(np.bincount(found.family))[-3:] == [1, 100, 3000]


def test_flat_images_are_not_near_copies():
    found = search(np.repeat(np.array([0, 0, 7, 200], np.uint8), 1024).reshape(4, 1024))
    assert found.exact.tolist() == [[0, 1]] and not len(found.near) and found.flat.all()


def test_two_classes_of_look_alikes_stay_apart():
    rng = np.random.default_rng(0)
    thumbnails = np.repeat(rng.uniform(20, 230, (2, 1024)), 12, axis=0) + rng.normal(0, 2, (24, 1024))
    found = search(thumbnails)
    assert not len(found.near) and found.n_lookalikes == 24


def test_signatures_do_not_change_between_versions():
    marks = signatures((np.arange(1024) % 251).astype(np.uint8)[None])
    assert marks[0, :3].tolist() == pytest.approx([-0.0044, 0.0146, 0.0977], abs=1e-3)


def test_copies_within_an_outside_set_are_no_overlap():
    marks = signatures(np.random.default_rng(0).integers(0, 255, (2, 1024)))
    found = overlap(["a", "b"], marks[[0, 0]], ["", ""], ["c"], marks[1:], [""])
    assert not (found.exact.any() or found.near.any() or found.patient.any())


def test_a_patients_own_size_is_no_shortcut():
    patients = np.arange(480) // 12
    headers = [Header(2, (100 + patient, 100), "PNG", "L", "") for patient in patients]
    assert not find_shortcuts(headers, patients % 2, patients)["suspect"]
    assert find_shortcuts(headers, patients % 2, np.arange(480))["balanced_accuracy"]["size"] > 0.9


def test_planted_faults(tmp_path):
    pictures = [Image.fromarray(pixels[0]) for pixels in phantoms(12).pixels]
    rows = [(f"{n}.png", picture, "ab"[n % 2], f"p{n}", "train") for n, picture in enumerate(pictures[:10])]
    rows += [
        ("same.bmp", pictures[0].convert("RGB"), "<b>", "q0", "test"),
        ("small.jpg", pictures[1].resize((80, 80)), "b", "q1", "test"),
        ("patient.png", pictures[10], "a", "p2", "test"),
        ("clean.png", pictures[11], "b", "q3", "test"),
    ]
    for name, picture, *_ in rows:
        picture.save(tmp_path / name)
    lines = ["file,label,patient,split", *(",".join([name, *rest]) for name, _, *rest in rows)]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    result = audit(tmp_path, out=tmp_path / "audit.html")
    summary = json.loads(json.dumps(result.summary, allow_nan=False))
    assert summary["test_leaked"] == ["patient.png", "same.bmp", "small.jpg"]
    assert summary["test_leaked_by"] == {"exact": 1, "near": 1, "patient": 1}
    assert (summary["n_images"], summary["n_label_conflicts"], summary["patients_crossing"]) == (14, 1, ["p2"])
    assert "! Leaked test images: 3 of 4" in result.text()
    page = (tmp_path / "audit.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page and page.count("<img") == 6
    assert audit(tmp_path, out=tmp_path / "audit.html").summary == result.summary


def test_volumes(tmp_path):
    write_phantoms(tmp_path, 6, size=24, dims=3)
    assert audit(tmp_path).summary["n_near_pairs"] == 0
    (tmp_path / "images/00001.nii.gz").write_bytes((tmp_path / "images/00000.nii.gz").read_bytes())
    result = audit(tmp_path)
    assert result.summary["n_exact_copies"] == 1 and "<img" in result.page()


def test_a_single_image(tmp_path):
    (tmp_path / "a").mkdir()
    Image.new("L", (8, 8)).save(tmp_path / "a/1.png")
    assert "1 images" in audit(tmp_path).page()


def test_brain_mri(real_data):
    summary = audit(real_data / "brain_mri").summary
    assert summary["test_leaked_by"]["exact"] == 251 and 259 <= summary["n_test_leaked"] < 270


def test_lung_ct(real_data):
    summary = audit(real_data / "lung_ct").summary
    assert summary["n_exact_copies"] == 43
    assert {tale["label"] for tale in summary["shortcuts"]["tell_tales"]} == {"malignant"}
