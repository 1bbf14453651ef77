"""The contract that every imputer class satisfies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_imputations, generate_mixed_table, is_flag_column, mask_at_random
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import kernfill as kf

IMPUTER_CLASSES = [kf.KernelImputer, kf.MixtureKernelImputer]


@pytest.fixture(scope="module", params=IMPUTER_CLASSES)
def imputer_class(request):
    return request.param


@pytest.fixture(scope="module")
def fitted_imputer(imputer_class, incomplete_table):
    return imputer_class().fit(incomplete_table)


@estimator_checks.parametrize_with_checks([imputer_class() for imputer_class in IMPUTER_CLASSES])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_output_and_name_checks(imputer_class, check):
    getattr(estimator_checks, check)(imputer_class.__name__, imputer_class())


def test_fit_transform_equals_fit_then_transform_and_ignores_y(
    imputer_class, fitted_imputer, incomplete_table, complete_table
):
    assert_same_imputations(
        imputer_class().fit_transform(incomplete_table, complete_table["a"]),
        fitted_imputer.transform(incomplete_table),
    )


def test_results_do_not_depend_on_batch(fitted_imputer):
    new_rows = mask_at_random(generate_mixed_table(40, seed=5), 0.3)
    expected = fitted_imputer.transform(new_rows)
    assert_same_imputations(
        pd.concat([fitted_imputer.transform(new_rows[k : k + 1]) for k in range(40)]), expected
    )
    assert_same_imputations(
        fitted_imputer.transform(new_rows.iloc[::-1, ::-1]).iloc[::-1], expected
    )


def test_pickled_and_cloned_imputers_give_equal_results(fitted_imputer, incomplete_table):
    for other in (
        pickle.loads(pickle.dumps(fitted_imputer)),
        clone(fitted_imputer).fit(incomplete_table),
    ):
        pd.testing.assert_frame_equal(
            other.transform(incomplete_table), fitted_imputer.transform(incomplete_table)
        )


def test_results_do_not_depend_on_thread_count(imputer_class):
    table = mask_at_random(generate_mixed_table(1500))
    serial, parallel = (imputer_class(n_jobs=n).fit_transform(table) for n in (1, 5))
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)


@pytest.mark.parametrize("scale, shift", [(1e-12, 0), (1e12, 0), (1, 1e6), (1e300, 0)])
@pytest.mark.parametrize("name", ["a", "skewed"])
def test_results_are_equivariant_to_scale_and_shift(
    imputer_class, fitted_imputer, incomplete_table, name, scale, shift
):
    shift *= incomplete_table[name].std()
    imputed = imputer_class().fit_transform(
        incomplete_table.assign(**{name: incomplete_table[name] * scale + shift})
    )
    imputed[name] = (imputed[name] - shift) / scale
    assert_same_imputations(imputed, fitted_imputer.transform(incomplete_table))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.filterwarnings(
    "ignore:Blanks in .* are not imputed", "ignore:Some columns are observed only"
)
def test_imputed_values_of_random_tables_are_valid(imputer_class, seed):
    rng = np.random.default_rng(seed)
    table = generate_mixed_table(int(rng.choice([2, 3, 5, 12, 40, 150])), seed)
    table = table.assign(same=1.5, twin=table["a"], rare=["once", *["often"] * (len(table) - 1)])
    table = table.iloc[:, rng.permutation(10)[: rng.integers(1, 11)]]
    table = mask_at_random(table, rng.random() * 0.9, seed).dropna(axis=1, how="all")
    if table.shape[1] == 0:
        table = pd.DataFrame({"a": [1.0, None]})
    imputed = imputer_class().fit_transform(table)
    pd.testing.assert_frame_equal(imputed.mask(table.isna()), table)
    for name, column in table.items():
        if is_flag_column(column):
            assert imputed[name].isna().equals(column.isna())
        elif column.dtype.kind in "fi":
            assert imputed[name].between(column.min(), column.max()).all()
        else:
            assert imputed[name].isin(column.dropna()).all()


def test_complete_table_single_row_and_empty_row_are_supported(
    imputer_class, fitted_imputer, complete_table
):
    for table in (complete_table, complete_table[:1]):
        pd.testing.assert_frame_equal(imputer_class().fit_transform(table), table)
    assert fitted_imputer.transform(mask_at_random(complete_table[:1], 1.0)).notna().all(axis=None)


def test_column_complete_at_fit_is_imputed(imputer_class, complete_table):
    new_rows = generate_mixed_table(100, seed=7)
    imputed = imputer_class().fit(complete_table).transform(new_rows.assign(a=np.nan))
    assert np.corrcoef(imputed["a"], new_rows["a"])[0, 1] > 0.85


def test_table_with_more_columns_than_rows_is_imputed(imputer_class):
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.normal(size=(30, 2)) @ rng.normal(size=(2, 130)))
    errors = (imputer_class().fit_transform(mask_at_random(truth)) - truth) / truth.std()
    assert np.sqrt((errors**2).mean(axis=None) / 0.2) < 0.5


def test_empty_column_warns_and_stays_missing(imputer_class, incomplete_table):
    with pytest.warns(kf.DataWarning, match="'void'"):
        imputed = imputer_class().fit_transform(incomplete_table.assign(void=np.nan))
    assert imputed["void"].isna().all() and imputed.drop(columns="void").notna().all(axis=None)


def test_unseen_level_warns_and_is_preserved(fitted_imputer, incomplete_table):
    new_rows = incomplete_table[:30].astype({"level": object})
    new_rows.loc[0, "level"] = "novel"
    with pytest.warns(kf.DataWarning, match="'level'.*'novel'"):
        imputed = fitted_imputer.transform(new_rows)
    assert imputed.loc[0, "level"] == "novel" and imputed.notna().all(axis=None)


def test_imputed_levels_may_be_absent_from_input_categories(
    fitted_imputer, complete_table, convert_table
):
    new_rows = complete_table[complete_table["a"].abs() > 1][:20].reset_index(drop=True)
    new_rows["level"] = pd.Categorical(["mid", *[None] * 19])
    assert {"low", "top"} <= set(
        np.asarray(fitted_imputer.transform(convert_table(new_rows))["level"])
    )


def test_mismatched_columns_raise(fitted_imputer, incomplete_table):
    with pytest.raises(ValueError, match="lacks the columns 'b'"):
        fitted_imputer.transform(incomplete_table.drop(columns="b"))
    with pytest.raises(ValueError, match="has the columns 'new'"):
        fitted_imputer.transform(incomplete_table.assign(new=1))
    with pytest.raises(ValueError, match="'a' was fitted as number"):
        fitted_imputer.transform(incomplete_table.assign(a=pd.Timestamp("2020")))


def test_leave_keeps_column_as_predictor_and_ignore_does_not(
    imputer_class, incomplete_table, complete_table
):
    options = ({"leave": ["a"]}, {"ignore": ["a"]})
    left_missing, ignored = (
        imputer_class(**option).fit_transform(incomplete_table[["a", "skewed"]])
        for option in options
    )
    pd.testing.assert_series_equal(left_missing["a"], incomplete_table["a"])
    errors = [
        (table["skewed"] - complete_table["skewed"]).abs().mean()
        for table in (left_missing, ignored)
    ]
    assert errors[0] < 0.7 * errors[1]


def test_where_imputes_only_selected_cells(fitted_imputer, incomplete_table):
    where = incomplete_table.notna() | (
        np.random.default_rng(0).random(incomplete_table.shape) < 0.5
    )
    for mask in (where, where.to_numpy(), where.iloc[:, ::-1]):
        actual = fitted_imputer.transform(incomplete_table, where=mask)
        assert (actual.notna() == where).all(axis=None)
        assert_same_imputations(
            actual.fillna(fitted_imputer.transform(incomplete_table)),
            fitted_imputer.transform(incomplete_table),
        )
    with pytest.raises(ValueError, match="where has shape"):
        fitted_imputer.transform(incomplete_table, where=where[:3])


def test_bounds_apply_to_imputed_but_not_observed_values(imputer_class, incomplete_table):
    imputed = imputer_class(bounds={"a": (0, None), "count": (1.5, 3.5)}).fit_transform(
        incomplete_table
    )
    assert imputed["a"][incomplete_table["a"].isna()].min() >= 0 > imputed["a"].min()
    assert set(imputed["count"][incomplete_table["count"].isna()]) == {2, 3}


def test_indicators_mark_missing_values(
    imputer_class, incomplete_table, complete_table, convert_table
):
    table = convert_table(complete_table.assign(b=incomplete_table["b"]))
    imputer = imputer_class(add_indicator=True)
    indicators = imputer.fit_transform(table)["missingindicator_b"]
    assert np.asarray(indicators).tolist() == incomplete_table["b"].isna().tolist()
    assert imputer.get_feature_names_out().tolist() == [*complete_table, "missingindicator_b"]


def test_imputer_works_in_cross_validated_pipeline(imputer_class, incomplete_table, complete_table):
    X = incomplete_table[["a", "b", "skewed", "count"]]
    assert (
        cross_val_score(
            make_pipeline(imputer_class(), Ridge()), X, complete_table["a"], cv=3
        ).mean()
        > 0.8
    )
