"""Skip patterns give a warning, whose suggested options leave those values missing."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf


def test_suggested_only_if_excludes_skipped_values_from_output_and_report():
    rng = np.random.default_rng(0)
    cars = rng.integers(0, 3, 300)
    table = pd.DataFrame({"cars": cars, "built": np.where(cars, rng.normal(1980, 9, 300), np.nan)})
    table.loc[np.flatnonzero(cars)[:7], "built"] = np.nan
    only_if = {"built": {"cars": [1, 2]}}
    with pytest.warns(kf.DataWarning) as caught:
        kf.KernelImputer().fit(table)
    assert str(caught[0].message).endswith(f"only_if={only_if}")
    assert caught[0].message.command.endswith("--only-if built:cars=1,2")
    imputer = kf.KernelImputer(only_if=only_if)
    assert (imputer.fit_transform(table)["built"].isna() == (cars == 0)).all()
    row = imputer.report_.row("built")
    assert (row["gaps"], row["caution"]) == (7, "")


def test_values_are_not_imputed_in_rows_of_another_form():
    rng = np.random.default_rng(0)
    is_visit = np.arange(120) % 3 > 0
    table = pd.DataFrame({"form": "visit", "score": rng.normal(size=120)})
    table = table[is_visit].reindex(range(120))
    table["age"] = rng.normal(50, 9, 120)
    with pytest.warns(kf.DataWarning, match=r"\['visit'\]}}, leave=\['form'\]"):
        kf.KernelImputer().fit(table)
    imputer = kf.KernelImputer(only_if={"score": {"form": ["visit"]}}, leave=["form"])
    assert imputer.fit_transform(table).equals(table)


def test_missing_value_outside_the_training_sample_raises_no_numpy_warning(monkeypatch):
    table = pd.DataFrame({"x": np.sin(np.arange(100)), "y": np.cos(np.arange(100)), "unit": "m"})
    table.loc[:19, "unit"] = table.loc[99, "x"] = None
    monkeypatch.setattr(
        "kernfill.impute.kernel_model.sample_training_rows", lambda *_: np.arange(99)
    )
    with np.errstate(divide="raise"):
        imputed = kf.KernelImputer(group=None, time=None).fit_transform(table)
    assert imputed.notna().all(axis=None)
