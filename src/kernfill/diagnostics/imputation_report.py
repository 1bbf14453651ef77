"""The HTML report of one imputation, for readers without access to the table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kernfill import __version__
from kernfill.backend.arrays import Floats
from kernfill.diagnostics import plots
from kernfill.diagnostics.html_report import MAX_PLOTTED_PATTERNS, HtmlReport, ReportSection
from kernfill.diagnostics.imputation_plots import collect_imputed_values
from kernfill.diagnostics.model_description import describe_model, get_censored_columns
from kernfill.diagnostics.privacy import find_private_columns, mask_rare_levels
from kernfill.impute.estimator import Imputer
from kernfill.tabular.columns import Column
from kernfill.tabular.frames import open_frame
from kernfill.tabular.results import ResultTable
from kernfill.tabular.types import Table

_MAX_FIGURES = 10  # of imputed values, each with panels for several columns


@dataclass(repr=False)
class ImputationReport(HtmlReport):
    """A report of the missing values, the model, its assumptions and the imputed distributions.

    `table` holds all `row_count` rows of the file, or an evenly spaced sample, and
    `imputed_tables` are its imputed copies. `missing_counts` and `imputed_counts` cover the whole
    file. `draw_count` is 0 for point estimates, and `deltas` are the `--delta` arguments.
    """

    imputer: Imputer
    table: Table
    imputed_tables: Sequence[Table]
    row_count: int
    missing_counts: Mapping[Any, int]
    imputed_counts: Mapping[Any, int]
    draw_count: int
    seed: int
    deltas: Sequence[str] = ()
    is_saved_model: bool = False  # whether the imputer was fitted earlier, perhaps on another table

    title = "How the missing values were handled"

    def __post_init__(self) -> None:
        figure_count = min(_MAX_FIGURES, math.ceil(len(self._column_values) / plots.MAX_PANELS))
        self.plots = tuple(f"fills {index + 1}" for index in range(figure_count))
        if self._incomplete_columns:
            self.plots = ("patterns", *self.plots)

    @cached_property
    def _incomplete_columns(self) -> list[int]:
        names = self.imputer.schema_.names
        return [j for j, name in enumerate(names) if self.missing_counts.get(name)]

    @cached_property
    def _values(self) -> Floats:
        return self._read_values(self.table)

    def _read_values(self, table: Table) -> Floats:
        return np.asarray(self.imputer.schema_.match_and_read(open_frame(table), "the imputer"))

    @cached_property
    def _key_roles(self) -> dict[Any, str]:
        keys = {getattr(self.imputer, f"{role}_", None): role for role in ("group", "time")}
        return {name: role for name, role in keys.items() if name is not None}

    @cached_property
    def _private_columns(self) -> set[Any]:
        """The columns whose values are never shown, even if they were imputed."""
        return find_private_columns(self.imputer.schema_, getattr(self.imputer, "group_", None))

    @cached_property
    def _censored_columns(self) -> list[Any]:
        names = (self.imputer.schema_.names[j] for j in get_censored_columns(self.imputer))
        return [name for name in names if self.imputed_counts.get(name)]

    @cached_property
    def _column_values(self) -> plots.ColumnValues:
        columns = self.imputer.schema_.columns
        column_indices = [
            j
            for j, c in enumerate(columns)
            if c.is_imputable and c.name not in self._private_columns
        ]
        column_values = collect_imputed_values(
            columns, self._values, map(self._read_values, self.imputed_tables), column_indices
        )
        return [
            (mask_rare_levels(c, observed), observed, imputed)
            for c, observed, imputed in column_values
        ]

    def _draw_plot(self, kind: str, figure: Figure) -> None:
        if kind == "patterns":
            missing_mask = np.isnan(self._values[:, self._incomplete_columns])
            patterns, counts = np.unique(missing_mask, axis=0, return_counts=True)
            order = np.argsort(-counts, kind="stable")[:MAX_PLOTTED_PATTERNS]
            names = [self.imputer.schema_.names[j] for j in self._incomplete_columns]
            plots.plot_missing_patterns(figure, patterns[order], counts[order].tolist(), names)
        else:
            start = (int(kind.removeprefix("fills ")) - 1) * plots.MAX_PANELS
            column_values = self._column_values[start : start + plots.MAX_PANELS]
            plots.plot_imputed_distributions(figure, column_values)

    def _build_summary_sentences(self) -> list[str]:
        method = f"{self.draw_count:,} times" if self.draw_count else "with point estimates"
        missing_count = sum(self.missing_counts.values())
        imputed_count = sum(self.imputed_counts.values())
        sentences = [
            f"The table has {self.row_count:,} rows. Of its {missing_count:,} missing cells, "
            f"{imputed_count:,} were imputed {method}. No observed cell was changed. This page "
            "contains no rows, and no values of codes, names or groups."
        ]
        if len(self._values) < self.row_count:
            sentences.append(f"The plots are based on {len(self._values):,} evenly spaced rows.")
        max_columns = _MAX_FIGURES * plots.MAX_PANELS
        if len(self._column_values) > max_columns:
            sentences.append(f"The plots show the first {max_columns} imputed columns.")
        return sentences

    def _build_paragraphs(self) -> list[tuple[str, str]]:
        return [("Methods", " ".join(self._describe_methods()))]

    def _describe_methods(self) -> list[str]:
        software = f"kernfill {__version__}"
        if self.draw_count:
            sentences = [
                f"Missing values were multiply imputed with {software} ({self.draw_count:,} "
                f"imputations, seed {self.seed})."
            ]
        else:
            seed = "" if self.is_saved_model else f" (seed {self.seed})"
            sentences = [
                f"Each missing value was replaced by a point estimate with {software}{seed}."
            ]
        if self.is_saved_model:
            fit_seed = getattr(self.imputer, "random_state", None)
            fit_seed_text = f" with seed {fit_seed}" if isinstance(fit_seed, int) else ""
            sentences.append(
                f"The model, a {type(self.imputer).__name__}, was fitted earlier{fit_seed_text}."
            )
        imputed_columns = [name for name, count in self.imputed_counts.items() if count]
        missing_counts = [n for name, n in self.missing_counts.items() if name in imputed_columns]
        if missing_counts:
            max_fraction = max(missing_counts) / self.row_count
            sentences.append(f"Imputed columns lacked up to {max_fraction:.1%} of their values.")
        columns = self.imputer.schema_.columns
        used_count = sum(c.is_used or c.name in self._key_roles for c in columns)
        sentences.append(f"The imputation model used {used_count:,} columns.")
        if not self.is_saved_model and self.imputer.rows_held_ < self.row_count:
            sentences.append(f"It was fitted to a sample of {self.imputer.rows_held_:,} rows.")
        sentences += describe_model(
            self.imputer, imputed_columns, bool(self.draw_count), self.is_saved_model
        )
        subject = "Uncensored values" if self._censored_columns else "Values"
        sentences.append(
            f"{subject} were assumed to be missing at random, given the observed ones."
        )
        if deltas := "; ".join(map(self._redact_delta, self.deltas)):
            sentences.append(
                "As a sensitivity analysis, the imputations then departed from that assumption by "
                f"a delta adjustment ({deltas}), in the column's units, or in log odds for a "
                "category."
            )
        if not self.draw_count:
            sentences.append(
                "Standard errors that treat point estimates as observed are too small."
            )
        return sentences

    def _redact_delta(self, text: str) -> str:
        """Return the `--delta` argument `text`, with any values of a private column withheld."""
        starts = (text.find(f"{name}=") for name in self._private_columns)
        start = min((start for start in starts if start >= 0), default=None)
        return text if start is None else text[: text.index("=", start) + 1] + "(withheld)"

    @cached_property
    def _constraint_rows(self) -> list[tuple[str, str]]:
        def format_values(column: Any, values: Any, separator: str) -> str:
            if column in self._private_columns:
                return "(withheld)"
            values = values if isinstance(values, list | tuple) else [values]
            return separator.join("open" if value is None else str(value) for value in values)

        rows = [("rule", str(rule)) for rule in getattr(self.imputer, "rules_", [])]
        for name, limits in (self.imputer.bounds or {}).items():
            rows.append(("bounds", f"{name}: {format_values(name, limits, ' to ')}"))
        names = self.imputer.schema_.names
        # Unlike the `only_if` parameter, these include conditions added to a saved model.
        for condition in self.imputer.state_.constraints.conditions:
            column, filter_column = names[condition.column], names[condition.filter_column]
            allowed = format_values(filter_column, condition.values, " or ")
            rows.append(("applies only if", f"{column}: {filter_column} is {allowed}"))
        columns = self.imputer.schema_.columns
        return rows + [("cyclic", f"{c.name}: period {c.period:g}") for c in columns if c.period]

    def _redact_caution(self, text: str) -> str:
        """Remove the categories of private columns from the caution `text`."""
        for column in self.imputer.schema_.columns:
            if column.name in self._private_columns:
                name = repr(column.name)
                for level in column.levels:
                    text = text.replace(f"{name} is {level!r}", f"{name} has one value")
        return text

    def _describe_role(self, column: Column) -> str:
        if column.name in self._key_roles:
            return f"the {self._key_roles[column.name]}"
        if self.imputed_counts.get(column.name):
            return "used and imputed"
        return "used" if column.is_used else "not used"

    def _build_column_table(self) -> ResultTable:
        rows = []
        for column in self.imputer.schema_.columns:
            if column.name in self.imputer.schema_.limit_names:
                continue
            missing_count = self.missing_counts.get(column.name, 0)
            fraction = f"{missing_count / self.row_count:.1%}"
            counts = missing_count, fraction, self.imputed_counts.get(column.name, 0)
            rows.append((column.name, column.column_type, *counts, self._describe_role(column)))
        headers = ["column", "type", "missing", "fraction", "imputed", "role"]
        return ResultTable.from_rows(headers, rows)

    def _build_sections(self) -> list[ReportSection]:
        report = [row for row in self.imputer.report_ if self.imputed_counts.get(row["column"])]
        errors = [(r["column"], r["error"], r["baseline_error"], r["unit"]) for r in report]
        error_table = ResultTable.from_rows(["column", "error", "mean or mode", "unit"], errors)
        error_note = "Errors of the point estimates, and of the mean or mode, on held-out cells."
        if self._censored_columns:
            error_note += " Those of censored values are expectations under the Tobit regression."
        if self.is_saved_model:
            error_note += " Errors and cautions describe the table that the model was fitted to."
        cautions = [
            (r["column"], self._redact_caution(r["caution"])) for r in report if r["caution"]
        ]
        constraint_table = ResultTable.from_rows(["type", "statement"], self._constraint_rows)
        return [
            ReportSection(
                "Missing values and column roles",
                self._build_column_table(),
                "In the plots, imputed values are expected to differ from the observed values if "
                "the incomplete rows differ from the others. Point estimates also vary less.",
            ),
            ReportSection("Rules and constraints", constraint_table),
            ReportSection("Errors", error_table, error_note),
            ReportSection("Cautions", ResultTable.from_rows(["column", "caution"], cautions)),
        ]
