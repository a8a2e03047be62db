"""Seeded simulations of the statistical promises, on synthetic patients whose images are correlated."""

import numpy as np
import pandas as pd
import pytest

from medlit.evaluation.calibration import softmax
from medlit.evaluation.conformal import fit_thresholds, prediction_sets
from medlit.evaluation.differences import Fold, compare_predictions
from medlit.evaluation.familiarity import FeatureCloud, fit_limit
from medlit.evaluation.intervals import summarise
from medlit.evaluation.metrics import scores, simulated_logits
from medlit.evaluation.referral import fit_referral


def predictions(patients, seed, images=2, temperature=1.0, alike=0.6):
    y, logits, groups = simulated_logits(patients, images, n_classes=2, skill=1.2, alike=alike, seed=seed)
    return y, softmax(logits, temperature), groups


def test_intervals_hold_the_truth_95_times_in_100():
    truth, held = scores(*predictions(200_000, seed=10_000, temperature=0.5)[:2]), []
    for seed in range(400):
        summary = summarise(*predictions(70, seed, temperature=0.5), ["a", "b"], seed)
        ends = {metric: (truth[metric], *summary["intervals"][metric]) for metric in truth}
        ends["sensitivity"] = truth["accuracy"], *summary["by_class"]["a"]["sensitivity_interval"]
        held.append({metric: low <= value <= high for metric, (value, low, high) in ends.items()})
    coverage = pd.DataFrame(held).mean()
    assert coverage.between(0.92, 0.98).all(), coverage


def test_a_calibrated_model_is_seldom_called_miscalibrated():
    lows = [summarise(*predictions(70, seed), ["a", "b"])["intervals"]["ece"][0] for seed in range(60)]
    assert np.mean(np.array(lows) > 0) <= 0.07


def called_different(trials, methods=2, runs=3, seed_noise=0.5, gain=0.0, folds=False):
    "How often any method gets a verdict in AUC. Each has patients that suit it, and seeds of more or less skill."
    count = 0
    for trial in range(trials):
        rng = np.random.default_rng([trial, 1])
        y, logits, groups = simulated_logits(50, 2, n_classes=2, skill=1.2, seed=trial)
        results = {}
        for method in range(methods):
            own, results[str(method)] = logits + rng.normal(0, 0.6, (50, 2))[groups], []
            for run in range(runs):
                rows = np.flatnonzero(groups % runs == run) if folds else np.arange(len(y))
                probs = softmax(own + rng.normal(gain * method, seed_noise) * np.eye(2)[y])
                results[str(method)].append(Fold(rows, y[rows], probs[rows], groups[rows]))
        count += (
            compare_predictions(results, ["auc"])[1].verdict.isin(["better"] if gain else ["better", "worse"]).any()
        )
    return count / trials


@pytest.mark.parametrize(
    ("trials", "design"), [(120, {}), (60, {"folds": True}), (100, {"methods": 4, "runs": 1, "seed_noise": 0})]
)
def test_equal_methods_are_seldom_called_different(trials, design):
    assert called_different(trials, **design) <= 0.07


def test_a_real_difference_is_found():
    assert called_different(20, seed_noise=0.1, gain=1.2) >= 0.8


@pytest.mark.parametrize("alike", [0.6, 1.0])
def test_sets_and_referral_keep_their_word(alike):
    test_y, test_probs, _ = predictions(10_000, seed=10_000, alike=alike)
    coverages, answered, broken = [], [], []
    for seed in range(150):
        y, probs, groups = predictions(150, seed, images=5, alike=alike)
        sets = prediction_sets(test_probs, fit_thresholds(probs, y, groups, ["a", "b"], 0.9, False)[0])
        coverages.append(sets[np.arange(len(test_y)), test_y].mean())
        threshold = fit_referral(probs.max(1), probs.argmax(1) == y, groups, 0.15)[0]
        wrong = (test_probs.argmax(1) != test_y)[test_probs.max(1) >= (threshold or np.inf)]
        answered.append(len(wrong) / len(test_y))
        broken.append(wrong.sum() > 0.15 * len(wrong))
    assert 0.895 <= np.mean(coverages) <= 0.92
    assert np.mean(broken) <= 0.1 and np.mean(answered) > 0.2


def test_few_familiar_images_are_flagged_with_a_hundred_for_validation():
    rng = np.random.default_rng(0)
    features = np.maximum(rng.normal(size=(12_400, 20)) @ rng.normal(size=(20, 200)), 0)
    distances = FeatureCloud.fit(features[:400]).distance(features[400:])
    flagged = np.array([(distances[:2000] > fit_limit(valid)[0]).mean() for valid in distances[2000:].reshape(-1, 100)])
    assert 0.02 < flagged.mean() < 0.04 and (flagged > 0.07).mean() <= 0.07
