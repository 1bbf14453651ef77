"""`ampute` on independent rows. diagnostics/test_panel_data.py covers groups and time."""

import numpy as np
import pandas as pd
import pytest
from conftest import generate_mixed_table
from sklearn.metrics import roc_auc_score

import kernfill as kf

COMPLETE = generate_mixed_table(3000)


@pytest.mark.parametrize("mechanism", ["mcar", "mar", "mnar", "latent"])
@pytest.mark.parametrize("rate", [0.05, 0.6])
def test_masked_fraction_equals_rate_and_other_cells_are_unchanged(convert_table, mechanism, rate):
    table = COMPLETE.assign(key=[f"k{k}" for k in range(3000)])
    amputed = kf.ampute(convert_table(table), rate, mechanism)
    assert type(amputed) is type(convert_table(table))
    missing_mask = (amputed if isinstance(amputed, pd.DataFrame) else amputed.to_pandas()).isna()
    assert missing_mask[list(COMPLETE)].mean(axis=None) == pytest.approx(rate, abs=0.002)
    assert not missing_mask["key"].any()
    pd.testing.assert_frame_equal(kf.ampute(table, rate, mechanism), table.mask(missing_mask))


def test_missingness_depends_on_the_driver_of_the_mechanism():
    table = COMPLETE[["a", "b"]]

    def compute_auc(mechanism, predictor, **options):
        missing_mask = kf.ampute(table, 0.3, mechanism, **options)["a"].isna()
        return roc_auc_score(missing_mask, table[predictor])

    assert compute_auc("mnar", "a") > 0.8
    assert compute_auc("mar", "b", columns="a") > 0.8
    assert abs(compute_auc("mcar", "a") - 0.5) < 0.04
    assert abs(compute_auc("mar", "a", columns="a") - 0.5) < 0.04
    assert kf.ampute(table, 0.3, "latent").isna().corr().iloc[0, 1] > 0.25


def test_mask_depends_on_random_state():
    table = COMPLETE[["a", "b"]]
    assert not kf.ampute(table).equals(kf.ampute(table, random_state=1))


def test_integer_array_is_masked_with_nan():
    assert np.isnan(kf.ampute(np.arange(100).reshape(50, 2))).sum() == 20


def test_mar_rejects_an_unattainable_rate():
    with pytest.raises(ValueError, match="too few observed cells for this rate"):
        kf.ampute(COMPLETE[["a", "b"]], 0.9, "mar")
