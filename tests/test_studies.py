"""The study definitions are data, so a slip in them would otherwise show only hours into a run."""

import pytest

from medlit.datasets.registry import registry
from medlit.studies.probes import PROBES
from medlit.studies.results import definitions
from medlit.training.recipes import resolve


@pytest.mark.parametrize("name", definitions())
def test_a_study_is_well_formed(name):
    spec = definitions()[name]
    assert set(spec["data"]) <= {*registry(), "phantoms"} and set(spec.get("probes", [])) <= set(PROBES)
    assert all(set(figures) <= set(spec["rows"]) for figures in spec.get("paper", {}).values())
    for scaled in [spec.get("cpu", {})] + [{"recipe": "paper"}] * ("cpu" in spec):
        rows = [scaled | spec.get("settings", {}) | row for row in spec["rows"].values()]
        assert len({repr(resolve(row, 1000, 2, 256, False)) for row in rows}) == len(rows) or "recipe" in scaled
