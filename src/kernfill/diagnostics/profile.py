"""The `profile` function: missing counts, patterns and predictors, and a test of MCAR."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import split_range, use_threads
from kernfill.diagnostics.absent_rows import find_absent_rows
from kernfill.diagnostics.associations import (
    find_correlated_missingness,
    find_missingness_predictors,
)
from kernfill.diagnostics.html_report import MAX_PLOTTED_PATTERNS, HtmlReport, ReportSection
from kernfill.diagnostics.mcar import NO_TEST_MESSAGE, LittleTestResult, compute_little_test
from kernfill.diagnostics.missing_runs import has_long_runs, summarise_groups, summarise_runs
from kernfill.diagnostics.panel_index import KEYS_DOC, PanelIndex, build_panel_index
from kernfill.diagnostics.privacy import exclude_private_columns, find_private_columns
from kernfill.diagnostics.suspected_sentinels import (
    SentinelCount,
    find_suspected_sentinels,
    format_sentinel_hint,
)
from kernfill.impute.censoring.detection import describe_censoring, detect_censoring
from kernfill.impute.constraints.search import find_rules
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.encoding import NumericEncoder, TableEncoder
from kernfill.tabular.frames import open_frame
from kernfill.tabular.results import ResultTable
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import ColumnSelector, Schema
from kernfill.tabular.types import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SAMPLE_ROWS = 20_000  # bounds the time of Little's test and of the predictor search
_MAX_PRINTED_COLUMNS = 200  # incomplete columns in text output; the HTML page lists more
_MAX_ROW_BINS = 400  # in the missingness matrix plot: about one per pixel


class Profile(HtmlReport):
    """The result of `profile`.

    Attributes
    ----------
    columns : ResultTable
        Each column's type, and its count and fraction of missing values, in the table's order.
    rows : ResultTable
        The number of rows with each count of missing values.
    patterns : ResultTable
        Each missingness pattern (set of missing columns) with its `count`, the most frequent first.
    together : ResultTable
        The pairs of columns whose missingness is significantly correlated.
    predictors : ResultTable
        For each column, up to three others whose values predict its missingness.
    runs : ResultTable
        For each column, its missing runs within groups, in time order or else in row order.
    groups : ResultTable
        The groups that have missing values, by descending fraction. Identifiers and personal names
        are replaced by numbers. In printed and HTML output, all labels are.
    absent_rows : int
        The number of skipped time steps in series that are otherwise regular.
    group, time : name or None
        The keys that were specified or detected.
    little : named tuple or None
        Little's test: `statistic`, `df`, `p_value` and `rows`. None if the test is not possible.
    disguises : list of named tuples
        Suspected sentinels for missing values: `column`, `value` and the number of `cells`.
    rules : list of str
        The equations, orders, lookups and structural zeros that hold, in the syntax of `rules=`.
    plots : tuple of str
        The valid values of `kind` in `plot`.

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> result = kf.profile(table)
    >>> result.patterns["count"]
    [333, 9, 2]
    """

    title = "Missing values in the table"
    plots = ("matrix", "patterns")

    def __init__(
        self, schema: Schema, values: Floats, panel_index: PanelIndex, rng: np.random.Generator
    ) -> None:
        self._column_names = schema.names
        self._row_count = len(values)
        self._private_columns = find_private_columns(schema, panel_index.group_name)
        missing_mask = schema.find_missing(values)
        self._summarise_mask(schema, missing_mask)
        self._summarise_keys(missing_mask, panel_index)
        self._analyse_sample(schema, values, rng)
        group_ids = np.where(panel_index.group_ids < 0, np.nan, panel_index.group_ids)
        self.rules = find_rules(schema, values, group_ids, panel_index.times)
        self.disguises: list[SentinelCount] = find_suspected_sentinels(schema.columns, values)

    def _summarise_mask(self, schema: Schema, missing_mask: Mask) -> None:
        """Set `columns`, `rows`, `patterns` and `together`, and the data of the plots."""
        missing_counts = missing_mask.sum(axis=0)
        self.columns = ResultTable(
            {
                "column": self._column_names,
                "kind": [column.column_type for column in schema.columns],
                "gaps": missing_counts.tolist(),
                "share": (missing_counts / self._row_count).tolist(),
            }
        )
        column_order = np.argsort(-missing_counts, kind="stable")
        self._incomplete_columns = column_order[: np.count_nonzero(missing_counts)]
        self._patterns, self._pattern_counts = _count_patterns(missing_mask)
        row_counts = np.bincount(self._patterns.sum(axis=1), self._pattern_counts).astype(int)
        self.rows = ResultTable.from_rows(
            ["gaps", "rows"], [(k, n) for k, n in enumerate(row_counts.tolist()) if n]
        )
        self.patterns = _build_pattern_table(self._patterns, self._pattern_counts, schema.names)
        self.together = find_correlated_missingness(
            self._patterns, self._pattern_counts, missing_counts, schema.names
        )
        row_bins = split_range(self._row_count, math.ceil(self._row_count / _MAX_ROW_BINS))
        self._bin_fractions = np.array([missing_mask[rows].mean(axis=0) for rows in row_bins])

    def _summarise_keys(self, missing_mask: Mask, panel_index: PanelIndex) -> None:
        """Set `group`, `time`, `runs`, `absent_rows` and `groups`."""
        self.group = panel_index.group_name
        self.time = panel_index.time_name
        self._key_description = panel_index.describe_keys()
        # The missing values of a key column sort together, and would count as one long run.
        is_key = np.isin(self._incomplete_columns, panel_index.key_columns)
        non_key_columns = self._incomplete_columns[~is_key]
        self.runs = summarise_runs(missing_mask, self._column_names, non_key_columns, panel_index)
        self.absent_rows = len(find_absent_rows(panel_index).times)
        self.groups = summarise_groups(missing_mask, self._column_names, panel_index)
        unlabelled_index = replace(panel_index, group_labels=())
        self._numbered_groups = summarise_groups(missing_mask, self._column_names, unlabelled_index)

    def _analyse_sample(self, schema: Schema, values: Floats, rng: np.random.Generator) -> None:
        """Set `predictors`, `little` and the note on censoring, from a random sample of rows."""
        sample = np.asfortranarray(values[rng.permutation(len(values))[:_MAX_SAMPLE_ROWS]])
        is_empty = np.isnan(sample).all(axis=0)
        # The encoder needs an observed value in each column.
        sample[0, is_empty] = [schema.columns[j].low for j in np.flatnonzero(is_empty)]
        public_columns = exclude_private_columns(schema.columns, self._private_columns)
        censoring = describe_censoring(public_columns, detect_censoring(public_columns, sample))
        self._censoring_note = f"Some {censoring}." if censoring else ""
        encoder = TableEncoder.fit(schema.columns, sample)
        incomplete_columns = np.flatnonzero(np.isnan(values).any(axis=0) & ~is_empty).tolist()
        self.predictors = find_missingness_predictors(schema, encoder, sample, incomplete_columns)
        self.little = _run_little_test(encoder, sample)

    def _build_summary_sentences(self) -> list[str]:
        shape_text = f"{self._row_count:,} rows × {len(self._column_names):,} columns"
        sentences = [f"{shape_text}, with no missing values."]
        if missing_count := sum(self.columns["gaps"]):
            fraction = missing_count / (self._row_count * len(self._column_names))
            complete_count = self.rows["rows"][0] if self.rows["gaps"][0] == 0 else 0
            sentences = [
                f"{shape_text}. Missing values: {missing_count:,} ({fraction:.1%} of cells). "
                f"Complete rows: {complete_count:,}. Patterns: {len(self.patterns):,}.",
                str(self.little or NO_TEST_MESSAGE),
            ]
            if self.little and has_long_runs(self.runs):
                sentences.append(
                    "Missing values occur in runs. The tests assume independent rows, so their "
                    "p-values may be far too small."
                )
        sentences.append(self._key_description)
        if self.absent_rows:
            sentences.append(
                f"Time steps without a row, not counted as missing values: {self.absent_rows:,}."
            )
        public_suspects = [s for s in self.disguises if s.column not in self._private_columns]
        sentences += [format_sentinel_hint(public_suspects), self._censoring_note]
        return [text for text in sentences if text]

    def _redact_predictors(self) -> ResultTable:
        """Return `predictors` with the categories of private columns withheld."""
        pairs = zip(self.predictors["predictor"], self.predictors["more_gaps_when"], strict=True)
        redacted = [
            "(withheld)" if name in self._private_columns else level for name, level in pairs
        ]
        return ResultTable({**self.predictors.data, "more_gaps_when": redacted})

    def _get_main_table(self) -> ResultTable:
        return self.columns

    def _build_sections(self) -> list[ReportSection]:
        rows = [tuple(row.values()) for row in self.columns]
        incomplete_table = ResultTable.from_rows(
            self.columns.columns, [rows[j] for j in self._incomplete_columns]
        )
        complete_rows = [(row["column"], row["kind"]) for row in self.columns if not row["gaps"]]
        complete_table = ResultTable.from_rows(["column", "kind"], complete_rows)
        run_section = ReportSection(
            "Runs of missing values",
            self.runs,
            "Lengths are in rows. The last column is the mean length under random missingness.",
        )
        has_run_section = self.time is not None or has_long_runs(self.runs)
        return [
            ReportSection(
                "Columns with missing values",
                incomplete_table,
                "Sorted by missing count.",
                _MAX_PRINTED_COLUMNS,
            ),
            *([run_section] if has_run_section else []),
            ReportSection(
                "Missing values by group",
                self._numbered_groups,
                "Sorted by missing fraction. Groups are numbered in the order in which they first "
                "appear in the table.",
            ),
            ReportSection("Patterns", self.patterns, "How many rows lack exactly these columns."),
            ReportSection("Missing values per row", self.rows),
            ReportSection(
                "Correlated missingness",
                self.together,
                "The correlation is between the two columns' missingness indicators.",
            ),
            ReportSection(
                "Predictors of missingness",
                self._redact_predictors(),
                "The shift is the predictor's mean difference between the rows with a missing "
                "value and the others, in standard deviations. "
                "The p-values are corrected for multiple comparisons.",
            ),
            ReportSection(
                "Rules",
                ResultTable({"rule": self.rules}),
                "The observed rows satisfy these, and so will the imputed values.",
            ),
            ReportSection("Complete columns", complete_table),
        ]

    def _draw_plot(self, kind: str, figure: "Figure") -> None:
        from kernfill.diagnostics import plots

        column_indices = self._incomplete_columns
        if not len(column_indices):
            column_indices = np.arange(len(self._column_names))
        names = [self._column_names[j] for j in column_indices]
        if kind == "matrix":
            bin_fractions = self._bin_fractions[:, column_indices]
            fractions = np.take(self.columns["share"], column_indices)
            plots.plot_missing_matrix(figure, bin_fractions, names, fractions, self._row_count)
        else:
            patterns = self._patterns[:MAX_PLOTTED_PATTERNS, column_indices]
            counts = self._pattern_counts[:MAX_PLOTTED_PATTERNS].tolist()
            plots.plot_missing_patterns(figure, patterns, counts, names)


def _pack_patterns(missing_mask: Mask) -> np.ndarray:
    """Pack each row of `missing_mask` into one sortable scalar."""
    packed = np.zeros((len(missing_mask), 8 * math.ceil(missing_mask.shape[1] / 64)), np.uint8)
    for column, cells in enumerate(missing_mask.T):
        packed[:, column // 8] |= cells.view(np.uint8) << column % 8
    return packed.view(np.uint64 if packed.shape[1] == 8 else f"V{packed.shape[1]}")[:, 0]


def _count_patterns(missing_mask: Mask) -> tuple[Mask, Indices]:
    """Return the distinct rows of `missing_mask` and their counts, the most frequent first."""
    keys, counts = np.unique(_pack_patterns(missing_mask), return_counts=True)
    key_bytes = keys[:, None].view(np.uint8)
    patterns = np.unpackbits(key_bytes, 1, missing_mask.shape[1], "little").view(bool)
    order = np.lexsort([patterns.sum(axis=1), -counts])
    return patterns[order], counts[order]


def _build_pattern_table(patterns: Mask, counts: Indices, names: Sequence[Any]) -> ResultTable:
    sizes = patterns.sum(axis=1).tolist()
    flat_names = np.fromiter(names, object)[np.nonzero(patterns)[1]].tolist()
    bounds = pairwise(accumulate(sizes, initial=0))
    missing_names = [tuple(flat_names[start:stop]) for start, stop in bounds]
    return ResultTable({"count": counts.tolist(), "gaps": sizes, "missing": missing_names})


def _run_little_test(encoder: TableEncoder, sample: Floats) -> LittleTestResult | None:
    """Run Little's test on the numeric columns, or on the categorical ones if there are none."""
    if not encoder.column_indices:
        return None
    X = encoder.encode(sample, linear=True)
    is_numeric = [isinstance(e, NumericEncoder) for e in encoder.column_encoders]
    if any(is_numeric):
        X = X[:, np.repeat(is_numeric, np.diff(encoder.offsets))]
    pattern_keys = _pack_patterns(np.isnan(sample[:, encoder.column_indices]))
    _, pattern_ids = np.unique(pattern_keys, return_inverse=True)
    column_order = np.argsort(np.isnan(X).sum(axis=0), kind="stable")
    return compute_little_test(X[:, column_order], pattern_ids)


