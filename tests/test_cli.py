"""The commands, as a user meets them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from medlit.cli import main

TINY = ["--size", 32, "--epochs", 1, "--backbone", "test_resnet", "--set", "pretrained=false"]


@pytest.fixture
def medlit(monkeypatch, capsys):
    "Run a command, and return its exit status or error message, and what it printed."

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["medlit", *map(str, words)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, capsys.readouterr().out

    return call


@pytest.fixture
def own_scans(scans, tmp_path):
    return shutil.copytree(scans, tmp_path / "scans")


def edit_table(folder, change):
    change(pd.read_csv(folder / "labels.csv")).to_csv(folder / "labels.csv", index=False)


@pytest.mark.parametrize(
    "spoil, flags, words",
    [
        (shutil.rmtree, [], "scans' does not exist"),
        (lambda d: edit_table(d, lambda t: t.assign(label="ill")), [], "only one class, 'ill'"),
        (lambda d: None, ["--label-col", "grade"], "grade"),
        (lambda d: (d / "images/00003.png").unlink(), [], "00003.png"),
        (lambda d: (d / "images/00004.png").write_bytes(b"\x89PNG"), [], "00004.png"),
        (lambda d: None, ["--backbone", "resnet19"], "resnet19"),
        (lambda d: None, ["--method", "best"], "Unknown method 'best'"),
        (lambda d: None, ["--window", "lung"], "only 8 bits"),
        (lambda d: None, ["--coverage", "90"], "coverage cannot be 90"),
        (lambda d: None, ["--size", "50000"], "50000"),
        (lambda d: None, ["--set", "lr"], "NAME=VALUE"),
        (lambda d: None, ["--set", "report_images=never"], "true or false"),
        (lambda d: None, ["--set", "label_col=1"], "'1'"),
        (lambda d: None, ["--method", "cgad", "--set", "bandwidth=inf"], "finite"),
        (lambda d: edit_table(d, lambda t: t.replace({"nodule": "a|b"})), [], "a|b"),
    ],
)
def test_bad_input_gets_one_message_before_training(medlit, own_scans, tmp_path, spoil, flags, words):
    spoil(own_scans)
    message, printed = medlit("train", own_scans, "--out", tmp_path / "run", *TINY, *flags)
    assert words in message and "epoch" not in printed and not (tmp_path / "run").exists()


def test_nothing_is_overwritten(medlit, scans, run):
    before = {file: file.read_bytes() for file in [*run.path.iterdir(), scans / "labels.csv"]}
    assert "never overwrites" in medlit("train", scans, "--out", run.path, *TINY)[0]
    assert "never overwrites" in medlit("train", scans, "--out", scans, "--resume", *TINY)[0]
    assert "never overwrites" in medlit("evaluate", run.path, scans, "--out", run.path)[0]
    assert "never overwrites" in medlit("compare", scans, "--out", run.path, "--methods", "plain,dvpp")[0]
    for target in (run.path / "predictions.csv", scans / "labels.csv"):
        assert "Choose another" in medlit("predict", run.path, scans, "--out", target)[0]
        assert "Choose another" in medlit("export", run.path, "--out", target)[0]
    assert before == {file: file.read_bytes() for file in before}


def test_predict_goes_on_past_unreadable_files(medlit, run, own_scans, tmp_path):
    (own_scans / "images/00001.png").write_bytes(b"")
    message, _ = medlit("predict", run.path, own_scans, tmp_path / "gone.png", "--out", tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv")
    assert "00001.png" in message and "gone.png" in message and len(table) == 49
    assert table.index[table.error.notna()].tolist() == table.index[table.confidence.isna()].tolist() == [1, 48]
    assert list(table) == [
        *["file", "prediction", "confidence", "p_ground_glass", "p_nodule", "p_normal"],
        *["prediction_set", "refer", "unfamiliar", "error"],
    ]


def test_a_new_process_repeats_the_stored_probabilities_without_fastai(run, scans, tmp_path):
    stored = run.predictions[::-1]
    code = (
        "import sys, medlit; medlit.predict(sys.argv[1], sys.argv[3:], sys.argv[2]); sys.exit('fastai' in sys.modules)"
    )
    files = [scans / name for name in stored.file] + [scans / "images"]
    subprocess.run([sys.executable, "-c", code, run.path, tmp_path / "p.csv", *files], check=True)
    again = pd.read_csv(tmp_path / "p.csv")[: len(stored)]
    assert np.allclose(again.filter(regex="^p_"), stored.filter(regex="^p_"), atol=1e-4)


def test_help_imports_nothing_heavy():
    code = "import sys, medlit.cli; sys.exit(bool({'torch', 'pandas', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_flags_reach_the_run_and_its_command_repeats_it(medlit, scans, tmp_path, monkeypatch):
    import shlex

    flags = [
        "--pooling",
        "dvpp",
        "--variant",
        "ser",
        "--levels",
        "2,3",
        "--loss",
        "ldam",
        "--mixup",
        0.2,
        "--per-class",
    ]
    status, printed = medlit("train", scans, "--out", tmp_path / "a", *TINY, *flags, "--no-report-images")
    card = json.loads((tmp_path / "a/model.json").read_text())
    assert status == 0 and "accuracy is" in printed and card["settings"]["options"]["levels"] == [2, 3]
    assert "holds no images" in (tmp_path / "a/report.html").read_text()
    monkeypatch.chdir(scans.parent)
    assert medlit(*[tmp_path / "b" if word == "RUN" else word for word in shlex.split(card["command"])[1:]])[0] == 0
    assert (tmp_path / "a/predictions.csv").read_text() == (tmp_path / "b/predictions.csv").read_text()


def test_audit_prints_json_alone(medlit, scans):
    status, printed = medlit("audit", scans, "--json")
    assert status == 0 and json.loads(printed)["n_images"] == 48


def test_evaluate_names_overlap_and_unseen_labels(medlit, run, own_scans, tmp_path):
    edit_table(own_scans, lambda t: t.assign(label=t.label.str.upper()))
    status, printed = medlit("evaluate", run.path, own_scans, "--out", tmp_path / "out")
    assert status == 0 and f"{48 - run.metrics['test']['n']} of 48 images overlap" in printed
    assert "overlap the run" in (tmp_path / "out/report.html").read_text()
    edit_table(own_scans, lambda t: t.replace({"NODULE": "cyst"}))
    assert "'cyst' (16 images)" in medlit("evaluate", run.path, own_scans)[0]


def test_compare_resumes_and_uses_each_fold_once(medlit, scans, tmp_path):
    command = [
        "compare",
        scans,
        "--out",
        tmp_path,
        "--methods",
        "plain,ugpl",
        "--folds",
        2,
        "--set",
        "patches=2",
        *TINY,
    ]
    status, printed = medlit(*command)
    assert status == 0 and "in AUC" in printed and "ece_uncalibrated" in printed
    tested = [set(pd.read_csv(tmp_path / f"ugpl-fold{i}/predictions.csv").file) for i in range(2)]
    assert not tested[0] & tested[1] and len(tested[0] | tested[1]) == 48
    shutil.rmtree(tmp_path / "ugpl-fold1")
    assert medlit(*command)[1].count("epoch 1/1") == 1


def test_a_study_without_its_data_says_where_to_get_it(medlit, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDLIT_DATA", str(tmp_path))
    message, _ = medlit("study", "recipe_ct", "recipe_skin", "--out", tmp_path)
    assert "UCSD-AI4H" in message and "DBW86T" in message
