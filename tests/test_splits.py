"""No patient or copy crosses a split, whatever the shape of the data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from medlit.core.errors import expect_failure
from medlit.datasets.cases import Cases
from medlit.datasets.copies import find_copies
from medlit.datasets.splits import make_split


def split(labels, groups="", given="", digests=None, flat=(), **options):
    table = pd.DataFrame({"label": list(labels), "group": groups, "split": given})
    marks = np.random.default_rng(0).normal(size=(len(table), 64))
    marks[list(flat)] = 0
    copies = find_copies([str(digest) for digest in digests or range(len(table))], marks)
    return make_split(Cases(Path(), table, []), copies, **options)


@pytest.mark.parametrize("seed", range(12))
def test_patients_and_copies_stay_together(seed):
    rng = np.random.default_rng(seed)
    groups, digests = rng.integers(0, 150, 300), rng.integers(0, 1500, 300)
    result = split(rng.choice(list("abc"), 300, p=[0.7, 0.2, 0.1]), groups.astype(str), "", list(digests), seed=seed)
    for key in (groups, digests, "cluster"):
        assert result.table.groupby(key).split.nunique().max() == 1
    shares = pd.crosstab(result.table.split, result.table.label, normalize="columns")
    assert np.abs(shares.loc[["train", "val", "test"]].to_numpy().T - [0.7, 0.15, 0.15]).max() < 0.1
    assert json.loads(json.dumps(result.summary))["by"] == "patient"


def test_the_seed_decides():
    first, again, other = (split("ab" * 30, seed=seed).table.split.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("labels", ["aaabbb", "abc" * 8, "a" * 21 + "bbb"])
def test_tiny_sets_have_every_class_everywhere(labels):
    result = split(labels)
    assert all(count for counts in result.summary["counts"].values() for count in counts.values())
    assert any("split is by image" in note for note in result.notes)


def test_a_class_in_one_cluster_is_trained_on_and_missed_in_the_notes():
    result = split("a" * 20 + "bbbb", digests=[*range(20), 99, 99, 99, 99])
    assert set(result.table.split[20:]) == {"train"} and "The test set has no images of b." in result.notes


def test_blank_slices_do_not_chain_patients():
    digests = [row if row % 2 else "blank" for row in range(24)]
    result = split("aabb" * 6, [str(row // 2) for row in range(24)], digests=digests, flat=range(0, 24, 2))
    assert result.table.cluster.nunique() == 12


def test_a_leaky_given_split():
    given = ["train"] * 6 + ["val"] * 3 + ["test"] * 2
    groups = ["t", "v", "", "", "", "", "v", "t", "", "t", ""]
    digests = [0, 1, 10, *range(3, 11)]
    result = split("abababababa", groups, given, digests)
    assert result.table.split.tolist() == ["excluded"] * 3 + ["train"] * 3 + ["val", "excluded", "val", "test", "test"]
    assert result.summary["n_left_out"] == 4
    kept = split("abababababa", groups, given, digests, keep_leaks=True)
    assert kept.table.split.tolist() == given and (kept.summary["n_left_out"], kept.summary["n_leaks_kept"]) == (0, 4)
    assert split("abababababa", groups, given, digests, by_image=True).summary["n_left_out"] == 1


@pytest.mark.parametrize(("held", "carved"), [("test", "val"), ("val", "test")])
def test_what_is_missing_is_carved_from_training(held, carved):
    given = ["train"] * 40 + [held] * 10
    result = split("ab" * 25, given=given)
    assert result.table.split[40:].eq(held).all()
    assert result.table.split[:40].value_counts().to_dict() == {"train": 34, carved: 6}
    assert "carved from training" in result.notes[0]
    assert not split("ab" * 25, given=given, ignore_given=True).table.split[40:].eq(held).all()


def test_folds_cover_everything_once():
    groups = [str(row // 3) for row in range(90)]
    tables = [split("aaabbb" * 15, groups, "train", fold=(number, 5)).table for number in range(5)]
    assert sum(table.split == "test" for table in tables).eq(1).all()
    for table in tables:
        assert table.label[table.split == "test"].value_counts().tolist() == [9, 9]
        assert table.groupby("group").split.nunique().max() == 1 and "val" in set(table.split)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"labels": "aaaa"}, "only one class, 'a'"),
        ({"labels": "aabb"}, "too few cases for a val set"),
        ({"labels": "ab" * 10, "groups": "anonymous"}, "20 images make 1 independent"),
        ({"labels": "abababc", "given": ["train"] * 6 + ["test"]}, "class 'c' has no training images"),
        ({"labels": "aaabb", "given": ["train"] * 4 + ["test"], "digests": [0, 1, 2, 3, 3]}, "--keep-leaks"),
        ({"labels": "abab", "given": "test"}, "class 'a' has no training images"),
        ({"labels": "abab", "fold": (0, 5)}, "impossible with 4 independent cases"),
    ],
)
def test_refusals(arguments, words):
    with expect_failure(words):
        split(**arguments)
