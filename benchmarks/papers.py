"""Reproduce the experiments of Hernández Potiomkin (2015) and of Aasha with the public API.

usage: papers.py [--quick]    Tables go to standard output, and figures to docs/figures.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import BENCHMARK_DIRECTORY, print_header, print_row
from r_mice import MiceImputer, run_mice
from scipy.stats import norm
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from suites import load_table

import kernfill as kf
from kernfill.kernels import ExtendedPolynomial, ExtendedRBF

IS_QUICK = "--quick" in sys.argv
FIGURE_DIRECTORY = BENCHMARK_DIRECTORY.parent / "docs" / "figures"


def save_figure(figure, name):
    FIGURE_DIRECTORY.mkdir(exist_ok=True)
    figure.savefig(FIGURE_DIRECTORY / f"{name}.png", dpi=80)
    plt.close(figure)


def make_tuned_svc(kernel):
    """Return the paper's SVM: gamma from sigest, and C and the degree from 5-fold CV."""
    grid = {"C": [0.1, 0.3, 1, 3, 10]}
    if isinstance(kernel, ExtendedPolynomial):
        grid = {"C": [0.001, 0.01, 0.1], "kernel__degree": [2, 3]}
    return GridSearchCV(kf.SVC(kernel, n_jobs=1), grid)


def build_paper_classifiers():
    rbf = ExtendedRBF("sigest")
    epanechnikov_rbf = ExtendedRBF("sigest", bump="epanechnikov")
    return {
        "RBF, Gaussian smoothing kernel": make_tuned_svc(rbf),
        "RBF, Epanechnikov smoothing kernel": make_tuned_svc(epanechnikov_rbf),
        "polynomial, mean variant": make_tuned_svc(ExtendedPolynomial(variant="mean")),
        "MICE, then RBF": make_pipeline(MiceImputer(), make_tuned_svc(rbf)),
        "mean imputation, then RBF": make_pipeline(SimpleImputer(), make_tuned_svc(rbf)),
    }


def sample_two_classes(row_count, rng):
    label = np.arange(row_count) % 2
    X = 3 * label[:, None] + np.sqrt(2) * rng.normal(size=(row_count, 2))
    return pd.DataFrame(np.column_stack([X, label]), columns=["a", "b", "label"])


def run_synthetic_study():
    rng = np.random.default_rng(0)
    split_count = 3 if IS_QUICK else 10
    rates = np.arange(9) / 10
    table = sample_two_classes(500 + 200 * split_count, rng)
    splits = [(500 + 200 * k + np.arange(200), np.arange(500)) for k in range(split_count)]
    methods = build_paper_classifiers() | {"kernfill's SVC": kf.SVC()}
    comparison = kf.compare(table, "label", methods=methods, rates=rates, cv=splits, test="paper")
    bayes_errors = (
        (1 - rates) ** 2 * norm.cdf(-1.5)
        + 2 * rates * (1 - rates) * norm.cdf(-1.5 / 2**0.5)
        + rates**2 / 2
    )

    def compute_leakage_error(rate, train, test):
        incomplete = kf.ampute(table, rate, columns=["a", "b"], random_state=rng).to_numpy()
        train, test = run_mice(incomplete[train])[0], run_mice(incomplete[test])[0]
        model = make_tuned_svc(ExtendedRBF("sigest")).fit(train[:, :2], train[:, 2])
        return 1 - model.score(test[:, :2], test[:, 2])

    leakage_errors = [
        np.mean([compute_leakage_error(rate, *split) for split in splits]) for rate in rates[::2]
    ]
    rate_labels = (f"{rate:.0%}" for rate in rates[::2])
    print_header("Synthetic data: error rate", "missing rate", *rate_labels)
    print_row("Bayes error", *bayes_errors[::2])
    errors = comparison.to_frame().pivot(index="method", columns="rate", values="error")
    for name in methods:
        print_row(name, *errors.loc[name][::2])
    print_row("MICE given the labels (target leakage)", *leakage_errors)
    save_figure(comparison.plot("boxes"), "synthetic-boxes")
    figure = comparison.plot("rates")
    figure.axes[0].plot(rates, bayes_errors, "k--", label="Bayes error")
    figure.axes[0].plot(rates[::2], leakage_errors, "k:", label="MICE given the labels")
    figure.axes[0].legend(frameon=False)
    save_figure(figure, "synthetic-rates")


def run_pima_study():
    table = load_table("pima")
    patterns = kf.profile(table.iloc[:, :-1]).patterns
    print(f"\n### Missingness patterns of Pima\n\n```\n{patterns}\n```")
    methods = build_paper_classifiers() | {
        "RBF, Gaussian smoothing kernel, unstandardised columns": make_tuned_svc(
            ExtendedRBF("sigest", standardize=False)
        ),
        "RBF, normalised": make_tuned_svc(ExtendedRBF("sigest", normalize=True)),
        "polynomial, expected": make_tuned_svc(ExtendedPolynomial()),
        "kernfill's SVC": kf.SVC(),
    }
    splits = ShuffleSplit(6 if IS_QUICK else 30, test_size=307, random_state=0)
    comparison = kf.compare(table, "diabetes", methods=methods, cv=splits, test="paper")
    test_columns = "p against MICE", "p against mean imputation"
    print_header("Pima", "method", "error", "95% interval", *test_columns)
    baselines = "MICE, then RBF", "mean imputation, then RBF"
    for name in methods:
        row = comparison.summary.row(name)
        p_values = (
            "" if name in baselines else f"{comparison.test(name, baseline).p_greater:.2g}"
            for baseline in baselines
        )
        print_row(name, row["error"], f"{row['low']:.3f}–{row['high']:.3f}", *p_values)


