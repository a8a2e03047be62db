"""The evaluation layer against independent libraries, and on awkward input."""

import json
import subprocess
import sys
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from medlit.core.errors import expect_failure
from medlit.core.pages import embedded
from medlit.evaluation import plots
from medlit.evaluation.calibration import fit_temperature, softmax
from medlit.evaluation.conformal import fit_thresholds, prediction_sets
from medlit.evaluation.differences import Fold, compare_predictions, verdict
from medlit.evaluation.familiarity import FeatureCloud
from medlit.evaluation.intervals import bootstrap, by_patient, summarise
from medlit.evaluation.metrics import scores, simulated_logits, weighted_scores
from medlit.evaluation.referral import fit_referral
from medlit.evaluation.safeguards import Safeguards

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CLASSES = ["a", "b", "c"]


def outputs(patients, seed=0, images=1, n_features=12):
    y, logits, groups = simulated_logits(patients, images, seed=seed)
    return logits, np.random.default_rng([seed, 1]).normal(5, size=(len(y), n_features)), y, groups


def fitted(logits, features, y, groups, **options):
    _, train_features, train_y, _ = outputs(200, seed=99, n_features=features.shape[1])
    return Safeguards.fit(logits, features, y, groups, train_features, train_y, CLASSES, **options)


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize("ties", [False, True])
def test_weighted_scores_match_scikit_learn(n_classes, ties):
    y, logits, _ = simulated_logits(300, n_classes=n_classes)
    probs, w = softmax(logits.round() if ties else logits), np.random.default_rng(1).integers(0, 4, 300)
    guess = probs.argmax(1)
    expected = {
        "accuracy": sk.accuracy_score(y, guess, sample_weight=w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, guess, sample_weight=w),
        "macro_f1": sk.f1_score(y, guess, average="macro", sample_weight=w),
        "kappa": sk.cohen_kappa_score(y, guess, sample_weight=w),
        "quadratic_kappa": sk.cohen_kappa_score(y, guess, weights="quadratic", sample_weight=w),
        "auc": np.mean([sk.roc_auc_score(y == c, probs[:, c], sample_weight=w) for c in range(n_classes)]),
        "brier": sk.brier_score_loss(y, probs, sample_weight=w, scale_by_half=False),
        "ece": scores(y.repeat(w), probs.repeat(w, axis=0))["ece"],
    }
    assert {name: value[0] for name, value in weighted_scores(y, probs, w[None]).items()} == pytest.approx(expected)


def test_ece_and_class_figures_match_torchmetrics():
    import torch
    from torchmetrics.functional import classification as tm

    y, logits, groups = simulated_logits(500)
    probs = softmax(logits, 0.8)
    ours, args = summarise(y, probs, groups, CLASSES), (torch.tensor(probs), torch.tensor(y), 3)
    assert ours["ece"] == pytest.approx(tm.multiclass_calibration_error(*args, n_bins=15).item(), abs=1e-5)
    for name, theirs in {"sensitivity": tm.multiclass_recall, "specificity": tm.multiclass_specificity}.items():
        assert [row[name] for row in ours["by_class"].values()] == pytest.approx(theirs(*args, average=None).tolist())


def test_sets_match_mapie_where_one_class_is_not_enough():
    from mapie.classification import SplitConformalClassifier
    from sklearn.linear_model import LogisticRegression

    y, x, groups = simulated_logits(1500, n_classes=2, skill=0.8)
    model = LogisticRegression().fit(x[:500], y[:500])
    mapie = SplitConformalClassifier(model, confidence_level=0.9, conformity_score="lac")
    theirs = mapie.conformalize(x[500:1000], y[500:1000]).predict_set(x[1000:])[1][..., 0]
    valid = model.predict_proba(x[500:1000]), y[500:1000], groups[500:1000]
    ours = prediction_sets(model.predict_proba(x[1000:]), fit_thresholds(*valid, CLASSES[:2], 0.9, False)[0])
    assert 1.1 < ours.sum(1).mean() < 1.9
    assert (ours == theirs).mean() > 0.995  # MAPIE's quantile may lie one rank further out


def test_undefined_figures_are_none():
    y, probs = np.zeros(6, int), np.tile([0.8, 0.1, 0.1], (6, 1))
    summary = summarise(y, probs, list("uvwxyz"), CLASSES)
    json.dumps(summary, allow_nan=False)
    assert summary["auc"] is summary["kappa"] is summary["intervals"]["auc"] is None
    assert summary["by_class"]["b"]["sensitivity"] is summary["by_class"]["a"]["specificity"] is None
    assert set(summarise(y, probs, ["one patient"] * 6, CLASSES)["intervals"].values()) == {None}
    assert set(scores(y, probs * np.nan).values()) == set(scores(y[:0], probs[:0]).values()) == {None}


def test_a_perfect_test_set_leaves_room_for_doubt():
    y = np.arange(30) % 3
    summary = summarise(y, np.eye(3)[y], np.arange(30), CLASSES)
    for metric, (low, high) in summary["intervals"].items():
        assert low <= summary[metric] <= high and high - low > 0.05, metric


