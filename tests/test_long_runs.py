"""Crashes, full disks, resuming, and several processes."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import medlit
from medlit.training import fitting

KILLED = """
import json, os, signal, sys, medlit
from medlit.training.fitting import History

def after_step(self):
    if (self.epoch, self.iter) == (2, 1):
        os.kill(os.getpid(), signal.SIGKILL)

History.after_step = after_step
medlit.train(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
"""

GRADIENTS = """
import json, sys, medlit
from fastai.callback.core import Callback, CancelFitException
from safetensors.torch import save_file

class Keep(Callback):
    def before_step(self):
        if self.dls.train.rank == 0:
            weights = getattr(self.model, "module", self.model).named_parameters()
            save_file({name: weight.grad.contiguous() for name, weight in weights}, sys.argv[2])
        raise CancelFitException

medlit.learner(sys.argv[1], **json.loads(sys.argv[3])).fit(1, cbs=Keep())
"""
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def same_weights(a, b):
    first, second = (load_file(run.path / "model.safetensors") for run in (a, b))
    return all(torch.equal(value, second[name]) for name, value in first.items())


def test_a_run_killed_mid_epoch_resumes_to_the_same_result(scans, tiny, tmp_path):
    settings = tiny | {"method": "combined", "epochs": 4, "mixup": 0.2, "average": 0.5, "size": 64, "start_size": 0.6}
    out = tmp_path / "killed"
    assert subprocess.run([sys.executable, "-c", KILLED, scans, out, json.dumps(settings)]).returncode == -9
    with pytest.raises(medlit.MedlitError, match="unfinished"):
        medlit.load(out)
    with pytest.raises(medlit.MedlitError, match="seed was 0, and is now 1"):
        medlit.train(scans, out, resume=True, seed=1, **settings)
    changed = shutil.copytree(scans, tmp_path / "changed")
    shutil.copy(changed / "images/00000.png", changed / "images/00001.png")
    with pytest.raises(medlit.MedlitError, match="the data has changed"):
        medlit.train(changed, out, resume=True, **settings)

    resumed, whole = medlit.train(scans, out, resume=True, **settings), medlit.train(scans, tmp_path / "w", **settings)
    assert same_weights(resumed, whole) and resumed.predictions.equals(whole.predictions)
    assert resumed.history.drop(columns="train_seconds").equals(whole.history.drop(columns="train_seconds"))
    assert {file.name for file in out.iterdir()} == {file.name for file in whole.path.iterdir()}


@pytest.mark.parametrize("failing_write", [1, 2, 3])  # each of the two checkpoints, and the final weights
def test_a_full_disk_loses_at_most_an_epoch(scans, tiny, run, tmp_path, monkeypatch, failing_write):
    real, calls = fitting.save_file, []

    def save(tensors, path, metadata):
        calls.append(path)
        if len(calls) == failing_write:
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")
        real(tensors, path, metadata)

    monkeypatch.setattr(fitting, "save_file", save)
    with pytest.raises(medlit.MedlitError, match="^Cannot write .*No space left"):
        medlit.train(scans, tmp_path, method="dvpp", **tiny)
    assert same_weights(medlit.train(scans, tmp_path, method="dvpp", resume=True, **tiny), run) and len(calls) == 4


def test_patience_stops_early(scans, tiny, tmp_path):
    facts = medlit.train(scans, tmp_path, **tiny | {"epochs": 30, "patience": 1}).metrics["training"]
    assert facts["epochs"] == facts["best_epoch"] + 1 < 30


def test_running_out_of_gpu_memory_says_what_to_change(scans, tiny, tmp_path, monkeypatch):
    def fail(self, images):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("medlit.methods.pooled.PooledClassifier.forward", fail)
    with pytest.raises(medlit.MedlitError, match="Halve --batch-size"):
        medlit.train(scans, tmp_path, **tiny)
    assert not torch.is_autocast_enabled("cpu")


def test_two_processes_give_the_gradients_of_one(scans, tiny, tmp_path):
    (tmp_path / "step.py").write_text(GRADIENTS)
    settings = json.dumps(tiny | {"method": "ugpl", "size": 64, "patch_size": 16, "precision": "float32"})
    for name, launcher in {"one": [sys.executable], "two": TORCHRUN}.items():
        subprocess.run([*launcher, tmp_path / "step.py", scans, tmp_path / name, settings], check=True, cwd=tmp_path)
    one, two = load_file(tmp_path / "one"), load_file(tmp_path / "two")
    assert sum(gradient.abs().sum() for gradient in one.values()) > 1
    # Rounding can tip a near tie in a max-pool, which moves single entries, so each tensor is judged as a whole.
    assert all((gradient - two[name]).norm() < 2e-3 * gradient.norm() + 1e-5 for name, gradient in one.items())


def test_torchrun_writes_one_whole_run(scans, tmp_path):
    (tmp_path / "command.py").write_text("from medlit.cli import main; main()")
    flags = "--method cgad --size 32 --epochs 2 --backbone test_resnet --set pretrained=false --set aux_every=2".split()
    subprocess.run([*TORCHRUN, tmp_path / "command.py", "train", scans, "--out", tmp_path / "run", *flags], check=True)
    assert medlit.predict(tmp_path / "run", scans).confidence.notna().all()