def build_paper_imputers():
    grids = {"radius": [0.2, 0.3, 0.5, 0.8, 1.2], "rho": [0.95, 0.99], "method": "single"}
    names = "knn", "frequency", "rbf", "poly", "poly+rbf", "spherical+rbf", "spherical+poly"
    sigmas = [0.05, 0.1, 0.15, 0.2, 0.3, 0.5]
    return {
        name: kf.MixtureKernelImputer(
            name,
            sigma=sigmas[2:5] if "+" in name else sigmas,
            degree=[1, 2] if "+" in name else 2,
            **grids,
        )
        for name in names
    }


def iter_paper_tables():
    """Yield each table's name, data, target and discrete columns."""
    yield "Auto MPG", load_table("auto_mpg").dropna(), "mpg", ["cylinders", "origin"]
    yield "Housing", load_table("housing"), "medv", ["chas", "rad"]
    yield "Abalone", load_table("abalone"), "rings", ["rings"]
    pima = load_table("pima")
    yield "Pima", pima.fillna(dict.fromkeys(pima.columns[:-1], 0)), "diabetes", []
    yield "Vowel", load_table("vowel"), "class", []


def format_scores(row):
    """Format the accuracy of a categorical target, or the RMSE and correlation of a numeric one."""
    return f"{1 - row.wrong:.2f}" if row.wrong >= 0 else f"{row.rmse:.2f} / {row.correlation:.2f}"


def run_imputer_study():
    methods = build_paper_imputers() | {"KernelImputer": kf.KernelImputer()}
    rates = [0.1, 0.2, 0.3]
    scores = {}
    for name, table, target, discrete in iter_paper_tables():
        predictors = [column for column in table if column != target]
        configured = {key: method.set_params(leave=predictors) for key, method in methods.items()}
        options = {"columns": target, "rates": rates, "categorical": discrete, "max_rows": None}
        comparison = kf.compare(table, methods=configured, repeats=3 if IS_QUICK else 20, **options)
        scores[name] = comparison.columns.to_frame().set_index(["method", "rate"])
    for rate in rates:
        print_header(f"{rate:.0%} of the target masked: RMSE / r, or accuracy", "method", *scores)
        for method in methods:
            rows = (frame.loc[method, rate] for frame in scores.values())
            print_row(method, *map(format_scores, rows))
    for name, score, label in [
        ("error", "rmse", "RMSE, or error rate"),
        ("agreement", "correlation", "correlation, or accuracy"),
    ]:
        bars = {
            key: frame[score]
            .fillna(frame.wrong if score == "rmse" else 1 - frame.wrong)
            .xs(0.2, level="rate")
            for key, frame in scores.items()
        }
        by_table = pd.DataFrame(bars).loc[list(methods)].T
        axes = by_table.plot.bar(rot=0, width=0.85, figsize=(9, 3.5), ylabel=label)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        axes.figure.tight_layout()
        save_figure(axes.figure, f"imputers-{name}")


def plot_kernel_profiles():
    """Plot one donor's weight, obtained by imputing a column that is 1 only for that donor."""
    figure, axes = plt.subplots(figsize=(9, 3.5), layout="constrained")
    x = np.linspace(0, 1, 101)
    donors = np.column_stack([x, np.arange(101) == 20])
    queries = np.column_stack([x, x * np.nan])
    for name in ("rbf", "poly", "spherical", "poly+rbf", "spherical+rbf", "spherical+poly"):
        imputer = kf.MixtureKernelImputer(name, sigma=0.15, radius=0.3, degree=2, rho=0.95)
        axes.plot(x, imputer.fit(donors).transform(queries)[:, 1], label=name)
    axes.set(xlabel="predictor value of the imputed row", ylabel="weight of the donor at 0.2")
    axes.legend(frameon=False)
    save_figure(figure, "kernel-profiles")


def run_extrapolation_study():
    """Mask the target where its best predictor is in its top or bottom decile."""
    methods = build_paper_imputers() | {"KernelImputer": kf.KernelImputer()}
    tables = list(iter_paper_tables())[:2]
    print_header("Extrapolation: RMSE", "method", *(name for name, *_ in tables))
    for name, method in methods.items():
        errors = []
        for _, table, target, discrete in tables:
            best_predictor = table.corr(numeric_only=True)[target].drop(target).abs().idxmax()
            ranks = table[best_predictor].rank(pct=True)
            holdout_mask = (ranks <= 0.1) | (ranks > 0.9)
            method.set_params(categorical=discrete, bounds={target: (None, None)})
            masked = table.assign(**{target: table[target].mask(holdout_mask)})
            imputed = method.fit_transform(masked)
            rmse = np.sqrt(np.mean((imputed[target] - table[target])[holdout_mask] ** 2))
            errors.append(rmse / table[target].std())
        print_row(name, *(f"{error:.2f}" for error in errors))


if __name__ == "__main__":
    run_synthetic_study()
    run_pima_study()
    run_imputer_study()
    plot_kernel_profiles()
    run_extrapolation_study()