def test_bootstrap_memory_does_not_grow_with_the_resamples():
    tracemalloc.start()
    drawn = bootstrap(lambda weights: {"n": weights.sum(1)}, np.arange(100_000) // 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (drawn["n"] == 100_000).all() and peak < 50e6


def test_patients_with_two_labels_are_left_out():
    second = np.array([0.6, 0.1, 0.9, 0.2, 0.2])
    pooled = by_patient(np.array([0, 0, 1, 0, 1]), np.c_[1 - second, second], list("ppqrr"), CLASSES[:2])
    assert (pooled["n"], pooled["n_left_out"], pooled["accuracy"]) == (2, 1, 1)
    assert pooled["brier"] == pytest.approx(0.35**2 + 0.1**2)


def test_temperature_at_the_extremes():
    y = np.arange(10) % 2
    assert fit_temperature(np.zeros((10, 2)), y) == 1
    for margin in (0.5, 5, 200):
        logits = margin * np.eye(2)[y]
        assert softmax(logits, fit_temperature(logits, y)).max() == pytest.approx(11 / 12, abs=1e-3)
    assert softmax(-np.eye(2), fit_temperature(-np.eye(2)[y], y)).max() < 0.51


@pytest.mark.parametrize(("patients", "images", "enough"), [(21, 1, False), (22, 1, True), (21, 10, False)])
def test_referral_counts_patients(patients, images, enough):
    n = patients * images
    threshold, notes = fit_referral(np.linspace(0.6, 1, n), np.ones(n, bool), np.arange(n) // images, 0.1)
    assert (threshold, len(notes)) == ((0.6, 0) if enough else (None, 1))


def test_one_confident_mistake_does_not_end_the_search():
    assert fit_referral(np.linspace(1, 0.6, 500), np.arange(500) > 2, np.arange(500), 0.1)[0] == 0.6


@pytest.mark.parametrize("patients", [1, 2, 8])
def test_too_few_cases_give_safe_answers_and_notes(patients):
    safeguards, test = fitted(*outputs(patients)), outputs(40, seed=1)
    answers, found = safeguards.apply(*test[:2]), safeguards.assess(*test, {})
    assert answers.sets.all() and answers.refer.all() and found["referral"]["error"] is None
    assert len(safeguards.notes) == 3
    json.dumps([found, safeguards.state()[0], safeguards.assess(*outputs(1), {})], allow_nan=False)


@pytest.mark.parametrize(("per_class", "kept"), [(True, 0), (True, 8), (False, 0)])
def test_a_class_with_too_few_cases_is_in_every_set(per_class, kept):
    valid = outputs(300)
    rows = (valid[2] != 2) | ((valid[2] == 2).cumsum() <= kept)
    safeguards = fitted(*(part[rows] for part in valid), per_class=per_class)
    assert safeguards.apply(*outputs(100, seed=1)[:2]).sets.all(axis=0).tolist() == [False, False, True]
    assert "'c'" in safeguards.notes[0] and "'a'" not in safeguards.notes[0]


def test_answers_do_not_depend_on_the_batch():
    safeguards, (logits, features, _, _) = fitted(*outputs(400)), outputs(50, seed=1)
    logits[0], features[1] = np.nan, np.nan
    together = safeguards.apply(logits, features)
    assert together.sets.any(1).all() and together.sets[0].all() and together.refer[:2].all()
    assert not together.refer.all()
    for i in range(50):
        for alone, whole in zip(safeguards.apply(logits[i : i + 1], features[i : i + 1]), together, strict=True):
            np.testing.assert_array_equal(alone[0], whole[i])
    assert safeguards.apply(logits[:0], features[:0]).sets.shape == (0, 3)


def test_doubts_are_ranked_by_how_well_they_foretell_mistakes():
    logits, features, y, groups = outputs(500, seed=1)
    wrong = logits.argmax(1) != y
    found = fitted(*outputs(400)).assess(logits, features, y, groups, {"oracle": wrong * 1.0, "blind": np.zeros(500)})
    doubts = found["doubts"]
    assert doubts["oracle"]["area"] < doubts["softmax"]["area"] < doubts["blind"]["area"] == pytest.approx(wrong.mean())
    assert doubts["oracle"]["error_at_80"] == pytest.approx(max(wrong.sum() - 100, 0) / 400)


def test_bad_input_is_refused():
    logits, features, y, groups = outputs(30)
    with expect_failure("tolerable error rate must be above 0"):
        fitted(logits, features, y, groups, max_error=0)
    with expect_failure("no validation images"):
        fitted(logits[:0], features[:0], y[:0], groups[:0])
    with expect_failure("not all finite"):
        fitted(logits * np.nan, features, y, groups)
    with expect_failure("not one of the model's 3 classes"):
        fitted(logits, features, y, groups).assess(logits, features, y - 1, groups, {})


def test_state_is_small_and_loads_with_numpy_alone(tmp_path):
    settings, arrays = fitted(*outputs(100, n_features=4000)).state()
    assert sum(array.nbytes for array in arrays.values()) < 2e6
    assert all(array.dtype == np.float32 and array.flags.c_contiguous for array in arrays.values())
    np.savez(tmp_path / "arrays.npz", **arrays)
    script = """import json, sys, numpy as np
from medlit.evaluation.safeguards import Safeguards
loaded = Safeguards.from_state(json.loads(sys.argv[1]), dict(np.load(sys.argv[2])))
assert loaded.apply(np.zeros((1, 3)), np.zeros((1, 4000))).unfamiliar.all()
assert not {"torch", "scipy", "pandas", "sklearn", "matplotlib"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script, json.dumps(settings), tmp_path / "arrays.npz"], check=True)


@pytest.mark.parametrize("train", [np.zeros((5, 4)), np.ones((1, 4)), np.eye(4) * [1, 1, -1, 0]])
def test_constant_features_give_finite_distances(train):
    near, far = FeatureCloud.fit(train).distance(np.stack([train[0], train[0] + 50]))
    assert near < far < np.inf


def test_comparison_pairs_cases_by_name_and_knows_which_way_is_better():
    y, logits, groups = simulated_logits(150, images=2)
    base = Fold(np.arange(len(y)).astype(str), y, softmax(logits), groups.astype(str))
    results = {
        "base": [base],
        "reversed": [Fold(*(part[::-1] for part in base))],
        "strong": [base._replace(probs=softmax(logits + 2 * np.eye(3)[y]))],
        "weak": [base._replace(probs=softmax(logits - 2 * np.eye(3)[y]))],
    }
    means, differences = compare_predictions(results, ["accuracy", "brier"])
    assert differences.verdict.tolist() == ["no measurable difference"] * 2 + ["better"] * 2 + ["worse"] * 2
    assert (differences.difference[:2] == 0).all() and (differences.low < differences.high).all()
    assert means.value[1] == pytest.approx(scores(y, base.probs)["brier"])
    assert "weak is worse than base in Brier score" in verdict(differences, "brier")
    assert "no comparison" in verdict(compare_predictions({"base": [base]})[1])
    with expect_failure("same cases"):
        compare_predictions({"base": [base], "twice": [base, base]})


def test_an_undefined_difference_says_so():
    fold = Fold(np.arange(9), np.zeros(9, int), np.tile([0.6, 0.4], (9, 1)), np.arange(9))
    assert "undefined" in verdict(compare_predictions({"a": [fold] * 2, "b": [fold] * 2})[1])


def test_plots_take_any_class_name_and_leave_pyplot_alone():
    names, theme = [r"$\notacommand$", "_a", "absent"], dict(plt.rcParams)
    y, logits, _ = simulated_logits(30, n_classes=2)
    probs = softmax(np.c_[logits, np.zeros(30)])
    table = pd.DataFrame({"name": names, "value": [0.5, None, 0.7], "x": [1, 2, 3]})
    history = pd.DataFrame([{"epoch": 1, "train_loss": 1, "valid_loss": 1, "accuracy": 0.5, "auc": None}])
    figures = [
        plots.roc(y, probs, names),
        plots.roc(y * 0, probs, names),
        plots.confusion(y, probs, names),
        plots.reliability(y, dict.fromkeys(names, probs)),
        plots.risk_coverage(y == 0, dict.fromkeys(names, probs[:, 0])),
        plots.forest(table, "name", "value", "value", "value"),
        plots.lines(table, "x", "value", hue="name", logx=True),
        plots.scatter_panels({names[0]: logits}, np.array(names)[y]),
        plots.show_images(np.zeros((3, 1, 4, 4)), names, ncols=2, colorbar=True),
        plots.learning_curves(history),
    ]
    assert all(len(embedded(figure)) < 60_000 for figure in figures)
    assert figures[0].axes[0].get_legend().get_texts()[1].get_text().startswith("_a")
    assert not plt.get_fignums() and dict(plt.rcParams) == theme


def test_the_drawn_roc_curve_has_the_stated_area():
    y, logits, _ = simulated_logits(100, n_classes=2)
    probs = softmax(logits.round())
    false, true = plots.roc(y, probs, CLASSES[:2]).axes[0].lines[0].get_data()
    assert sk.auc(false, true) == pytest.approx(sk.roc_auc_score(y, probs[:, 1]))


def test_parts_of_one_model_share_its_luck():
    y, ids = np.arange(400) % 2, np.arange(400)

    def folds(lead):
        answers = [np.where(ids < right + lead, y, 1 - y) for right in (240, 290, 340)]
        return [Fold(ids, y, np.eye(2)[answer], ids) for answer in answers]

    results = {"part": folds(0), "whole": folds(30)}
    verdicts = [compare_predictions(results, ["accuracy"], same_models=same)[1].verdict[0] for same in (False, True)]
    assert verdicts == ["no measurable difference", "better"]
