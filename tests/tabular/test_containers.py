"""Results have the input's container type. An unsupported type raises a TypeError with a remedy."""

from collections import OrderedDict

import dask.array as da
import duckdb
import narwhals as nw
import narwhals.stable.v1 as nw_v1
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
import xarray as xr
from scipy import sparse

import kernfill as kf

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
rng = np.random.default_rng(0)
x = rng.normal(size=60)
GRADES = np.array(["low", "mid", "top"])[np.digitize(x, [-0.5, 0.5])]
TABLE = pa.table(
    {
        "x": x,
        "y": pa.array(x + rng.normal(size=60), mask=np.arange(60) % 5 == 1),
        "grade": pa.array(GRADES, mask=np.arange(60) % 7 == 0),
    }
)
NUMBERS = TABLE.select(["x", "y"]).to_pandas().to_numpy()


class SurveyFrame(pd.DataFrame):
    _metadata = ["wave"]  # noqa: RUF012

    @property
    def _constructor(self):
        return SurveyFrame


def convert_to_arrow(table):
    table = table.to_native() if isinstance(table, nw.DataFrame) else table
    return pa.table(pd.DataFrame(table) if isinstance(table, SurveyFrame) else table)


@pytest.fixture(scope="module")
def fitted_imputer():
    return kf.KernelImputer().fit(TABLE)


@pytest.fixture(scope="module")
def classifier():
    return kf.SVC(C=1).fit(TABLE, x > 0)


FRAME_FACTORIES = {
    "batch": lambda: TABLE.to_batches()[0],
    "narwhals-arrow": lambda: nw.from_native(TABLE),
    "narwhals-polars": lambda: nw.from_native(pl.from_arrow(TABLE)),
    "narwhals-v1-pandas": lambda: nw_v1.from_native(TABLE.to_pandas()),
    "subclass": lambda: SurveyFrame(TABLE.to_pandas()),
}


@pytest.mark.parametrize("name", FRAME_FACTORIES)
def test_results_have_the_input_frame_type(name, fitted_imputer, classifier):
    def call_methods(table):
        return [
            fitted_imputer.transform(table),
            *fitted_imputer.sample(table, 1, random_state=0),
            *fitted_imputer.intervals(table),
            fitted_imputer.probabilities(table, "grade"),
            kf.ampute(table),
        ]

    table = FRAME_FACTORIES[name]()
    for result, expected in zip(call_methods(table), call_methods(TABLE), strict=True):
        assert type(result) is type(table)
        assert convert_to_arrow(result).to_pydict() == expected.to_pydict()
    np.testing.assert_allclose(classifier.predict_proba(table), classifier.predict_proba(TABLE))
    assert kf.profile(table).columns["gaps"] == [0, 12, 9]
    assert not len(kf.compare(table, methods=[kf.MixtureKernelImputer()], repeats=1).failures)


@pytest.mark.parametrize("name", FRAME_FACTORIES)
def test_frames_support_set_output_after_fit_without_names(name):
    table = FRAME_FACTORIES[name]()
    imputer = kf.MixtureKernelImputer().fit(TABLE.to_pandas().to_numpy())
    result = imputer.transform(table)
    assert type(result) is type(table)
    assert convert_to_arrow(result).column_names == ["x0", "x1", "x2"]
    assert imputer.set_output(transform="pandas").transform(table)["x1"].dtype == float
    assert imputer.set_output(transform="polars").transform(table)["x1"].dtype == pl.Float64


def encode_ordered(index_type, value_type):
    levels = ["top", "unused", "mid", "low"]
    indices = pc.index_in(TABLE["grade"].combine_chunks(), pa.array(levels)).cast(index_type)
    return pa.DictionaryArray.from_arrays(indices, pa.array(levels, value_type), ordered=True)


COLUMN_FACTORIES = {
    "view": lambda: pa.array(TABLE["grade"].to_pylist(), pa.string_view()),
    "run ends": lambda: pc.run_end_encode(TABLE["grade"]),
    "ordered": lambda: encode_ordered(pa.int8(), pa.string()),
    "ordered views": lambda: encode_ordered(pa.uint32(), pa.string_view()),
}


