"""Co-missing columns, and the dependence and support that the conditional models' draws keep."""

import numpy as np
import pandas as pd
import pytest
from conftest import mask_at_random

import kernfill as kf


def make_weight_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 80, row_count).astype(float)
    kg = 60 + 0.2 * age + 13 * rng.normal(size=row_count)
    return pd.DataFrame({"age": age, "kg": kg.round(1), "lb": (kg * 2.2046).round(1)})


def mask_jointly(table, columns, rate, seed=1):
    missing_mask = np.random.default_rng(seed).random(len(table)) < rate
    return table.assign(**{name: table[name].mask(missing_mask) for name in columns}), missing_mask


def compute_coverage(imputer, incomplete, truth, name, row_mask):
    lower, upper = imputer.intervals(incomplete)
    return truth[name].between(lower[name], upper[name])[row_mask].mean()


def test_co_missing_duplicate_columns_have_calibrated_error():
    truth = make_weight_table(1500)
    incomplete, missing_mask = mask_jointly(truth, ["kg", "lb"], 0.3)
    imputer = kf.KernelImputer().fit(incomplete)
    assert imputer.report_["error"][1] == pytest.approx(13, rel=0.08)
    assert compute_coverage(imputer, incomplete, truth, "kg", missing_mask) == pytest.approx(
        0.9, abs=0.04
    )
    sampled = imputer.sample(incomplete, 1, random_state=0)[0][missing_mask]
    assert sampled["kg"].std() == pytest.approx(truth["kg"].std(), rel=0.12)
    assert sampled["kg"].corr(sampled["lb"]) > 0.99


def test_column_is_predicted_from_its_observed_duplicate():
    truth = make_weight_table(1500)
    incomplete = mask_jointly(mask_jointly(truth, ["kg", "lb"], 0.3)[0], ["kg"], 0.05, seed=2)[0]
    lacks_only_kg = incomplete["kg"].isna() & incomplete["lb"].notna()
    imputer = kf.KernelImputer().fit(incomplete)
    lower, upper = imputer.intervals(incomplete)
    assert (imputer.transform(incomplete) - truth)["kg"][lacks_only_kg].abs().mean() < 0.5
    assert (upper - lower)["kg"][lacks_only_kg].median() < 3


def test_intervals_cover_missingness_pattern_unseen_at_fit():
    imputer, truth = (
        kf.KernelImputer().fit(make_weight_table(1000)),
        make_weight_table(1000, seed=5),
    )
    incomplete, missing_mask = mask_jointly(truth, ["kg", "lb"], 0.5)
    assert compute_coverage(imputer, incomplete, truth, "kg", missing_mask) == pytest.approx(
        0.9, abs=0.05
    )
    sampled = imputer.sample(incomplete, 1, random_state=0)[0][missing_mask]
    assert sampled["kg"].std() == pytest.approx(truth["kg"].std(), rel=0.15)
    assert sampled["kg"].corr(sampled["lb"]) > 0.98


def test_draws_of_missing_block_preserve_variances_and_correlations():
    rng = np.random.default_rng(0)
    items = rng.normal(size=(1200, 1)) + 0.4 * rng.normal(size=(1200, 4))
    truth = pd.DataFrame(items, columns=list("abcd")).assign(age=rng.normal(40, 9, 1200))
    incomplete, missing_mask = mask_jointly(truth, "abcd", 0.3)
    draws = kf.KernelImputer().fit(incomplete).sample(incomplete, 12, random_state=0)
    sampled = pd.concat(draw[missing_mask] for draw in draws)
    np.testing.assert_allclose(sampled.std(), truth.std(), rtol=0.1)
    np.testing.assert_allclose(sampled.corr(), incomplete.corr(), atol=0.1)


@pytest.mark.filterwarnings("ignore:The values in .* may be structurally missing")
def test_missing_dependent_column_does_not_bias_its_filter_column():
    rng = np.random.default_rng(0)
    smokes = rng.random(2000) < 0.15
    truth = pd.DataFrame(
        {
            "smoker": np.where(smokes, "yes", "no"),
            "cigarettes": np.where(smokes, rng.poisson(14, 2000), np.nan),
            "age": rng.normal(50, 12, 2000),
        }
    )
    incomplete, missing_mask = mask_jointly(truth, ["smoker", "cigarettes"], 0.25)
    imputer = kf.KernelImputer().fit(incomplete)
    sampled = pd.concat(
        d["smoker"][missing_mask] for d in imputer.sample(incomplete, 10, random_state=0)
    )
    probability = imputer.probabilities(incomplete, "smoker")["yes"][missing_mask].mean()
    expected = pytest.approx(smokes[~missing_mask].mean(), abs=0.02)
    assert (sampled == "yes").mean() == expected and probability == expected
    assert (imputer.transform(incomplete)["smoker"][missing_mask] == "no").all()


