"""Rules of different types on the same columns, and rules with groups and `delta`."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def mask_cells(rng, table, columns=None, rate=0.3):
    masks = {name: rng.random(len(table)) < rate for name in columns or table}
    return table.assign(**{name: table[name].mask(mask) for name, mask in masks.items()})


def list_imputations(imputer, masked):
    return [imputer.transform(masked), *imputer.sample(masked, 3, random_state=0)]


def make_orders(rng):
    items = rng.integers(0, 6, 500)
    orders = pd.DataFrame({"item": [f"i{item}" for item in items], "price": (items + 1) * 10.5})
    orders = orders.assign(quantity=rng.integers(1, 20, 500), tip=rng.uniform(0, 15, 500))
    return orders.eval("cost = price * quantity").eval("paid = price + tip").drop(columns="tip")


def make_bills(rng):
    bills = pd.DataFrame({"plan": rng.choice(["free", "pro"], 500)})
    fees = np.where(bills.plan == "free", 0, rng.uniform(10, 40, 500).round(2))
    return bills.assign(fee=fees, usage=rng.uniform(0, 50, 500).round(2))


def test_imputed_lookup_key_satisfies_the_other_rules(rng):
    masked = mask_cells(rng, make_orders(rng))
    rules = ["item -> price", "cost = price * quantity", "price <= paid"]
    imputer = kf.KernelImputer(rules=rules, group=None).fit(masked)
    for imputed in list_imputations(imputer, masked):
        np.testing.assert_allclose(imputed.price, (imputed.item.str[1].astype(int) + 1) * 10.5)
        np.testing.assert_allclose(imputed.cost, imputed.price * imputed.quantity)
        assert (imputed.price <= imputed.paid + 1e-9).all()


@pytest.mark.filterwarnings("ignore:.*unseen at fit")
def test_targets_of_unseen_keys_do_not_depend_on_the_batch(rng):
    cities = rng.integers(0, 8, 400)
    table = pd.DataFrame({"city": [f"c{city}" for city in cities]})
    table["country"] = np.where(cities < 4, "X", "Y")
    table["value"] = rng.normal(size=400) + 3 * (cities < 4)
    imputer = kf.KernelImputer(rules=["city -> country"], group=None)
    imputer.fit(mask_cells(rng, table, ["city", "country"], 0.4))
    new_rows = pd.DataFrame({"city": ["new1", "new2"], "country": None, "value": [6.0, -3.0]})
    single_row_results = [imputer.transform(new_rows.iloc[[row]]).country.item() for row in (0, 1)]
    assert imputer.transform(new_rows).country.tolist() == single_row_results == ["X", "Y"]


def test_structural_zero_and_a_sum_hold_together(rng):
    masked = mask_cells(rng, make_bills(rng).eval("total = fee + usage"))
    rules = ["fee = 0 if plan in ['free']", "total = fee + usage"]
    for imputed in list_imputations(kf.KernelImputer(rules=rules).fit(masked), masked):
        assert (imputed.fee[imputed.plan == "free"] == 0).all()
        np.testing.assert_allclose(imputed.total, imputed.fee + imputed.usage)


def test_delta_leaves_structural_zeros_at_zero(rng):
    masked = mask_cells(rng, make_bills(rng), ["fee"])
    imputer = kf.KernelImputer().fit(masked)
    unshifted, shifted = (
        imputer.sample(masked, 1, delta=delta, random_state=0)[0] for delta in (None, {"fee": 5})
    )
    assert (shifted.fee[masked.plan == "free"] == 0).all()
    is_shifted = masked.fee.isna() & (masked.plan == "pro")
    assert (shifted.fee - unshifted.fee)[is_shifted].mean() == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("options", [{"rules": ["a <= cap"]}, {"bounds": {"a": (0, "cap")}}])
def test_delta_overrides_a_found_sum_up_to_a_declared_limit(rng, options):
    table = pd.DataFrame(rng.uniform(10, 50, (300, 2)).round(2), columns=["a", "b"])
    table = table.eval("total = a + b").assign(cap=table.a + rng.uniform(0, 10, 300))
    masked = mask_cells(rng, table, ["a"])
    imputer = kf.KernelImputer(**options).fit(masked)
    shifted = imputer.sample(masked, 1, delta={"a": 20}, random_state=0)[0]
    np.testing.assert_allclose(shifted.a[masked.a.isna()], table.cap[masked.a.isna()], atol=0.01)


@pytest.mark.filterwarnings("ignore:Some rows lie far outside")
def test_inequality_holds_beyond_the_observed_range(rng):
    table = pd.DataFrame(np.sort(rng.uniform(10, 20, (300, 3))), columns=["p25", "p50", "p75"])
    imputer = kf.KernelImputer().fit(mask_cells(rng, table, rate=0.1))
    new_rows = pd.DataFrame({"p25": [np.nan, 90], "p50": np.nan, "p75": [0.5, np.nan]})
    for imputed in list_imputations(imputer, new_rows):
        assert (np.diff(imputed.to_numpy()) >= 0).all()


@pytest.mark.filterwarnings("ignore:Some rows lie far outside")
def test_out_of_range_total_is_distributed_over_its_terms(rng):
    table = pd.DataFrame(rng.uniform(10, 20, (300, 2)), columns=["a", "b"]).eval("total = a + b")
    imputer = kf.KernelImputer(rules=["total = a + b"]).fit(mask_cells(rng, table, rate=0.1))
    imputed = imputer.transform(pd.DataFrame({"a": np.nan, "b": np.nan, "total": [3000.0]}))
    assert (imputed.a + imputed.b).item() == pytest.approx(3000) and 750 < imputed.a.item() < 2250


@pytest.fixture
def visits(rng):
    """A group-level `baseline`, which a third of the subjects have only through the rule."""
    subjects = np.repeat(np.arange(120), 6)
    truth = pd.DataFrame({"id": subjects, "baseline": rng.uniform(20, 60, 120).round(1)[subjects]})
    truth = truth.assign(change=rng.normal(0, 5, 720).round(1)).eval("score = baseline + change")
    masked = mask_cells(rng, truth, ["change", "score"])
    masked.loc[masked.id < 40, "baseline"] = np.nan
    return truth, masked


def test_group_level_value_deduced_in_one_row_holds_for_the_group(visits):
    truth, masked = visits
    imputer = kf.KernelImputer(group="id", time=None, rules=["score = baseline + change"])
    is_deduced = masked[["change", "score"]].notna().all(axis=1).groupby(masked.id).transform("any")
    imputed = imputer.fit_transform(masked)
    np.testing.assert_allclose(imputed.baseline[is_deduced], truth.baseline[is_deduced])


def test_reported_error_with_groups_includes_undetermined_cells(visits):
    truth, masked = visits
    masked = masked.assign(baseline=truth.baseline)
    imputer = kf.KernelImputer(group="id", time=None, rules=["score = baseline + change"])
    errors = (imputer.fit_transform(masked).change - truth.change)[masked.change.isna()]
    assert 0.85 < imputer.report_.row("change")["error"] / np.sqrt(np.mean(errors**2)) < 1.3


def test_bounds_on_an_identifier_raise(rng):
    table = make_bills(rng).assign(customer_id=np.arange(1000, 1500))
    with pytest.raises(ValueError, match=r"'customer_id'.*not imputed.*bounds"):
        kf.KernelImputer(bounds={"customer_id": (0, 2000)}).fit(mask_cells(rng, table))
