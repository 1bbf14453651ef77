"""Fitted SVMs: prediction intervals, importances, records, Dask frames and scoring."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score

import kernfill as kf
from kernfill.evaluation.scoring import compute_score

FORMAT_1_MODELS = Path(__file__).parents[1] / "data" / "models" / "v1"


def make_regression(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["dose", "weight", "noise"])
    return X, 2 * X["dose"] + X["weight"] + rng.normal(size=row_count) / 2


@pytest.mark.parametrize("parameters", [{}, {"C": 1.0, "gamma": 0.1}])
def test_intervals_cover_complete_and_incomplete_rows(parameters, tmp_path):
    kf.save(kf.SVR(**parameters).fit(*make_regression(1200)), tmp_path / "m.kf")
    model = kf.load(tmp_path / "m.kf")
    X, y = make_regression(3000, 1)
    missing_mask = np.random.default_rng(2).random(X.shape) < 0.25
    for table, selection in ((X, slice(None)), (X.mask(missing_mask), missing_mask.any(axis=1))):
        lower, upper = model.predict_interval(table)
        assert 0.87 < ((lower <= y) & (y <= upper))[selection].mean() < 0.93
    lower, upper = model.predict_interval([{"dose": 0, "weight": 0, "noise": 0}, {"dose": 0}, {}])
    assert (np.diff(upper - lower) > 0).all()


def test_coverage_holds_if_no_row_is_complete_and_the_most_complete_are_noisiest():
    def make_houses(row_count, seed):
        rng = np.random.default_rng(seed)
        X, y = make_regression(row_count, seed)
        # Only large houses have values in the extra columns, and their targets are noisier.
        is_large = rng.random(row_count) < 0.06
        for k in range(8):
            observed_mask = is_large & (rng.random(row_count) < 0.6)
            X[f"extra {k}"] = np.where(observed_mask, rng.random(row_count), np.nan)
        return X, y + 2 * is_large * rng.normal(size=row_count)

    X, y = make_houses(3000, 1)
    lower, upper = kf.SVR().fit(*make_houses(1200, 0)).predict_interval(X)
    assert 0.87 < ((lower <= y) & (y <= upper)).mean() < 0.935


def test_intervals_raise_for_an_invalid_level_or_an_uncalibrated_model():
    model = kf.SVR().fit(*make_regression(12))
    for level, message in ((90, "below 1"), (0.99, "needs 99")):
        with pytest.raises(ValueError, match=message):
            model.predict_interval({}, level)
    with pytest.raises(ValueError, match="Fit it again"):
        kf.load(FORMAT_1_MODELS / "svr.kf").predict_interval({})


def test_importances_are_fractions_of_variance():
    X, y = make_regression(500)
    X = X.assign(constant=1.0)
    importances = kf.SVR(ignore=["constant"]).fit(X, y).feature_importances_
    assert importances == pytest.approx([0.8, 0.2, 0, 0], abs=0.07) and importances[3] == 0
    assert kf.SVC(ignore=["constant"]).fit(X, y > 0).feature_importances_.argmax() == 0
    assert kf.load(FORMAT_1_MODELS / "svc.kf").feature_importances_.sum() == pytest.approx(1)


def test_records_are_read_like_frames():
    X, y = make_regression(80)
    X["day"] = pd.date_range("2024", periods=80)
    record = {"dose": 1, "day": "2024-02-01", "request": "r1"}
    frame = X[:1].assign(dose=1.0, weight=np.nan, noise=np.nan, day=pd.Timestamp("2024-02-01"))
    model = kf.SVR().fit(X, y)
    assert model.predict(record) == pytest.approx(model.predict(frame))
    for key in ("Weight", "wieght", "weigh"):
        with pytest.raises(ValueError, match=f"{key}.*'weight'"):
            model.predict([{"weight": 1.0}, {key: 1.0}])
    imputer = kf.KernelImputer(time=None).fit(X)
    imputed = imputer.transform(record)
    assert imputed.items() >= record.items() and len(record) == 3
    assert imputed["weight"] == pytest.approx(imputer.transform(frame)["weight"][0])
    assert json.loads(json.dumps(imputer.transform([{"dose": 0.5}])))[0]["day"].startswith("2024")


def test_dask_frames_are_scored_and_get_intervals():
    X, y = make_regression(100)
    dask_frame = dd.from_pandas(X, npartitions=3)
    for model, target in ((kf.SVC(), y > 0), (kf.SVR(), y)):
        score = model.fit(X, target).score(dask_frame, dd.from_pandas(target, npartitions=3))
        assert score == pytest.approx(model.score(X, target))
    lower = model.predict_interval(dask_frame, 0.8)[0].compute()
    assert lower.to_numpy() == pytest.approx(model.predict_interval(X, 0.8)[0], abs=1e-4)


def test_scoring_agrees_with_scikit_learn():
    X, y = make_regression(100)
    table = X.assign(ill=y > 0)
    model = LogisticRegression(C=1e-3)
    comparison = kf.compare(table, "ill", methods=[model], cv=KFold(3), scoring="roc_auc")
    expected = cross_val_score(model, X / X.std(), y > 0, cv=KFold(3), scoring="roc_auc").mean()
    assert comparison.summary["error"][0] == pytest.approx(1 - expected, abs=0.01)
    probabilities = X["dose"].rank(pct=True)
    y_true = (y > 0).to_numpy(int)
    score = compute_score(
        "roc_auc", y_true, np.column_stack([1 - probabilities, probabilities]), True
    )
    assert score == pytest.approx(roc_auc_score(y_true, probabilities))
    with pytest.raises(ValueError, match="roc_auc"):
        kf.compare(table, "ill", scoring="rocauc")
    with pytest.raises(ValueError, match="does not apply to this target"):
        kf.compare(X, "dose", scoring="roc_auc")


def test_masked_array_target_counts_as_missing():
    y = np.ma.array(np.arange(20.0), mask=np.arange(20) == 3)
    with pytest.raises(ValueError, match="first at row 3"):
        kf.SVR().fit(np.arange(40.0).reshape(20, 2), y)