@expand_docstring(keys=KEYS_DOC)
def profile(
    table: Table,
    *,
    group: Any = "auto",
    time: Any = "auto",
    categorical: ColumnSelector = None,
    ordinal: Mapping[Any, Sequence[Any]] | None = None,
    numeric: ColumnSelector = None,
    ignore: ColumnSelector = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Profile:
    """Describe a table's missing values, without modifying it.

    Counts cover all rows. Little's test and the predictors use up to 20,000 random ones.

    Parameters
    ----------
    table : table
        A pandas, polars or Arrow table, or an array.
    {keys}
    {categorical, ordinal, numeric, ignore}
    {n_jobs, random_state}

    Returns
    -------
    Profile
        The missing counts, patterns and predictors. Print it, or call `to_html`.

    References
    ----------
    Little (1988). A test of missing completely at random for multivariate data with missing
    values. Journal of the American Statistical Association 83(404), 1198-1202.

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> sum(kf.profile(table).columns["gaps"])
    19
    """
    with use_threads(n_jobs):
        frame = open_frame(table)
        schema, values = Schema.fit(frame, categorical, ordinal, numeric, ignore)
        panel_index = build_panel_index(frame, schema, values, group, time, numeric)
        return Profile(schema, values, panel_index, create_rng(random_state))
