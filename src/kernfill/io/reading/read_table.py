"""`read_table`, the Python entry point for reading a table file."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernfill.backend.threads import use_threads
from kernfill.io.date_formats import DateOrder
from kernfill.io.reading.source import ReadOptions
from kernfill.io.reading.table_file import TableFile
from kernfill.io.reading.type_inference import ParseHints
from kernfill.tabular.data_warnings import DataWarning
from kernfill.tabular.schema import resolve_column_indices


def read_table(
    path: str | os.PathLike[str],
    *,
    missing: Any = (),
    not_missing: Any = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    decimal: str | None = None,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: Sequence[int] = (),
) -> pl.DataFrame:
    """Read CSV, TSV, a workbook, Parquet, Arrow, SPSS, Stata, SAS or JSON lines.

    No option is needed unless an error asks for it.

    Parameters
    ----------
    path : str or path
    missing : list or dict, optional
        Additional missing-value tokens: a list for all columns, or a dict of lists by column.
    not_missing : list or dict, optional
        Tokens such as "NA" to read as values, in the same form as `missing`.
    categorical : list of str, optional
        Columns that may mix numbers and text.
    numeric : list of str, optional
        Columns with value labels to read as their codes, such as the 0 and 1 of an outcome.
    decimal : "." or ",", optional
        The decimal mark.
    date_order : "dmy" or "mdy", optional
        Whether the day or the month comes first.
    sheet : str, optional
        A workbook's sheet, by name or number.
    separator : str, optional
        The character between cells. A space stands for any run of spaces and tabs.
    encoding : str, optional
        Such as "cp1252". By default it is detected, with a warning unless it is UTF-8 or UTF-16.
    header : bool, optional
        Whether the file has a header row.
    skip_rows : list of int, optional
        Line numbers to skip, counted from 1, or from -1 at the end of the file.

    Returns
    -------
    polars.DataFrame
        Missing values are null. A censored cell such as "<0.5" in `lead` is null too, and its
        detection limit is in an extra column `lead <`, which `KernelImputer` uses. Cells of `hours`
        that are labelled as not applicable are true in an extra column `hours <n/a>`, and imputers
        leave them missing.

    Raises
    ------
    ValueError
        If the file is ambiguous, corrupt or over a size limit. The message names the remedy.

    Examples
    --------
    >>> from pathlib import Path
    >>> import kernfill as kf
    >>> _ = Path("people.csv").write_text("name;height\\nAda;1,62\\nBo;NA\\n")
    >>> kf.read_table("people.csv")["height"].to_list()
    [1.62, None]
    """
    options = ReadOptions(sheet, separator, encoding, header, tuple(skip_rows), decimal)
    with TableFile(Path(path), options) as table, use_threads(None):
        names = table.column_names
        hints = ParseHints(
            categorical_columns=_resolve_names(categorical, names, "categorical"),
            missing=_group_by_column(missing, names, "missing"),
            not_missing=_group_by_column(not_missing, names, "not_missing"),
            numeric_columns=_resolve_names(numeric, names, "numeric"),
            decimal=decimal,
            date_order=date_order,
        )
        table.infer_formats(hints, {})
        if table.totals_rows:
            line_numbers = (table.totals_rows.row_indices + 1).tolist()
            warnings.warn(
                f"{table.source.file_label} has totals from line {line_numbers[0]}, which are not "
                f"data and are left out. skip_rows={[*skip_rows, *line_numbers]} silences this "
                "warning.",
                DataWarning,
                stacklevel=2,
            )
        frame = table.read_frame(include_limits=True)
        dropped_names = table.source.passthrough_columns & table.source.unnamed_columns
        frame = frame[[name for name in frame.columns if name not in dropped_names]]
        return table.source.finalize_frame(frame).hstack(table.get_markers())


def _resolve_names(columns: Sequence[str], names: list[str], parameter: str) -> list[str]:
    return [names[index] for index in resolve_column_indices(columns, names, parameter)]


def _group_by_column(tokens: Any, names: list[str], parameter: str) -> dict[str | None, list[str]]:
    """Convert a list or dict of `tokens` to strings by column name, with None for all columns."""
    tokens_by_column = tokens if isinstance(tokens, Mapping) else {None: tokens}
    _resolve_names([name for name in tokens_by_column if name is not None], names, parameter)
    return {
        name: [str(token) for token in np.atleast_1d(np.array(column_tokens, object))]
        for name, column_tokens in tokens_by_column.items()
    }
