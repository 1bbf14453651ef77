"""The `kernfill impute` command."""

import csv
import io
from importlib import resources
from pathlib import Path

import pytest

PENGUINS = resources.files("kernfill.datasets") / "penguins.csv"


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_only_missing_values_change_and_integers_stay_integers(run_cli):
    status, stdout, stderr = run_cli("impute", PENGUINS, "-o", "imputed.csv")
    original, imputed = parse_csv(PENGUINS.read_text()), parse_csv(Path("imputed.csv").read_text())
    assert (status, stdout) == (0, "")
    for original_row, imputed_row in zip(original, imputed, strict=True):
        assert all(b and a in ("", b) for a, b in zip(original_row, imputed_row, strict=True))
    assert all(row[3].isdecimal() and row[4].isdecimal() for row in imputed[1:])
    assert "Imputed 19 cells in 5 columns" in stderr and "--target" in stderr
    assert parse_csv(run_cli("impute", PENGUINS)[1]) == imputed


def test_target_is_neither_used_nor_imputed(run_cli):
    table = parse_csv(PENGUINS.read_text())
    without_target = "\n".join(",".join(row[:5] + row[6:]) for row in table)
    Path("without_target.csv").write_text(without_target)
    _, stdout, stderr = run_cli("impute", PENGUINS, "--target", "sex")
    assert [row[5] for row in parse_csv(stdout)] == [row[5] for row in table]
    assert [row[:5] + row[6:] for row in parse_csv(stdout)] == parse_csv(
        run_cli("impute", "without_target.csv")[1]
    )
    assert "neither used nor imputed" in stderr


def test_column_options_are_applied(run_cli):
    _, stdout, stderr = run_cli(
        *("impute", PENGUINS, "--leave", "sex,bill_depth_mm", "--ignore", "island"),
        *("--bounds", "body_mass_g=7000,", "--ordinal", "year=2007,2008,2009", "--add-indicator"),
    )
    header, fourth_row = parse_csv(stdout)[0], parse_csv(stdout)[4]
    assert fourth_row[2] == fourth_row[5] == "" and 7000 <= int(fourth_row[4]) < 7500
    assert header[-1] == "missingindicator_body_mass_g" and "island (ignored)" in stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["absent.csv"], "absent.csv"),
        ([PENGUINS, "--target", "Speces"], "Did you mean 'species'?"),
        ([PENGUINS, "-o", "no/such/directory.csv"], "does not exist"),
        ([PENGUINS, "--bounds", "year=soon,later"], "'soon'"),
        (["in.csv", "-o", "in.csv"], "--overwrite"),
    ],
)
def test_user_error_prints_one_line(run_cli, arguments, message):
    Path("in.csv").write_text("a\n1\n")
    status, stdout, stderr = run_cli("impute", *arguments)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and message in stderr


def test_control_characters_in_column_names_are_escaped(run_cli):
    Path("in.csv").write_text("\x1b[2J[red]a,b\n1,2\n,3\n2,4\n")
    stderr = run_cli("impute", "in.csv")[2]
    assert "\x1b" not in stderr and "[red]a" in stderr


def test_repeated_output_error_names_the_repeated_path(run_cli):
    status, _, stderr = run_cli(
        "impute", PENGUINS, "-o", "out.csv", "--save-model", "x", "--html", "x"
    )
    assert status == 1 and "Error: x is named for two outputs" in stderr


def test_delta_accepts_a_column_name_with_an_equals_sign(run_cli):
    Path("in.csv").write_text(PENGUINS.read_text().replace("body_mass_g", "mass (1=gram)"))
    status, stdout, stderr = run_cli(
        "impute", "in.csv", "--draws", 1, "--delta", "mass (1=gram)=500"
    )
    assert status == 0, stderr
    expected = run_cli("impute", PENGUINS, "--draws", 1, "--delta", "body_mass_g=500")[1]
    assert parse_csv(stdout)[1:] == parse_csv(expected)[1:]
