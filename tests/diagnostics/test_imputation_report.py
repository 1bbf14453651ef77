"""Multiple draws in `plot_fills`, and the HTML report of `kernfill impute --html`."""

import base64
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

MARKUP_NAME = r"<script>$\frac{$"


def create_cohort():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 50, (2, 200)).astype(float)
    table = pd.DataFrame({"a": a, "b": b, "total": a + b, MARKUP_NAME: a + rng.normal(size=200)})
    table["answer"] = ["MARKER wrote this", *rng.choice(["red", "blue"], 199)]
    table["surname"] = [f"MARKER{k // 2}" for k in range(200)]
    table["site"] = [f"MARKER site {k % 8}" for k in range(200)]
    for start, name in enumerate(table, 1):
        table.loc[start::10, name] = None
    return table


def read_page_and_images():
    page = Path("page.html").read_text(encoding="utf-8")
    return page, "".join(base64.b64decode(s).decode() for s in re.findall('base64,([^"]+)', page))


def test_each_draw_has_a_histogram_that_extends_beyond_the_observed_range():
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5, np.nan, np.nan]})
    (axes,) = kf.plot_fills(table, [table.fillna(v) for v in (0.5, 10.5)], time=None).axes
    _, first, second, pooled = (patch.get_data() for patch in axes.patches)
    assert first.values[0] == second.values[-1] == 1 and second.edges[-1] == 10.5
    assert pooled.values[[0, -1]].tolist() == [0.5, 0.5]


def test_each_draw_has_a_line_in_a_series_plot():
    table = pd.DataFrame({"day": range(30), "x": np.sin(np.arange(30))})
    table.loc[10, "x"] = np.nan
    (axes,) = kf.plot_fills(table, [table.fillna(v) for v in (2, 3, 4)], time="day").axes
    assert [line.get_ydata()[10] for line in axes.lines[:3]] == [2, 3, 4]


@pytest.mark.parametrize("draw_options", [[], ["--draws", 3]])
def test_report_describes_the_run_and_omits_private_values(run_cli, draw_options):
    create_cohort().to_csv("in.csv", index=False)
    options = ["--group", "site", "--bounds", "a=0,", "--random-state", 7, *draw_options]
    assert run_cli("impute", "in.csv", "-o", "out.csv", "--html", "page.html", *options)[0] == 0
    page, images = read_page_and_images()
    statements = kf.__version__, "seed 7", "site as the group", "140 missing", "total =", "a: 0"
    assert [statement for statement in statements if statement not in page] == []
    assert ("3 imputations" in page) == ("3 draws" in images) == bool(draw_options)
    assert "MARKER" not in page + images and "<script" not in page + images
    assert "&lt;script&gt;" in page and r"$\frac{$" in images and "blue" in images


def test_report_supports_a_saved_model_and_a_complete_table(run_cli):
    table = create_cohort()[["a", "b", "answer"]]
    table.to_csv("in.csv", index=False)
    table.dropna().to_csv("complete.csv", index=False)
    run_cli("impute", "in.csv", "-o", "out.csv", "--save-model", "m.kf")
    assert run_cli("impute", "complete.csv", "--model", "m.kf", "--html", "page.html")[0] == 0
    assert "fitted earlier" in read_page_and_images()[0]
    assert "is an input" in run_cli("impute", "in.csv", "--html", "in.csv")[2]


@pytest.mark.filterwarnings("ignore:The values in .* may be structurally missing")
def test_private_values_are_redacted_from_cautions_and_deltas(run_cli):
    names = [f"MARKER{k % 5}" for k in range(200)]
    table = create_cohort()[["a", "b"]].assign(surname=names)
    table.loc[table["surname"] == "MARKER1", "a"] = None
    table.to_csv("in.csv", index=False)
    options = ["--categorical", "surname", "--group", "none", "--html", "page.html"]
    run_cli("impute", "in.csv", *options, "--draws", 2, "--delta", "a=-5:surname=MARKER1")
    page, images = read_page_and_images()
    assert (
        "a=-5" in page and "may be structurally missing" in page and "MARKER" not in page + images
    )
