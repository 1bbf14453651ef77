"""New rows are checked for sentinels and for values far outside the training range."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

rng = np.random.default_rng(0)
A, NOISE = rng.uniform(0, 10, 400), rng.normal(size=400)
TABLE = pd.DataFrame({"a": A, "b": 2 * A + 0.5 * NOISE})
CURVES = {"linear": lambda a: 2 * a, "square": np.square, "parabola": lambda a: (a - 5) ** 2}


@pytest.mark.parametrize("sentinel", [-9999, -99.9, 999])
@pytest.mark.parametrize("imputer_class", [kf.KernelImputer, kf.MixtureKernelImputer])
def test_new_sentinel_is_read_as_missing_and_left_unchanged(imputer_class, sentinel, tmp_path):
    kf.save(imputer_class().fit(TABLE), tmp_path / "model")
    imputer = kf.load(tmp_path / "model")
    with pytest.warns(kf.DataWarning, match=f"{sentinel} in 'a'") as caught:
        imputed = imputer.transform({"a": sentinel})
    assert imputed == imputer.transform({"a": None}) | {"a": sentinel}
    assert [warning.filename for warning in caught] == [__file__]


def test_svm_reads_new_sentinel_as_missing_unless_declared_numeric():
    model = kf.SVR().fit(TABLE, A)
    with pytest.warns(kf.DataWarning, match="-9999 in 'a'"):
        assert model.predict([{"a": -9999, "b": 4}]) == model.predict([{"b": 4}])
    with pytest.warns(kf.DataWarning, match="far outside"):
        kf.SVR(numeric="a").fit(TABLE, A).predict([{"a": -9999, "b": 4}])


def test_candidate_predicted_by_other_columns_is_not_a_sentinel():
    price = np.where(np.arange(400) % 5, np.rint(A), 99)
    table = pd.DataFrame({"price": price, "paid": 2 * price + NOISE})
    imputer = kf.KernelImputer().fit(table)
    assert imputer.transform({"paid": 198})["price"] == pytest.approx(99, abs=1)
    imputer = kf.KernelImputer().fit(table[price < 99].assign(other=A[price < 99] ** 2))
    with pytest.warns(kf.DataWarning, match="far outside") as caught:
        imputer.transform({"price": 99, "paid": 198})
    assert len(caught) == 1


def test_sentinel_with_predictable_presence_is_detected():
    is_failure = A > 8
    table = TABLE.assign(b=TABLE["b"].mask(is_failure, -9999), alarm=is_failure * 1.0)
    table["c"] = np.where(is_failure, -9999, A + NOISE)
    with pytest.warns(kf.DataWarning, match="-9999 in 'b', -9999 in 'c'"):
        assert kf.KernelImputer().fit(table).schema_.columns[1].low > -5


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("bounds", [None, {"b": (None, None)}])
def test_intervals_widen_to_cover_out_of_range_inputs(curve, bounds):
    imputer = kf.KernelImputer(bounds=bounds).fit(TABLE.assign(b=CURVES[curve](A) + 0.5 * NOISE))
    queries = pd.DataFrame({"a": [5, 10.5, 12, 16, 20], "b": np.nan})
    with pytest.warns(kf.DataWarning, match="far outside the training range of 'a'") as caught:
        low, high = (bound["b"] for bound in imputer.intervals(queries))
    expected = CURVES[curve](queries["a"])
    assert len(caught) == 1 and ((low <= expected) & (expected <= high)).all()
    assert (high - low)[0] < 3 and (high - low)[1:].is_monotonic_increasing


@pytest.mark.parametrize("curve", CURVES)
def test_svr_intervals_widen_to_cover_out_of_range_inputs(curve):
    model = kf.SVR().fit(TABLE[["a"]], CURVES[curve](A) + 0.5 * NOISE)
    queries = pd.DataFrame({"a": [5, 10.5, 12, 16, 20]})
    with pytest.warns(kf.DataWarning, match="far outside") as caught:
        low, high = model.predict_interval(queries)
    expected = CURVES[curve](queries["a"])
    assert len(caught) == 1 and ((low <= expected) & (expected <= high)).all()
    assert (high - low)[0] < 6


def test_heavy_tail_emits_no_outlier_warning():
    table = pd.DataFrame(np.random.default_rng(1).lognormal(size=(900, 3)), columns=list("abc"))
    assert kf.KernelImputer().fit(table[:600]).transform(table[600:]).equals(table[600:])


def test_out_of_range_draw_adds_no_variance_to_later_draws(monkeypatch):
    table = pd.DataFrame(np.random.default_rng(2).normal(size=(30, 3)))
    imputer = kf.KernelImputer().fit(table)
    all_missing = table * np.nan
    expected = imputer.sample(all_missing, 5, random_state=0)
    assert (pd.concat(expected).max() > table.max()).any()
    monkeypatch.setattr(
        "kernfill.impute.conditional.table_model.compute_input_variances", lambda *_: None
    )
    actual = imputer.sample(all_missing, 5, random_state=0)
    pd.testing.assert_frame_equal(pd.concat(actual), pd.concat(expected))
