"""Imputation preserves the dtypes, index and metadata of pandas, polars, Arrow and NumPy tables."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import mask_at_random

import kernfill as kf
from kernfill.tabular import frames

ROW_COUNT = 60
STEPS = np.random.default_rng(0).integers(0, 25, ROW_COUNT)
MISSING_MASK = np.arange(ROW_COUNT) % 7 == 3
START_TIME = dt.datetime(2024, 3, 20, 9, 30)
VALUES = {
    "float": [k / 4 for k in STEPS.tolist()],
    "int": STEPS.tolist(),
    "bool": (STEPS > 12).tolist(),
    "text": ["bac"[k // 9] for k in STEPS],
    "decimal": [Decimal(k) / 4 for k in STEPS.tolist()],
    "date": [START_TIME.date() + dt.timedelta(days=k) for k in STEPS.tolist()],
    "datetime": [START_TIME + dt.timedelta(minutes=k) for k in STEPS.tolist()],
    "instant": [START_TIME.replace(tzinfo=dt.UTC) + dt.timedelta(days=k) for k in STEPS.tolist()],
    "time": [dt.time(8, k) for k in STEPS],
    "duration": [dt.timedelta(seconds=k) for k in STEPS.tolist()],
}
ARROW_TYPES = [
    ("float", pa.float32()),
    ("int", pa.uint8()),
    ("bool", pa.bool_()),
    ("text", pa.string()),
    ("text", pa.large_string()),
    ("text", pa.dictionary(pa.int8(), pa.string(), ordered=True)),
    ("decimal", pa.decimal128(8, 2)),
    ("date", pa.date32()),
    ("date", pa.date64()),
    ("datetime", pa.timestamp("s")),
    ("instant", pa.timestamp("ns", "Europe/Paris")),
    ("time", pa.time32("s")),
    ("duration", pa.duration("ms")),
]
PANDAS_TYPES = [
    *((name, object) for name in VALUES),
    *((name, pd.ArrowDtype(t)) for name, t in ARROW_TYPES if not pa.types.is_dictionary(t)),
    ("float", "float32"),
    ("float", "Float64"),
    ("float", "Sparse[float]"),
    ("int", "Int8"),
    ("int", "category"),
    ("bool", "boolean"),
    ("text", "string"),
    ("text", pd.CategoricalDtype(["z", "b", "a", "c"], ordered=True)),
    ("date", "category"),
    ("datetime", "datetime64[s]"),
    ("instant", "datetime64[ns, Europe/Paris]"),
    ("duration", "timedelta64[ns]"),
]
POLARS_TYPES = [
    ("float", pl.Float32),
    ("int", pl.UInt8),
    ("bool", pl.Boolean),
    ("text", pl.String),
    ("text", pl.Categorical),
    ("text", pl.Enum(["z", "b", "a", "c"])),
    ("decimal", pl.Decimal(8, 2)),
    ("date", pl.Date),
    ("datetime", pl.Datetime("ms")),
    ("instant", pl.Datetime("ns", "Europe/Paris")),
    ("time", pl.Time),
    ("duration", pl.Duration("ms")),
]


def get_incomplete_values(name):
    return [None if missing else v for missing, v in zip(MISSING_MASK, VALUES[name], strict=True)]


def assert_close_to_true_values(imputed, name):
    """Assert that observed values are unchanged, and imputed values are close to the true ones."""
    distinct = sorted(set(VALUES[name]))
    for actual, expected, is_missing in zip(imputed, VALUES[name], MISSING_MASK, strict=True):
        if is_missing and name not in ("bool", "text"):
            rank = np.searchsorted(np.array(distinct, object), actual)
            assert abs(rank - distinct.index(expected)) <= 4
        elif is_missing:
            assert actual in distinct
        else:
            assert actual == expected


@pytest.mark.parametrize("name, dtype", PANDAS_TYPES, ids=str)
def test_pandas_dtypes_are_preserved(name, dtype):
    table = pd.DataFrame({"x": STEPS / 2, "y": pd.Series(get_incomplete_values(name), dtype=dtype)})
    table.index = pd.Index(np.arange(ROW_COUNT) // 2, name="duplicated")
    original = table.copy()
    imputed = kf.KernelImputer().fit_transform(table)
    pd.testing.assert_frame_equal(table, original)
    pd.testing.assert_index_equal(imputed.index, table.index)
    assert imputed.dtypes.tolist() == table.dtypes.tolist()
    assert_close_to_true_values(imputed["y"].tolist(), name)


@pytest.mark.parametrize("name, dtype", POLARS_TYPES, ids=str)
def test_polars_dtypes_are_preserved(name, dtype):
    table = pl.DataFrame({"x": STEPS / 2, "y": pl.Series(get_incomplete_values(name)).cast(dtype)})
    imputed = kf.KernelImputer().fit_transform(table)
    assert imputed.schema == table.schema
    assert_close_to_true_values(imputed["y"].to_list(), name)


@pytest.mark.parametrize("name, dtype", ARROW_TYPES, ids=str)
def test_arrow_schemas_are_preserved(name, dtype):
    schema = pa.schema([pa.field("x", "f8", False, {"unit": "m"}), ("y", dtype)], {"by": "lab"})
    table = pa.table({"x": STEPS / 2, "y": get_incomplete_values(name)}, schema=schema)
    imputed = kf.KernelImputer().fit_transform(pa.concat_tables([table[:20], table[20:]]))
    assert imputed.schema.equals(schema, check_metadata=True)
    assert_close_to_true_values(imputed["y"].to_pylist(), name)


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_all_null_column_gets_the_fitted_type(build_table, name):
    table = build_table({"x": STEPS / 2, "y": get_incomplete_values(name)})
    imputer = kf.KernelImputer().fit(table)
    imputed = imputer.transform(build_table({"x": STEPS / 2, "y": [None] * ROW_COUNT}))["y"]
    imputed = imputed.to_pylist() if build_table is pa.table else imputed.to_list()
    assert min(VALUES[name]) <= min(imputed) < max(imputed) <= max(VALUES[name])


def test_all_missing_value_markers_are_recognised():
    markers = [None, np.nan, pd.NA, pd.NaT]
    table = pd.DataFrame({"n": [1.0, 2, 3, *markers], "t": [*markers, "a", "a", "b"]}, dtype=object)
    assert kf.KernelImputer().fit_transform(table).notna().all(axis=None)
    assert pd.notna(kf.KernelImputer().fit_transform(table.to_numpy())).all()
    null_and_nan = pl.DataFrame({"n": [1.0, None, np.nan, 2.0]})
    for table in (null_and_nan, null_and_nan.to_arrow()):
        assert np.isfinite(kf.KernelImputer().fit_transform(table)["n"].to_numpy()).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_array_dtype_is_preserved(dtype):
    X = mask_at_random(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)))).to_numpy(dtype)
    imputed = kf.KernelImputer().fit_transform(X)
    assert imputed.dtype == dtype and np.isfinite(imputed).all()
    np.testing.assert_array_equal(imputed[~np.isnan(X)], X[~np.isnan(X)])
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    np.testing.assert_array_equal(kf.KernelImputer().fit_transform(masked), imputed)


def test_large_integers_and_multiindex_columns_are_preserved():
    names = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["p", "q"])
    table = pd.DataFrame({0: pd.array([2**62 + 1, None, 2**62 + 3], "Int64"), 1: [1.0, 2, None]})
    imputed = kf.KernelImputer().fit_transform(table.set_axis(names, axis=1))
    pd.testing.assert_index_equal(imputed.columns, names)
    assert imputed.iloc[[0, 2], 0].tolist() == [2**62 + 1, 2**62 + 3]


def test_imputed_values_are_equal_across_libraries(incomplete_table, convert_table):
    imputed = kf.KernelImputer().fit_transform(convert_table(incomplete_table))
    assert type(imputed) is type(convert_table(incomplete_table))
    for name, expected in kf.KernelImputer().fit_transform(incomplete_table).items():
        assert np.asarray(imputed[name]).tolist() == expected.tolist()


def infer_column_types(table, **options):
    report = kf.KernelImputer(**options).fit(table).report_
    return dict(zip(report["column"], report["kind"], strict=True))


@pytest.mark.filterwarnings("ignore:Not used")
def test_identifiers_and_free_text_are_distinguished_from_measurements():
    rng = np.random.default_rng(0)
    row_count = 200
    columns = {
        ("PassengerId", "identifier"): rng.choice(10**8, row_count, replace=False),
        ("sample", "identifier"): rng.permutation(row_count) + 1000,
        ("record_no", "identifier"): np.arange(row_count) * 7.0,
        ("Unnamed: 0", "identifier"): np.arange(row_count),
        ("ticket", "identifier"): [f"T-{k}" for k in range(row_count)],
        ("note", "free text"): [
            f"seen again on day {k}" if k % 2 else "ok" for k in range(row_count)
        ],
        ("store_id", "category"): rng.integers(5, size=row_count),
        ("city", "category"): [f"c{k}" for k in rng.integers(100, size=row_count)],
        ("price", "integer"): np.sort(rng.choice(10**6, row_count, replace=False)),
        ("year", "integer"): np.arange(row_count) + 1800,
        ("paid", "number"): rng.normal(size=row_count),
        ("tags", "unsupported"): [[k] for k in range(row_count)],
    }
    table = pd.DataFrame({name: values for (name, _), values in columns.items()})
    assert infer_column_types(table) == dict(columns.keys())
    table.loc[3, ["ticket", "note"]] = None
    unused = ["ticket", "note", "sample"]
    pd.testing.assert_frame_equal(kf.KernelImputer().fit_transform(table)[unused], table[unused])


def test_column_types_can_be_overridden():
    table = mask_at_random(
        pd.DataFrame({"code": STEPS % 3 * 10.0, "size": VALUES["text"], "x": STEPS})
    )
    table["sample"] = np.arange(ROW_COUNT)
    options = {"categorical": "code", "ordinal": {"size": list("bac")}}
    options |= {"numeric": ["sample"], "ignore": ["x"]}
    expected = ["category", "ordered", "ignored", "integer"]
    assert list(infer_column_types(table, **options).values()) == expected
    imputed = kf.KernelImputer(**options).fit_transform(table)
    assert set(imputed["code"]) == {0, 10, 20} and imputed["x"].isna().any()


@pytest.mark.parametrize(
    "table, options, message",
    [
        (pd.DataFrame({"a": [1, np.inf]}), {}, "'a' contains an infinite value .* row 1"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "2 columns are named 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), {}, "2 columns are named 'a'"),
        (pd.DataFrame({"a": []}), {}, "no rows"),
        (pd.DataFrame({"a": [*np.arange(9.0), "z"]}), {}, "'a' contains the text 'z' at row 9"),
        (pd.DataFrame({"Age": [1]}), {"ignore": ["agee"]}, "Did you mean 'Age'"),
        (pd.DataFrame({"a": ["x", "y"]}), {"ordinal": {"a": ["x"]}}, "contains 'y'"),
        (pd.DataFrame({"a": ["x", "y"]}), {"numeric": "a"}, "must be numeric"),
        (pd.DataFrame({"a": [1]}), {"ignore": "a", "categorical": "a"}, "in both"),
        (pd.DataFrame({"a": [1, 2]}), {"bounds": {"a": (3, 1)}}, "No value of 'a'"),
        (pd.DataFrame({"a": [1, 2]}), {"n_jobs": 0}, "n_jobs is 0"),
    ],
)
def test_invalid_input_error_names_the_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        kf.KernelImputer(**options).fit(table)


def test_numeric_text_is_imputed_as_text(convert_table):
    rows = zip(STEPS, MISSING_MASK, strict=True)
    text = pd.Series([None if is_missing else f"{k / 4:.2f}" for k, is_missing in rows])
    table = convert_table(pd.DataFrame({"x": STEPS / 4, "y": text}))
    imputed = np.asarray(kf.KernelImputer().fit_transform(table)["y"])
    assert all(isinstance(cell, str) for cell in imputed) and (imputed == text)[~MISSING_MASK].all()
    np.testing.assert_allclose(imputed.astype(float), STEPS / 4, atol=0.3)
    with pytest.raises(ValueError, match="contains the text '\\?'"):
        kf.KernelImputer().fit(convert_table(pd.DataFrame({"y": text.fillna("?")})))


@pytest.mark.parametrize("use_arrow", [False, True])
def test_pandas_output_preserves_numeric_dtypes_of_other_libraries(use_arrow):
    table = kf.datasets.penguins()
    table = table.to_arrow() if use_arrow else table
    imputer = kf.KernelImputer().set_output(transform="pandas")
    expected = list(table.to_pandas().select_dtypes("number"))
    for imputed in (imputer.fit_transform(table), imputer.transform(table)):
        assert imputed.notna().all(axis=None)
        assert list(imputed.select_dtypes("number")) == expected


def test_exported_names_are_defined():
    assert [name for name in frames.__all__ if not hasattr(frames, name)] == []
