"""The learned kernel and boosting offset that an SVM fits on long tables."""

import numpy as np
import pandas as pd

import kernfill as kf


def test_learned_kernel_fits_weekday_and_level_effects_and_can_be_saved(tmp_path):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1500, size=2400), "D")
    shop = rng.integers(80, size=2400)
    X = pd.DataFrame({"day": days, "shop": [f"s{k}" for k in shop], "x": rng.normal(size=2400)})
    y = 2 * (days.dayofweek > 4) + rng.normal(size=80)[shop] + rng.normal(size=2400) / 5
    model = kf.SVR().fit(X[:1800], y[:1800])
    assert model.score(X[1800:], y[1800:]) > 0.9
    assert np.linalg.eigvalsh(model.kernel_(X[:100])).min() > -1e-6
    kf.save(model, tmp_path / "m")
    np.testing.assert_array_equal(kf.load(tmp_path / "m").predict(X), model.predict(X))
    random_labels = rng.integers(2, size=1800)
    assert kf.SVC().fit(X[:1800], random_labels).predict_proba(X[1800:]).std() < 0.06
