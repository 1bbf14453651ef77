"""Generate the manual's figures with kernfill's plotting functions, on real tables."""

from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
import statsmodels.formula.api as smf
from PIL import Image

import kernfill as kf

matplotlib.use("agg")
DATA_DIRECTORY = Path(__file__).parent / "data"
FIGURE_DIRECTORY = Path(__file__).parents[1] / "docs" / "figures"


def save_figure(figure: Any, name: str) -> None:
    """Write a PNG with a 64-colour palette, which reduces the file to a third of its size."""
    path = FIGURE_DIRECTORY / f"{name}.png"
    figure.savefig(path, dpi=110)
    with Image.open(path) as image:
        quantized = image.convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE, dither=0)
    quantized.save(path, optimize=True)


def plot_liver_trial() -> None:
    table = pd.read_csv(DATA_DIRECTORY / "pbc.csv.gz")
    save_figure(kf.profile(table).plot("matrix"), "gaps")
    methods = ["kernfill", "KNNImputer", "IterativeImputer", "mean or mode"]
    comparison = kf.compare(table, methods=methods, mechanism="mcar")
    save_figure(comparison.plot("boxes"), "methods-compared")


def plot_diabetes_study() -> None:
    table = pd.read_csv(DATA_DIRECTORY / "pima.csv.gz")
    draws = kf.KernelImputer().fit(table).sample(table, m=20, random_state=0)
    save_figure(kf.plot_fills(table, draws, columns=["insulin", "triceps", "pressure"]), "draws")

    inputs = ["glucose", "mass", "insulin", "triceps", "pressure", "age"]
    mean, std = table[inputs].mean(), table[inputs].std()

    def fit_logit(rows: pd.DataFrame) -> Any:
        standardised = ((rows[inputs] - mean) / std).assign(ill=1 * (rows["diabetes"] == "pos"))
        return smf.logit(f"ill ~ {' + '.join(inputs)}", standardised).fit(disp=False)

    fits = [fit_logit(draw) for draw in draws]
    pooled = kf.pool(fits, exponentiate=True, complete_cases=fit_logit(table))
    save_figure(pooled.plot(), "pooled")


def plot_airport_weather() -> None:
    """Plot imputed time series. The table's own gaps are short, so longer ones are added."""
    path = DATA_DIRECTORY / "dependent" / "airport_weather.csv.gz"
    table = pd.read_csv(path, parse_dates=["hour"])
    table = table[table["hour"] < "2013-04-15"]
    keys = {"group": "origin", "time": "hour"}
    columns = ["temp", "pressure"]
    table = kf.ampute(table, 0.2, "runs", columns=columns, **keys)
    imputer = kf.KernelImputer(**keys).fit(table)
    imputed = imputer.transform(table)
    lower, upper = imputer.intervals(table)
    is_jfk = table["origin"] == "JFK"
    intervals = lower[is_jfk], upper[is_jfk]
    figure = kf.plot_fills(table[is_jfk], imputed[is_jfk], intervals, columns=columns, **keys)
    save_figure(figure, "series")


if __name__ == "__main__":
    plot_liver_trial()
    plot_diabetes_study()
    plot_airport_weather()
