"""Each suggested option can be pasted into a shell, has its effect, and loses no valid value."""

import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernfill.cli.inputs import open_table
from kernfill.cli.options import InputOptions

pytestmark = pytest.mark.filterwarnings("always::kernfill.DataWarning")

NAMES = ["speed", "it's $x; a=b, c", "wind\u00a0(m/s)"]
_QUOTED = "'[^']*'|\"[^\"]*\""
_SHELL_WORD = rf"""(?:{_QUOTED}|[^\s'"])+"""


def parse_suggestions(message, option):
    """Split each use of `option` with a value in `message` into arguments, as a shell would."""
    uses = re.findall(rf"{option} (?!if |to |or )(?:{_SHELL_WORD})", message)
    assert uses, message
    unquoted = re.sub(_QUOTED, "", " ".join(uses))
    assert not re.search(r"[$;&|<>()*]", unquoted)
    return [token for use in uses for token in shlex.split(use)]


@pytest.mark.parametrize(
    "name, separator, decimal, sentinel",
    [(NAMES[0], ",", ".", 99), (NAMES[1], ",", ".", 999), (NAMES[2], ";", ",", 99.99)],
)
def test_suggested_sentinel_preserves_equal_values_in_other_columns(
    run_cli, name, separator, decimal, sentinel
):
    rng = np.random.default_rng(0)
    dialect = {"sep": separator, "decimal": decimal}
    table = pd.DataFrame({name: rng.uniform(0, 9, 60), "level": sentinel + rng.normal(0, 9, 60)})
    table = table.round(2)
    table.loc[:3, name] = table.loc[10:12, "level"] = sentinel
    table.to_csv("in.csv", index=False, **dialect)
    suggested = parse_suggestions(run_cli("impute", "in.csv")[2], "--missing")
    result = pd.read_csv(io.StringIO(run_cli("impute", "in.csv", *suggested)[1]), **dialect)
    assert result["level"].equals(table["level"]) and result[4:].equals(table[4:])
    assert result[name].between(0, 9).all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("option", ["--missing", "--categorical"])
@pytest.mark.parametrize("path", ["in.csv", "in.jsonl"])
def test_suggestions_for_a_text_token_in_a_numeric_column(run_cli, path, option, name):
    token = "won't say"
    rows = [{name: token if k == 9 else k, "answer": [token, "yes"][k % 2]} for k in range(20)]
    pd.DataFrame(rows).to_csv("in.csv", index=False)
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, _, message = run_cli("profile", path)
    assert status == 1 and "--skip-rows" not in message  # The line's other cell is valid.
    status, _, summary = run_cli(
        "impute", path, "-o", "out.csv", *parse_suggestions(message, option)
    )
    assert status == 0, summary
    result = pd.read_csv("out.csv", dtype=str)
    assert result["answer"].tolist() == [row["answer"] for row in rows]
    assert result[name].drop(9).tolist() == [str(k) for k in range(20) if k != 9]
    assert (result[name][9] == token) == (option == "--categorical")


def read_rows(options):
    with open_table(Path("in.csv"), options) as table:
        return table.read_frame().rows()


def test_one_error_covers_every_numeric_column_with_the_token(run_cli):
    Path("in.csv").write_text("a,b,c,d\n1,***,***,***\n" + "2,3,4,x\n" * 5)
    message = run_cli("profile", "in.csv")[2]
    assert "--skip-rows" not in message
    missing = parse_suggestions(message, "--missing")[1::2]
    assert read_rows(InputOptions(missing=missing))[0] == (1, None, None, "***")


def test_unknown_is_missing_in_numeric_but_not_in_categorical_columns(run_cli):
    Path("in.csv").write_text("height,job\nUnknown,Unknown\n" + "1.5,cook\n2.5,clerk\n")
    assert read_rows(InputOptions()) == [(None, "Unknown"), (1.5, "cook"), (2.5, "clerk")]


def test_rare_letter_is_a_level_among_digit_codes_but_not_among_consecutive_integers(run_cli):
    cells = ["0", "6", "7"] * 30 + ["K"] * 2
    pd.DataFrame({"source": cells, "x": 1.5}).to_csv("in.csv", index=False)
    with pytest.warns(match="read as categorical"):
        assert [row[0] for row in read_rows(InputOptions())] == cells
    Path("in.csv").write_text(Path("in.csv").read_text().replace("0,", "5,"))
    assert parse_suggestions(run_cli("profile", "in.csv")[2], "--missing") == [
        "--missing",
        "source=K",
    ]


def test_suggestions_for_tokens_that_make_a_column_categorical(run_cli):
    cells = [1, 2, 3, 2, 1, "no reply", "don't know"] * 3
    pd.DataFrame({"q 1": cells, "q 2": "no reply"}).to_csv("in.csv", index=False)
    missing = parse_suggestions(run_cli("profile", "in.csv")[2], "--missing")[1::2]
    expected = [(cell if isinstance(cell, int) else None, "no reply") for cell in cells]
    assert read_rows(InputOptions(missing=missing)) == expected


@pytest.mark.parametrize("separator", ["~", "*", "\x1f"])
def test_suggestions_for_an_uncommon_separator(run_cli, separator):
    lines = [separator.join(row) for row in [("a", "b"), ("x", "y"), ("z", "u,v"), ("x", "w")]]
    Path("in.csv").write_text("\n".join(lines))
    splitting, non_splitting = parse_suggestions(run_cli("profile", "in.csv")[2], "--separator")[
        1::2
    ]
    assert read_rows(InputOptions(separator=splitting)) == [("x", "y"), ("z", "u,v"), ("x", "w")]
    assert read_rows(InputOptions(separator=non_splitting)) == [(line,) for line in lines[1:]]


@pytest.mark.parametrize(
    "text, option, expected",
    [
        ("a,b\n1,2\n3,4\n5,6,7\n", "--skip-rows", ["4"]),
        ("a,b\n1,01/02/2024\n2,03/02/2024\n", "--date-order", ["dmy", "mdy"]),
        ("a;b\n1;1.234\n2;5.678\n", "--decimal", [".", ","]),
    ],
)
def test_suggested_values_have_no_trailing_punctuation(run_cli, text, option, expected):
    Path("in.csv").write_text(text)
    assert parse_suggestions(run_cli("profile", "in.csv")[2], option)[1::2] == expected
    assert all(run_cli("profile", "in.csv", option, value)[0] == 0 for value in expected)


def test_suggested_only_if_accepts_delimiters_in_names_and_levels(run_cli):
    rng = np.random.default_rng(0)
    smoker = np.resize(["Yes, daily", "Yes, rarely", "No"], 120)
    count = np.where(smoker == "No", np.nan, rng.normal(12, 3, 120).round(1))
    count[0] = np.nan
    pd.DataFrame({"Q1 (1=yes)": smoker, "Q2: how many": count}).to_csv("in.csv", index=False)
    suggested = parse_suggestions(run_cli("impute", "in.csv")[2], "--only-if")
    result = pd.read_csv(io.StringIO(run_cli("impute", "in.csv", *suggested)[1]))
    assert result["Q2: how many"].isna().tolist() == (smoker == "No").tolist()
