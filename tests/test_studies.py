"""The study definitions are data, so a slip in them would otherwise show only hours into a run."""

import pandas as pd
import pytest

from medlit.datasets.registry import registry
from medlit.studies.probes import PROBES
from medlit.studies.results import definitions
from medlit.studies.study import run_study
from medlit.training.recipes import resolve


@pytest.mark.parametrize("name", definitions())
def test_a_study_is_well_formed(name):
    spec = definitions()[name]
    assert set(spec["data"]) <= {*registry(), "phantoms"} and set(spec.get("probes", [])) <= set(PROBES)
    assert all(set(figures) <= set(spec["rows"]) for figures in spec.get("paper", {}).values())
    for scaled in [spec.get("cpu", {})] + [{"recipe": "paper"}] * ("cpu" in spec):
        rows = [scaled | spec.get("settings", {}) | row for row in spec["rows"].values()]
        assert len({repr(resolve(row, 1000, 2, 256, False)) for row in rows}) == len(rows) or "recipe" in scaled


def test_the_probes_measure_a_study(scans, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(scans.parent)
    probes = ["lesion_hits", "early_exit", "sampling_steps", "reverse_tsne", "curves"]
    rows = {"both": {"method": "combined", "early_exit": True, "patch_size": 32}}
    run_study("a", {"cpu": tiny, "rows": rows, "probes": probes}, scans.name, "cpu", tmp_path)
    pictures = {"cpu": tiny, "rows": {"dvpp": {"method": "dvpp"}}, "probes": ["dual_views", "pooling_tsne"]}
    run_study("b", pictures, scans.name, "cpu", tmp_path)
    hits = pd.read_csv(tmp_path / "a.lesion_hits.csv")
    assert hits.hits.item() == hits.random.item() == 1  # a patch as large as the image cannot miss
    assert pd.read_csv(tmp_path / "a.sampling_steps.csv").steps.tolist()[-1] == 1000
    assert len(list(tmp_path.rglob("*.png"))) == 3
