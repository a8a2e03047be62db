"""A run saved by any release still opens, and gives the answers that it gave then.

Each file in format*/ holds one method's model.json, the names and shapes in its model.safetensors, and its answers on
some patterns. The tensors themselves are made from their names, to keep the files small.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import medlit

FILES = sorted(Path(__file__).parent.glob("format*/*.json"))


def tensor(name, shape, dtype):
    values = np.random.RandomState(zlib.crc32(name.encode())).randn(*shape)
    if len(shape) > 1:
        values = values / np.sqrt(np.prod(shape[1:]))
    positive = name.endswith(("running_var", "std")) or name.startswith("safeguards.") or name.endswith(".weight")
    return np.asarray(1 + 0.1 * np.tanh(values) if positive and len(shape) < 2 else values, dtype)


def answers(saved, folder):
    (folder / "model.json").write_text(json.dumps(saved["card"]))
    save_file({name: tensor(name, *kind) for name, kind in saved["tensors"].items()}, folder / "model.safetensors")
    for seed in range(3):
        pixels = np.random.RandomState(seed).randint(256, size=(4, 4)).repeat(16, 0).repeat(16, 1)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{seed}.png")
    return medlit.predict(folder, folder).filter(regex="^p_").to_numpy()


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_released_run_gives_its_old_answers(file, tmp_path):
    saved = json.loads(file.read_text())
    assert np.allclose(answers(saved, tmp_path), saved["answers"], atol=1e-4)


def test_a_format_1_run_is_not_mixed_with_runs_that_predict_from_two_views(scans, tiny, tmp_path):
    one_view = tiny | {"flip_test": False, "zoom_test": 0}
    card = medlit.train(scans, tmp_path, **one_view).card | {"format_version": 1}
    del card["settings"]["zoom_test"]
    (tmp_path / "model.json").write_text(json.dumps(card))
    with pytest.raises(medlit.MedlitError, match="zoom_test was 0.0, and is now 0.15"):
        medlit.train(scans, tmp_path, resume=True, flip_test=False, **tiny)
    assert medlit.train(scans, tmp_path, resume=True, **one_view).card["format_version"] == 1