@pytest.mark.parametrize("library", ["arrow", "pandas"])
@pytest.mark.parametrize("name", COLUMN_FACTORIES)
def test_arrow_layouts_and_level_order_are_preserved(name, library):
    source = TABLE.set_column(2, "grade", COLUMN_FACTORIES[name]())
    source = source.append_column("tags", pa.array([["a"], None] * 30, pa.list_(pa.string_view())))
    table = source if library == "arrow" else source.to_pandas(types_mapper=pd.ArrowDtype)
    imputer = kf.MixtureKernelImputer(ignore=["tags"]).fit(table)
    imputed, amputed = pa.table(imputer.transform(table)), pa.table(kf.ampute(table))
    assert imputed.schema.types == amputed.schema.types == source.schema.types
    grades = np.array(imputed["grade"].to_pylist())
    assert set(grades) == set(GRADES) and (grades == GRADES)[np.arange(60) % 7 > 0].all()
    assert amputed["grade"].to_pylist().count(None) > 15
    if name.startswith("ordered"):
        assert imputer.schema_.columns[2].levels == ("top", "mid", "low")
        assert imputed["grade"].chunk(0).dictionary.equals(source["grade"].chunk(0).dictionary)
    assert not len(kf.compare(table, methods=[imputer], repeats=1, ignore=["tags"]).failures)


def test_ordered_dict_preserves_type_and_key_order(fitted_imputer):
    imputed = fitted_imputer.transform(OrderedDict(grade=None, x=2.0))
    assert type(imputed) is OrderedDict and list(imputed) == ["grade", "x", "y"]
    assert imputed["grade"] == "top"


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_masked_array_preserves_dtype_and_masks_unimputed_values(dtype):
    missing_mask = np.isnan(NUMBERS)
    missing_mask[:3, 0] = True
    data = np.where(missing_mask, 999, 10 * NUMBERS).astype(dtype)
    table = np.ma.array(data, mask=missing_mask, fill_value=999)
    imputer = kf.KernelImputer(leave=[0]).fit(table)
    for result in (imputer.transform(table), *imputer.sample(table, 1), *imputer.intervals(table)):
        assert (result.dtype, result.fill_value) == (dtype, 999)
        assert result.mask.sum(axis=0).tolist() == [3, 0] and result.max() < 200
        np.testing.assert_array_equal(result.data[~missing_mask], table.data[~missing_mask])
    amputed = kf.ampute(table)
    assert amputed.dtype == dtype
    assert amputed.mask[missing_mask].all() and amputed.count() < table.count()
    assert table.mask.sum() == 15


def test_xarray_and_dask_arrays_preserve_their_type():
    imputer = kf.MixtureKernelImputer().fit(NUMBERS)
    expected = imputer.transform(NUMBERS)
    table = xr.DataArray(NUMBERS, {"row": np.arange(60) + 5, "variable": ["x", "y"]}, name="n")
    xr.testing.assert_identical(imputer.transform(table), table.copy(data=expected))
    with_indicators = kf.MixtureKernelImputer(add_indicator=True).fit_transform(table)
    assert with_indicators.shape == (60, 3) and with_indicators["row"].equals(table["row"])
    np.testing.assert_array_equal(imputer.transform(da.from_array(NUMBERS, 25)).compute(), expected)


UNSUPPORTED = {
    "xarray": (lambda: TABLE.to_pandas().to_xarray(), ".to_dataframe()"),
    "duckdb": (lambda: duckdb.from_arrow(TABLE), ".df()"),
    "dataset": (lambda: ds.dataset(TABLE), ".to_table()"),
    "reader": (TABLE.to_reader, ".read_all()"),
    "lazy narwhals": (lambda: nw.from_native(pl.from_arrow(TABLE).lazy()), ".collect()"),
    "lazy polars": (lambda: pl.from_arrow(TABLE).lazy(), ".collect()"),
    "pandas series": (lambda: pd.Series(x), ".to_frame()"),
    "polars series": (lambda: pl.Series(x), ".to_frame()"),
    "structured": (lambda: TABLE.to_pandas().to_records(), "pandas.DataFrame(table)"),
    "columns": (lambda: dict(TABLE.to_pandas()), "pandas.DataFrame(table)"),
    "generator": (lambda: (record for record in TABLE.to_pylist()), "list(table)"),
    "sparse": (lambda: sparse.csr_array(NUMBERS), ".toarray()"),
    "object": (object, "Convert it to a pandas"),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_unsupported_container_error_names_the_conversion(name, fitted_imputer, classifier):
    create_table, conversion = UNSUPPORTED[name]
    entry_points = [
        kf.KernelImputer().fit_transform,
        fitted_imputer.transform,
        fitted_imputer.sample,
        fitted_imputer.intervals,
        lambda table: fitted_imputer.probabilities(table, "grade"),
        lambda table: kf.SVC().fit(table, x > 0),
        classifier.predict,
        kf.profile,
        kf.ampute,
        kf.compare,
    ]
    for entry_point in entry_points:
        with pytest.raises(TypeError) as error:
            entry_point(create_table())
        assert conversion in str(error.value)