def test_draws_preserve_interaction():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 2500))
    incomplete = (
        pd.DataFrame({"x": x, "z": z})
        .pipe(mask_at_random, 0.4)
        .assign(y=x + z + 0.5 * x * z + noise)
    )
    slopes = [
        np.linalg.lstsq(np.column_stack([d.x * d.z, d.x, d.z, np.ones(2500)]), d.y)[0][0]
        for d in kf.KernelImputer().fit(incomplete).sample(incomplete, 5, random_state=0)
    ]
    assert np.mean(slopes) == pytest.approx(0.5, abs=0.045)


@pytest.mark.parametrize(("items", "max_level"), [(10, 10), (2, 39)])
def test_ordinals_with_many_levels_have_draws_and_probabilities(items, max_level):
    rng = np.random.default_rng(0)
    scores = max_level * (
        0.5 + 0.25 * rng.normal(size=(800, 1)) + 0.1 * rng.normal(size=(800, items))
    )
    truth = pd.DataFrame(np.clip(scores.round(), 0, max_level)).add_prefix("q")
    incomplete = mask_at_random(truth)
    imputer = kf.KernelImputer(ordinal=dict.fromkeys(truth, range(max_level + 1))).fit(incomplete)
    missing_mask, probabilities = incomplete["q0"].isna(), imputer.probabilities(incomplete, "q0")
    sampled = np.array(
        [d["q0"][missing_mask] for d in imputer.sample(incomplete, 10, random_state=0)]
    )
    means = probabilities[missing_mask] @ probabilities.columns.to_numpy(float)
    assert set(sampled.ravel()) <= set(range(max_level + 1)) and np.allclose(
        probabilities.sum(axis=1), 1
    )
    assert np.abs(sampled.mean(axis=0) - means).mean() < 0.05 * max_level
    estimates = imputer.transform(incomplete)["q0"][missing_mask]
    assert np.abs(estimates - means).mean() < 0.05 * max_level
    assert abs(np.mean(estimates - means)) < 0.02 * max_level  # Rounding down would give -0.5.
    error_rate = np.mean(estimates != truth["q0"][missing_mask])
    assert imputer.report_.row("q0")["error"] == pytest.approx(error_rate, abs=0.1)


def test_draws_of_positive_column_are_positive():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    copper = np.ceil(np.exp(4 + x / 2 + rng.normal(size=400)))
    table = mask_at_random(pd.DataFrame({"x": x, "copper": copper}), 0.3)
    sampled = pd.concat(kf.KernelImputer().fit(table).sample(table, 20, random_state=0))
    assert sampled["copper"].min() > 0


@pytest.mark.parametrize("enlarge", [lambda y: y * 1e160, lambda y: np.append(1e300, y[1:])])
def test_draws_and_intervals_of_huge_numbers_are_finite(enlarge):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    table = pd.DataFrame(
        {"x": x, "y": np.where(np.arange(200) % 4 == 3, np.nan, enlarge(x + noise))}
    )
    imputer = kf.KernelImputer().fit(table)
    assert np.isfinite([*imputer.sample(table, 2), *imputer.intervals(table)]).all()


def test_frequent_minimum_bounds_draws():
    rng = np.random.default_rng(0)
    age = 16 + rng.exponential(25, 3000).astype(int).astype(float)
    incomplete = mask_at_random(pd.DataFrame({"age": age, "x": age / 30 + rng.normal(size=3000)}))
    assert np.mean(age == 16) < 0.05
    assert (
        min(d["age"].min() for d in kf.KernelImputer().fit(incomplete).sample(incomplete, 5)) == 16
    )


def test_neighbour_regressor_is_dropped_if_redundant():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 1500))
    table = pd.DataFrame({"a": a, "b": b, "waves": np.sin(9 * a), "noise": rng.normal(size=1500)})
    imputer = kf.KernelImputer().fit(mask_at_random(table))
    models = imputer.state_.model.independent.table_model.blocks[0].models
    assert ["narrow" in models[j][0].stacking.names for j in (2, 3)] == [True, False]
