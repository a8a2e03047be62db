"""The study definitions are data, so a slip in them would otherwise show only hours into a run."""

import pandas as pd
import pytest

from medlit.datasets.registry import registry
from medlit.studies import study
from medlit.studies.claims import claims
from medlit.studies.probes import PROBES
from medlit.studies.results import definitions
from medlit.studies.study import run_study
from medlit.training.recipes import resolve


@pytest.mark.parametrize("name", definitions())
def test_a_study_is_well_formed(name):
    spec = definitions()[name]
    assert set(spec["data"]) <= {*registry(), "phantoms"} and set(spec.get("probes", [])) <= set(PROBES)
    assert all(set(figures) <= set(spec["rows"]) for figures in spec.get("paper", {}).values())
    assert set(spec.get("cpu_on", {})) <= set(spec["data"])
    for data in spec["data"]:
        cpu, dims = spec.get("cpu", {}) | spec.get("cpu_on", {}).get(data, {}), 3 if data.endswith("_3d") else 2
        for scaled in [cpu] + [{"recipe": "paper"}] * bool(cpu):
            rows = [scaled | spec.get("settings", {}) | row for row in spec["rows"].values()]
            assert len({repr(resolve(row, 1000, dims, 256, False)) for row in rows}) == len(rows) or "recipe" in scaled


def test_each_tested_claim_names_rows_of_a_study():
    tested = [claim["ours"] for paper in claims().values() for claim in paper if "ours" in claim]
    for ours in tested:
        study, _, probe = ours["table"].partition(".")
        spec = definitions()[study]
        assert ours["data"] in spec["data"]
        if probe:
            assert probe in spec["probes"] and "whole" in ours["rows"]
        else:
            assert set(ours["rows"]) <= set(spec["rows"]) and next(iter(spec["rows"])) in ours["rows"]
    assert tested


def test_the_probes_measure_a_study(scans, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(scans.parent)
    probes = ["lesion_hits", "early_exit", "sampling_steps", "reverse_tsne", "curves", "parts", "views"]
    rows = {"both": {"method": "combined", "early_exit": True, "patch_size": 32}}
    run_study("a", {"cpu": tiny, "rows": rows, "probes": probes}, scans.name, "cpu", tmp_path)
    pictures = {"cpu": tiny, "rows": {"dvpp": {"method": "dvpp"}}, "probes": ["dual_views", "pooling_tsne"]}
    run_study("b", pictures, scans.name, "cpu", tmp_path)
    hits = pd.read_csv(tmp_path / "a.lesion_hits.csv")
    assert hits.hits.item() == hits.random.item() == 1  # a patch as large as the image cannot miss
    assert pd.read_csv(tmp_path / "a.sampling_steps.csv").steps.tolist()[-1] == 1000
    scored = pd.read_csv(tmp_path / "a.csv").set_index("metric")
    parts, views = (pd.read_csv(tmp_path / f"a.{probe}.csv") for probe in ("parts", "views"))
    assert parts.query("method == 'prior' and metric == 'auc'").value.item() == pytest.approx(scored.value.prior_auc)
    assert views.set_index("view").auc["mirrored and enlarged"] == scored.validation.auc
    assert len(list(tmp_path.rglob("*.png"))) == 3


def test_at_the_paper_scale_every_row_trains_by_one_recipe(scans, tiny, tmp_path, monkeypatch):
    runs, run_cell = [], study.run_cell
    monkeypatch.setattr(study, "run_cell", lambda *cell: runs.append(run_cell(*cell)) or runs[-1])
    rows = {"full": {"method": "ugpl", "patch_size": 16}, "global only": {"method": "plain"}}
    run_study("a", {"settings": tiny, "rows": rows}, str(scans), "paper", tmp_path)
    full, plain = (run.card["settings"] for run in runs)
    assert {name for name in full if full[name] != plain[name]} == {"method", "options"}
    assert (plain["optimiser"], plain["weight_decay"], plain["patience"]) == ("adam", 1e-4, 7)
