"""Censored values: detection limits in `bounds`, cells such as "<0.5", and their detection."""

import ast
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import kernfill as kf


def make_lead_table(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    depth = rng.normal(size=row_count)
    log_lead = 0.6 * depth + 0.8 * rng.normal(size=row_count)
    harm = log_lead + 0.3 * rng.normal(size=row_count)
    return pd.DataFrame({"depth": depth, "lead": np.exp(log_lead), "harm": harm})


def compute_rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("upper_limit", [0.6, "limit"])
def test_missing_values_below_detection_limit_follow_truncated_distribution(upper_limit, tmp_path):
    truth = make_lead_table().assign(limit=0.6 if upper_limit == 0.6 else np.tile([0.4, 0.8], 200))
    is_below = truth.lead < truth.limit
    table = truth.assign(lead=truth.lead.mask(is_below), harm=truth.harm.mask(truth.index % 5 == 0))
    imputer = kf.KernelImputer(bounds={"lead": (0, upper_limit)})
    imputed = imputer.fit_transform(table)
    error = compute_rmse(imputed.lead[is_below], truth.lead[is_below])
    assert error < 0.8 * compute_rmse(truth.limit[is_below] / 2, truth.lead[is_below])
    assert imputer.report_.row("lead")["error"] == pytest.approx(error, rel=0.25)
    assert abs((imputed.harm - truth.harm)[is_below & table.harm.isna()].mean()) < 0.35
    for draw in imputer.sample(table, 2, random_state=0):
        assert ((draw.lead > 0) & (draw.lead < truth.limit))[is_below].all()
        assert np.log(draw.lead).std() == pytest.approx(np.log(truth.lead).std(), rel=0.1)
    lower, upper = imputer.intervals(table)
    assert 0.8 < ((lower.lead <= truth.lead) & (truth.lead <= upper.lead))[is_below].mean() < 0.98
    kf.save(imputer, tmp_path / "model.kf")
    pd.testing.assert_frame_equal(kf.load(tmp_path / "model.kf").transform(table), imputed)


def test_bounds_within_observed_range_truncate_distribution():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2)), columns=["a", "b"])
    table.loc[:299, "a"] = np.nan
    imputer = kf.KernelImputer(bounds={"a": (0, None)})
    half_normal = np.sqrt(2 / np.pi)
    assert imputer.fit_transform(table).a[:300].mean() == pytest.approx(half_normal, abs=0.1)
    draw = imputer.sample(table, 1, random_state=0)[0].a[:300]
    assert draw.min() > 0
    assert draw.mean() == pytest.approx(half_normal, abs=0.15)


def test_bound_holds_when_limit_column_is_missing():
    table = make_lead_table(200)[["depth"]].assign(
        top=lambda t: t.depth + make_lead_table(200, 1).lead
    )
    table = table.mask(np.random.default_rng(2).random(table.shape) < 0.3)
    imputer = kf.KernelImputer(bounds={"depth": (None, "top")})
    for imputed in (imputer.fit_transform(table), *imputer.sample(table, 2, random_state=0)):
        assert (imputed.depth <= imputed.top)[table.depth.isna()].all()
    with pytest.raises(ValueError, match="tpo"):
        kf.KernelImputer(bounds={"depth": (None, "tpo")}).fit(table)


def test_cells_with_inequality_signs_are_censored(tmp_path):
    truth, source, output = make_lead_table().round(2), tmp_path / "in.csv", tmp_path / "out.csv"
    missing_mask = (truth.index % 10 == 0) & (truth.lead > 1)
    is_below, is_above = truth.lead < 0.5, (truth.lead > 4) & ~missing_mask
    cells = (
        truth.lead.astype(str).mask(is_below, "<0.5").mask(is_above, "> 4").mask(missing_mask, "")
    )
    truth.assign(lead=cells).to_csv(source, index=False)
    subprocess.run([sys.executable, "-m", "kernfill", "impute", source, "-o", output], check=True)
    cli_output = pd.read_csv(output)
    assert list(cli_output) == list(truth)
    for imputed in (
        cli_output,
        kf.KernelImputer().fit_transform(kf.read_table(source)).to_pandas(),
    ):
        assert imputed.lead[is_below].between(0, 0.5, "neither").all()
        assert (imputed.lead[is_above] > 4).all()
        assert np.corrcoef(imputed.lead[is_below], truth.lead[is_below])[0, 1] > 0.6
        assert imputed.lead[missing_mask].median() > 1


