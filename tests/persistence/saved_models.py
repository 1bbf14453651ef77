"""Small models that together contain every tagged class, and helpers that edit model files.

Run this file to regenerate the sample files of the current format, while it is unreleased.
"""

import datetime as dt
import io
import json
import sys
import zipfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))
from conftest import generate_mixed_table, mask_at_random

import kernfill as kf
from kernfill import kernels
from kernfill.io.column_format import ColumnFormat
from kernfill.persistence.archive import FORMAT_VERSION, _compute_digest
from kernfill.tabular.estimator import copy_with_formats

MODEL_DIRECTORY = Path(__file__).parents[1] / "data" / "models"
COMPLETE = generate_mixed_table(40).assign(day=pd.date_range("2024", periods=40, tz="UTC"))
X, Y = mask_at_random(COMPLETE), COMPLETE["level"]
# Two co-missing columns, a column that applies to some rows only, and a high-cardinality column.
SURVEY = generate_mixed_table(90)[["a", "count", "flag"]].assign(
    town=[f"t{k % 36}" for k in range(90)]
)
SURVEY.loc[::3, ["a", "count"]] = None
SURVEY.loc[1::10, "flag"] = None
# Time series with a group-level variable, and a column that is modelled on a log scale.
_site, _step = np.divmod(np.arange(96), 8)
PANEL = pd.DataFrame({"site": _site, "step": _step, "count": 3 * _site % 7.0}).assign(
    a=np.exp(_site / 2 + np.sin(_step / 3 + _site) / 4), flag=_site + _step > 8
)
PANEL.loc[1::5, "a"] = PANEL.loc[:7, "count"] = None


def fit_learned_svr():
    with mock.patch("kernfill.svm.boosting_offset.MIN_ROWS", 10):
        return kf.SVR().fit(X, COMPLETE["a"])


@cache
def fit_sample_models():
    day = dt.datetime(2024, 1, 5, tzinfo=dt.UTC)
    only_if = {"count": {"flag": [True]}}
    survey = kf.KernelImputer(categorical=["town"], leave=["town"], only_if=only_if).fit(SURVEY)
    survey = copy_with_formats(survey, {"a": ColumnFormat("a", "number", missing_tokens=("-9",))})
    return {
        "imputer": kf.KernelImputer(
            bounds={"day": (day, None), "a": (None, float(X["a"].min()))},
            leave=["b", "curve", "skewed"],
        ).fit(X),
        "survey": survey,
        "panel": kf.KernelImputer(
            group="site", time="step", leave=["step"], rules=["site -> count", "a >= count / 100"]
        ).fit(PANEL),
        "mixture": kf.MixtureKernelImputer().fit(X),
        "svc": kf.SVC().fit(X, Y),
        "svr": kf.SVR(kernels.ExtendedRBF(bump="epanechnikov")).fit(X, COMPLETE["a"]),
        "learned": fit_learned_svr(),
        "polynomial": kernels.ExtendedPolynomial(3).fit(X),
        "features": kernels.KernelFeatures(kernels.ExtendedKernel(), 8).fit(X),
    }


def rows_for(model):
    """Return the first rows of the table that `model` was fitted to."""
    names = list(model.feature_names_in_)
    return next(table for table in (SURVEY, PANEL, X) if list(table) == names)[:6]


def extract_numbers(table):
    """Return two numeric columns as an array, with -1 for a structurally missing count."""
    return table[["a", "count"]].fillna({"count": -1}).to_numpy(float)


def compute_output(model):
    methods = "predict_proba", "predict", "transform"
    method = next(name for name in methods if hasattr(model, name))
    result = getattr(model, method)(rows_for(model))
    return extract_numbers(result) if isinstance(result, pd.DataFrame) else result


def compute_all_outputs(model):
    """Return `compute_output` and, for a `KernelImputer`, intervals, draws and probabilities."""
    if not isinstance(model, kf.KernelImputer):
        return compute_output(model)
    rows = rows_for(model)
    tables = *model.intervals(rows), *model.sample(rows, 2, random_state=0)
    probabilities = model.probabilities(rows, "flag")
    return np.hstack([compute_output(model), *map(extract_numbers, tables), probabilities])


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members, update_digest=False):
    """Write a zip file. With `update_digest` its digest is valid; otherwise it is compressed."""
    compression = zipfile.ZIP_STORED if update_digest else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            if not (update_digest and name == "seal"):
                archive.writestr(name, content)
        if update_digest:
            archive.writestr("seal", _compute_digest(archive))


def get_fields(records, tag):
    """Return the fields of the first manifest record with `tag`."""
    return next(record for record in records if record["tag"] == tag)["fields"]


def decode_array(content):
    return np.load(io.BytesIO(content))


def encode_array(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


if __name__ == "__main__":
    directory = MODEL_DIRECTORY / f"v{FORMAT_VERSION}"
    directory.mkdir(exist_ok=True)
    for name, model in fit_sample_models().items():
        path = directory / f"{name}.kf"
        kf.save(model, path)
        write_members(path, read_members(path))  # Compress it.
    models = fit_sample_models()
    results = {name: compute_all_outputs(model).round(6).tolist() for name, model in models.items()}
    (directory / "expected.json").write_text(json.dumps(results) + "\n")
