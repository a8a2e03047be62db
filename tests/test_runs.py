"""What a run holds, for every method and kind of data."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from fastai.callback.core import Callback
from PIL import Image

import medlit
from medlit.imaging.phantoms import write_phantoms


def chances(table):
    return table.filter(regex="^p_").to_numpy(float)


@pytest.mark.parametrize(
    "method, options, parts",
    [
        ("plain", {"flip_test": False, "zoom_test": 0}, []),
        ("ugpl", {"zoom": 2, "early_exit": True}, ["global", "fused", "local"]),
        ("cgad", {"steps": 3}, ["global", "local", "prior"]),
        ("combined", {"steps": 3, "epochs": 4}, ["global", "fused", "local", "prior"]),
    ],
)
def test_each_method_trains_predicts_explains_and_exports(scans, tiny, tmp_path, method, options, parts):
    run = medlit.train(scans, tmp_path / "run", method=method, **tiny | options)
    assert list(run.metrics["parts"]) == parts
    assert all(f"<th>{part}</th>" in (run.path / "report.html").read_text() for part in parts)
    assert np.allclose(run.history.filter(regex="^loss_").sum(axis=1), run.history.train_loss)

    assert chances(run.predictions).std(0).max() > 3e-3  # or any two images would pass for one
    files = [scans / name for name in run.predictions.file]
    alone = medlit.predict(run, files[2], explain=tmp_path / "why")
    assert np.allclose(chances(alone), chances(run.predictions)[2], atol=1e-4)
    assert Image.open(next((tmp_path / "why").glob("*.png"))).width > 300

    exported = medlit.predict(medlit.export(run, tmp_path / "model.onnx"), files)
    assert np.allclose(chances(exported), chances(run.predictions), atol=1e-4)
    assert exported.unfamiliar.tolist() == run.predictions.unfamiliar.tolist()


def test_int8_is_small_close_and_needs_no_torch(run, scans, tmp_path):
    file = medlit.export(run, tmp_path / "small.onnx", int8=True)
    assert file.stat().st_size < (run.path / "model.safetensors").stat().st_size / 2
    code = "import sys, medlit; medlit.predict(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, file, scans, tmp_path / "p.csv"], check=True)
    assert np.allclose(chances(pd.read_csv(tmp_path / "p.csv")), chances(medlit.predict(run, scans)), atol=0.02)


def test_boxes_are_in_the_original_pixels(scans, tiny, tmp_path):
    run = medlit.train(scans, tmp_path / "run", method="ugpl", patch_size=16, **tiny)
    Image.open(scans / "images/00000.png").resize((320, 160)).save(tmp_path / "wide.png")
    medlit.predict(run, tmp_path / "wide.png", explain=tmp_path / "why")
    boxes = pd.read_csv(tmp_path / "why/boxes.csv")
    assert set(boxes.x1 - boxes.x0) == {160} and set(boxes.y1 - boxes.y0) == {80} and boxes.x1.max() <= 320


def test_test_labels_change_no_probability(scans, tiny, tmp_path):
    table, found = pd.read_csv(scans / "labels.csv"), []
    table["split"] = ["train"] * 30 + ["val"] * 6 + ["test"] * 12
    for name in ("true", "rolled"):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        found.append(medlit.train(scans, tmp_path / name, labels=tmp_path / f"{name}.csv", method="cgad", **tiny))
        table.loc[36:, "label"] = np.roll(table.label[36:], 2)
    true, rolled = (run.predictions for run in found)
    assert (true.label != rolled.label).all() and true.drop(columns="label").equals(rolled.drop(columns="label"))


def test_a_volume_gives_one_prediction_in_two_orientations(tiny, tmp_path):
    volumes = write_phantoms(tmp_path / "volumes", 24, size=20, dims=3)
    run = medlit.train(volumes, tmp_path / "run", method="dvpp", **tiny)
    first, other = sorted((volumes / "images").iterdir())[:2]
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(first), "SAR"), tmp_path / "turned.nrrd")
    found = chances(medlit.predict(run, [first, tmp_path / "turned.nrrd", other], explain=tmp_path / "why"))
    assert np.allclose(found[0], found[1], atol=1e-7) and not np.allclose(found[0], found[2], atol=1e-4)
    assert len(list((tmp_path / "why").iterdir())) == 3 and medlit.evaluate(run, volumes)["test"]["n"] == 24
    exported = medlit.predict(medlit.export(run, tmp_path / "model.onnx"), first)
    assert np.allclose(chances(exported), found[0], atol=1e-4)


def test_names_stay_text_and_leaks_are_left_out(scans, tiny, tmp_path):
    for i, file in enumerate(sorted((scans / "images").iterdir())):
        folder = tmp_path / "data" / ("test" if i < 8 else "train") / ("=1+1", "<b>", "$x^$")[i % 3]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    shutil.copy(scans / "images/00000.png", tmp_path / "data/train/=1+1/copy.png")
    run = medlit.train(tmp_path / "data", tmp_path / "run", method="ugpl", **tiny)
    page = (run.path / "report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page and "split is by image" in page and "held-out data: 1." in page
    assert ",=1+1" not in (run.path / "predictions.csv").read_text() and "=1+1" in set(run.predictions.label)
    assert run.split.query("split == 'excluded'").file.tolist() == ["train/=1+1/copy.png"]
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in run.path.iterdir())
    kept = medlit.train(tmp_path / "data", tmp_path / "kept", keep_leaks=True, **tiny)
    assert "excluded" not in set(kept.split.split) and "--keep-leaks" in (kept.path / "report.html").read_text()


def test_one_class_leaves_the_auc_undefined(run, scans, tmp_path):
    pd.read_csv(scans / "labels.csv").query("label == 'normal'").to_csv(tmp_path / "one.csv", index=False)
    metrics = medlit.evaluate(run, scans, tmp_path / "out", labels=tmp_path / "one.csv")
    assert metrics["test"]["auc"] is None and "AUC is undefined" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    "file, content, words",
    [
        ("model.safetensors", b"", "damaged"),
        ("model.json", b"{", "damaged"),
        ("model.json", json.dumps({"format_version": 99}).encode(), "later medlit"),
    ],
)
def test_a_damaged_run_is_refused(run, tmp_path, file, content, words):
    (shutil.copytree(run.path, tmp_path / "run") / file).write_bytes(content)
    with pytest.raises(medlit.MedlitError, match=words):
        medlit.load(tmp_path / "run")


@pytest.mark.parametrize("method", ["plain", "dvpp", "ugpl", "cgad"])
def test_the_paper_recipes_train(scans, tiny, tmp_path, method):
    run = medlit.train(scans, tmp_path, method=method, recipe="paper", report_images=False, **tiny)
    assert run.card["settings"]["optimiser"] == ("sgd" if method in ("plain", "dvpp") else "adam")
    assert len(run.history.filter(regex="^loss_").columns) == {"ugpl": 7, "cgad": 4}.get(method, 1)


def test_the_learner_is_ordinary_fastai(scans, tiny):
    class Count(Callback):
        steps = 0

        def after_step(self):
            self.steps += 1

    learn, count = medlit.learner(scans, method="ugpl", **tiny), Count()
    assert learn.lr_find(num_it=20, stop_div=False, show_plot=False).valley > 0
    learn.fit_one_cycle(2, 1e-3, cbs=count)
    probabilities, labels, losses = learn.get_preds(with_loss=True)
    assert count.steps == 2 * len(learn.dls.train)
    assert torch.allclose(losses, -probabilities[range(len(labels)), labels].log(), atol=1e-5)


def test_int8_does_not_make_familiar_images_unfamiliar(tiny, tmp_path):
    base = np.asarray(Image.open(write_phantoms(tmp_path / "one", 3, size=32) / "images/00000.png"), float)
    rng = np.random.default_rng(0)
    for i in range(60):  # images so alike that rounding moves their features more than they differ
        (tmp_path / "scans" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        pixels = (base + rng.normal(0, 2, base.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / "scans" / "ab"[i % 2] / f"{i}.png")
    Image.fromarray(255 - pixels).save(tmp_path / "negative.png")
    run = medlit.train(tmp_path / "scans", tmp_path / "run", **tiny | {"backbone": "resnet18", "epochs": 1})
    file = medlit.export(run, tmp_path / "small.onnx", int8=True)
    exact, rounded = (medlit.predict(model, tmp_path / "scans").unfamiliar.mean() for model in (run, file))
    assert abs(exact - rounded) < 0.15 and medlit.predict(file, tmp_path / "negative.png").unfamiliar.item()