def test_profile_suggests_bounds_only_for_censored_values():
    table, rng = make_lead_table(1000), np.random.default_rng(0)
    assert "bounds={'lead'" in str(kf.profile(table.assign(lead=table.lead.mask(table.lead < 0.6))))
    assert "censored" not in str(kf.profile(table.mask(rng.random(table.shape) < 0.3)))
    proteins = pd.DataFrame(rng.normal(25, 2, (500, 1)) + rng.normal(size=(500, 6)))
    assert "proteomics" in str(kf.profile(proteins.mask(proteins + rng.normal(size=(500, 6)) < 23)))
    assert "censored" not in str(kf.profile(proteins.mask(rng.random((500, 6)) < 0.2)))


def make_knockout_matrix():
    """Proteins by samples. Low intensities are censored, and 20 proteins are knocked out."""
    rng = np.random.default_rng(0)
    truth = rng.normal(24, 2.5, (200, 1)) + rng.normal(0, 0.3, (200, 8))
    truth[:20, 4:] = rng.normal(17, 0.3, (20, 4))
    table = pd.DataFrame(truth, columns=[f"s{k}" for k in range(8)]).rename(index="p{}".format)
    return table.mask(truth < rng.normal(20, 0.4, truth.shape))


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
def test_suggested_bounds_impute_censored_matrix(is_wide):
    table = make_knockout_matrix().T if is_wide else make_knockout_matrix()
    cautions = " ".join(kf.KernelImputer().fit(table).report_["caution"])
    bounds = {}
    for option in re.findall(r"bounds=(\{.*?\})", cautions):
        bounds |= ast.literal_eval(option)
    imputer = kf.KernelImputer(bounds=bounds)
    imputed = imputer.fit_transform(table)
    assert imputed.where(table.notna()).equals(table)
    assert ((imputed.T if is_wide else imputed).iloc[:20, 4:] < 21).mean(axis=None) > 0.9
    assert "look censored" not in " ".join(imputer.report_["caution"])


def test_skewed_columns_are_not_detected_as_censored():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.gamma([1.5, 2, 3, 5, 8], size=(2000, 5)))
    table = table.mask(rng.random(table.shape) < [0.06, 0.1, 0.2, 0.1, 0.06])
    assert "censored" not in str(kf.profile(table))


def test_svm_uses_direction_of_censoring(run_cli):
    rng = np.random.default_rng(0)
    lead = rng.lognormal(0, 1, 400)
    cells = np.where(lead < 0.5, "<0.5", np.where(lead > 2, ">2", lead.round(2).astype(str)))
    table = pd.DataFrame({"lead": cells, "noise": rng.normal(size=400), "high": lead > 2})
    table[:300].to_csv("train.csv", index=False)
    assert run_cli("train", "train.csv", "--target", "high", "-o", "model")[0] == 0
    for rows in (table[300:], table[300:][lead[300:] >= 0.5], table[300:][lead[300:] <= 2]):
        rows.to_csv("new.csv", index=False)
        assert run_cli("predict", "model", "new.csv", "-o", "out.csv")[0] == 0
        assert pd.read_csv("out.csv")["prediction"].tolist() == rows["high"].tolist()
    frame = kf.read_table("train.csv")
    model = kf.SVC().fit(frame.drop("high"), frame["high"])
    assert model.score(kf.read_table("new.csv"), rows["high"]) == 1


@pytest.mark.parametrize("decimal", [".", ","])
def test_suggested_bounds_option_works_with_either_decimal_mark(run_cli, decimal):
    table = make_knockout_matrix().round(2)
    table.to_csv("in.csv", sep=";", decimal=decimal, index=False)
    arguments = re.findall(r"(--bounds) (\S+)", run_cli("impute", "in.csv")[2])
    assert run_cli("impute", "in.csv", "-o", "out.csv", *sum(arguments, ()))[0] == 0
    imputed = pd.read_csv("out.csv", sep=";", decimal=decimal)
    assert imputed.iloc[:20, 4:].stack().between(5, 21).mean() > 0.9
