"""Write SPSS and Stata files through pyreadstat."""

import shutil
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyreadstat

from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.statistical import StatisticalSource
from kernfill.io.reading.table_file import TableFile
from kernfill.io.size_limits import MAX_STATISTICAL_CELLS
from kernfill.io.variables import StatisticalPackage, StatisticalVariable
from kernfill.io.writing.base import ColumnMapping, ColumnUpdates, TableWriter
from kernfill.io.writing.number_formats import add_number_format
from kernfill.io.writing.sav_renaming import choose_placeholders, restore_names
from kernfill.io.writing.statistical_names import make_legal_names, truncate_label
from kernfill.io.writing.variable_conversion import (
    build_labelled_variable,
    build_variable,
    convert_variable,
)
from kernfill.tabular.data_warnings import DataWarning
from kernfill.tabular.formatting import format_items
from kernfill.tabular.results import ResultTable

# SPSS identifies draws by `Imputation_`. Stata's `mi import flong` accepts any names except those
# that it creates, such as `_mi_m`.
_IMPUTATION_COLUMN_NAMES = {
    "SPSS": {".imp": "Imputation_", ".id": "mi_id"},
    "Stata": {".imp": "mi_m", ".id": "mi_id"},
}
_MAX_STATA_LONG = 2_147_483_620  # Larger integers encode missing values in Stata.
_STATA_VERSION = 14  # the first version with UTF-8; all later versions read it

Variables = dict[str, StatisticalVariable]


class StatisticalWriter(TableWriter):
    """A writer that buffers all rows, because the file header contains the row count.

    The file is read back and verified before it is copied to the output stream.
    """

    def __init__(self, stream: IO[bytes], table: TableFile, file_format: str) -> None:
        super().__init__(stream, table)
        self.file_format, self.cell_count = file_format, 0
        self.package: StatisticalPackage = "Stata" if file_format == "dta" else "SPSS"
        self.source = table.source if isinstance(table.source, StatisticalSource) else None
        self.column_chunks: dict[str, list[Any]] = {}

    def convert_batch(
        self, batch: RawBatch, typed_frame: pl.DataFrame, updates: ColumnUpdates
    ) -> dict[str, Any]:
        if self.source is None:  # Boolean columns keep their original text as value labels.
            columns = self.apply_updates(typed_frame, updates)
            boolean_columns = {n: c for n, c in columns.items() if c.dtype == pl.Boolean}
            return super().convert_batch(batch, typed_frame, updates) | boolean_columns
        updates = self._format_text_updates(batch, updates)
        return {
            name: variable.replace_missing(*updates[name]) if name in updates else variable
            for name, variable in self.source.variables.items()
        }

    def write(self, columns: ColumnMapping) -> None:
        for name, cells in columns.items():
            chunk = cells if isinstance(cells, StatisticalVariable) else pl.Series(name, cells)
            self.column_chunks.setdefault(name, []).append(chunk)
            values = chunk.raw_values if isinstance(chunk, StatisticalVariable) else chunk
            self.cell_count += len(values)
        if self.cell_count > MAX_STATISTICAL_CELLS:
            raise ValueError(
                f"The output exceeds the limit of {MAX_STATISTICAL_CELLS:,} cells for "
                f"{self.package}. Write to .csv or .parquet."
            )

    def _build_variable(self, name: str) -> StatisticalVariable:
        chunks = self.column_chunks[name]
        if isinstance(chunks[0], StatisticalVariable):
            variable = convert_variable(_stack_draws(chunks), self.package)
        else:
            values = pl.concat([chunk.to_frame() for chunk in chunks], how="vertical_relaxed")[:, 0]
            column_format = self.table.column_formats.get(name)
            boolean_labels = column_format.boolean_tokens if column_format else ("false", "true")
            variable = build_variable(values, self.package, boolean_labels)
        if variable.is_text and self.package == "Stata" and ".imp" in self.column_chunks:
            draw_numbers = pl.concat(self.column_chunks[".imp"])
            original, first_draw = (variable.raw_values.filter(draw_numbers == k) for k in (0, 1))
            # Stata registers only numeric variables as imputed.
            if not original.equals(first_draw):
                labelled = build_labelled_variable(variable.raw_values, "Stata")
                variable = replace(labelled, label=variable.label)
        return variable

    def _list_requested_names(self) -> list[str]:
        """List the column names, with the package's own for `.imp` and `.id` in a file of draws."""
        if ".imp" not in self.column_chunks:
            return list(self.column_chunks)
        new_names = _IMPUTATION_COLUMN_NAMES[self.package]
        for name in new_names.values():
            if name in self.column_chunks:
                raise ValueError(f"The table already has a column {name}. Rename it.")
        return [new_names.get(name, name) for name in self.column_chunks]

    def finish_output(self, report: ResultTable | None) -> None:
        requested_names = self._list_requested_names()
        legal_names = make_legal_names(requested_names, self.package)
        variables = {}
        for name, requested_name in zip(self.column_chunks, requested_names, strict=True):
            variable, legal_name = self._build_variable(name), legal_names[requested_name]
            label = variable.label or (requested_name if legal_name != requested_name else None)
            variable = replace(variable, label=truncate_label(label, self.package))
            variables[legal_name] = add_number_format(variable)
        self.column_chunks.clear()
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table")
            try:
                write_file = self._write_dta if self.package == "Stata" else self._write_sav
                write_file(variables, path)
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                raise ValueError(
                    f"The table cannot be saved for {self.package} ({error}). Write to .parquet."
                ) from error
            with path.open("rb") as stream:
                self._verify_round_trip(variables, stream)
                stream.seek(0)
                shutil.copyfileobj(stream, self.stream)
        if renamed := [name for name, legal_name in legal_names.items() if name != legal_name]:
            new_names = [legal_names[name] for name in renamed]
            warnings.warn(
                f"{self.package} does not allow the names {format_items(renamed)}, so they are "
                f"written as {format_items(new_names)}.",
                DataWarning,
                stacklevel=2,
            )

    def _build_common_options(self, variables: Variables) -> dict[str, Any]:
        """Build the keyword arguments that pyreadstat's `write_dta` and `write_sav` share."""
        return {
            "file_label": (self.source and self.source.metadata.file_label) or "",
            "column_labels": {n: v.label for n, v in variables.items() if v.label},
            "variable_format": {n: v.format for n, v in variables.items() if v.format},
            "variable_value_labels": {n: _normalise_value_labels(v) for n, v in variables.items()},
        }

    def _write_dta(self, variables: Variables, path: Path) -> None:
        # pyreadstat names a label set by its variable plus a counter, which may exceed 32
        # characters or repeat. ReadStat ends both names at a NUL, which makes them equal.
        variables = {f"{name}\0": variable for name, variable in variables.items()}
        frame = pl.DataFrame({name: _to_stata_cells(v) for name, v in variables.items()})
        missing_tags = {n: tags for n, v in variables.items() if (tags := _list_missing_tags(v))}
        options = self._build_common_options(variables)
        pyreadstat.write_dta(
            frame, path, version=_STATA_VERSION, missing_user_values=missing_tags, **options
        )

    def _write_sav(self, variables: Variables, path: Path) -> None:
        placeholders = choose_placeholders(list(variables))
        variables = {placeholders.get(name, name): variable for name, variable in variables.items()}
        source = self.source
        items = variables.items()
        missing_ranges: dict[str, Any] = {
            n: list(v.missing_ranges) for n, v in items if v.missing_ranges
        }
        measures = {n: v.measure for n, v in items if v.measure and v.measure != "undetermined"}
        pyreadstat.write_sav(
            pl.DataFrame({n: _pad_strings(v) if v.is_text else v.raw_values for n, v in items}),
            path,
            compress=self.file_format == "zsav",
            row_compress=self.file_format == "sav",
            note=source.metadata.notes if source and source.file_format == "sav" else None,
            missing_ranges=missing_ranges,
            variable_display_width={n: v.display_width for n, v in items if v.display_width},
            variable_measure=measures,
            **self._build_common_options(variables),
        )
        restore_names(path, placeholders)

    def _verify_round_trip(self, variables: Variables, stream: IO[bytes]) -> None:
        """Read `stream` back and compare it with `variables`.

        pyreadstat silently truncates or drops what a format cannot store.
        """
        file_format = self.file_format.removeprefix("z")
        restored_variables = StatisticalSource("The output", stream, file_format, None).variables
        for name, variable in variables.items():
            if lost_content := _describe_loss(variable, restored_variables.get(name)):
                raise ValueError(
                    f"{self.package} cannot store the {lost_content} of column {name!r} unchanged. "
                    "Write to .csv or .parquet."
                )


def format_mi_import_command(names: list[str], imputed_names: list[str]) -> str:
    """Return the Stata command that registers a file of multiple imputations."""
    draw_column, id_column = _IMPUTATION_COLUMN_NAMES["Stata"].values()
    legal_names = make_legal_names([draw_column, id_column, *names], "Stata")
    imputed = " ".join(legal_names[name] for name in imputed_names)
    return f"mi import flong, m({draw_column}) id({id_column}) imputed({imputed})"


def _stack_draws(chunks: list[StatisticalVariable]) -> StatisticalVariable:
    """Concatenate a variable of the original table with its draws, if it has any."""
    first = chunks[0]
    dtype = pl.String if first.is_text else pl.Float64
    raw_values = pl.concat([chunk.raw_values.cast(dtype) for chunk in chunks])
    if first.package == "SPSS" and len(chunks) > 1:
        # Stata imputes only system-missing values, and those suffice for SPSS too.
        is_missing = first.is_declared_missing
        imputed_mask = is_missing(first.raw_values) & ~is_missing(chunks[1].raw_values)
        raw_values = pl.concat(
            [first.raw_values.set(imputed_mask, None), raw_values[len(imputed_mask) :]]
        )
    # For the same reason, the original rows keep only the tags that remain in the draws.
    tags = [c.missing_tags for c in (chunks[-1], *chunks[1:]) if c.missing_tags is not None]
    return replace(first, raw_values=raw_values, missing_tags=pl.concat(tags) if tags else None)


def _describe_loss(variable: StatisticalVariable, restored: StatisticalVariable | None) -> str:
    """Name the part of `variable` that differs in `restored`, or return "" if none does."""
    if restored is None or not _normalise_cells(restored).equals(_normalise_cells(variable)):
        return "cells"
    if restored.value_labels != {c: label.rstrip() for c, label in variable.value_labels.items()}:
        return "labels"
    if restored.missing_ranges != variable.missing_ranges:
        return "declared missing values"
    return ""


def _normalise_cells(variable: StatisticalVariable) -> pl.Series:
    """Normalise cells for comparison: both packages pad text with spaces and store null as ''."""
    cells = variable.raw_values
    return cells.str.strip_chars_end(" ").fill_null("") if variable.is_text else cells


def _fits_stata_long(variable: StatisticalVariable) -> bool:
    cells = variable.raw_values
    return not variable.is_text and ((cells % 1 == 0) & (cells.abs() <= _MAX_STATA_LONG)).all()


def _list_missing_tags(variable: StatisticalVariable) -> list[str]:
    tags = {c for c in variable.value_labels if isinstance(c, str) and not variable.is_text}
    if variable.missing_tags is not None:
        tags.update(variable.missing_tags.drop_nulls())
    return sorted(tags)


def _normalise_value_labels(variable: StatisticalVariable) -> dict[Any, str]:
    return {
        int(code) if isinstance(code, float) and code.is_integer() else code: label
        for code, label in variable.value_labels.items()
    }


def _pad_strings(variable: StatisticalVariable) -> pl.Series:
    """Pad the first cell to the variable's width, since pyreadstat sizes it by its longest cell.

    The width must also fit each code that is labelled or declared missing, or readers truncate it.
    """
    codes = [*variable.value_labels, *(limits["lo"] for limits in variable.missing_ranges)]
    width = max([variable.string_width, *(len(str(code).encode()) for code in codes)])
    cells = variable.raw_values.fill_null("")
    padding = "\0" * (width - len(cells[0].encode()))  # ReadStat ends a cell at the first NUL.
    return pl.concat([cells[:1] + padding, cells[1:]])


def _to_stata_cells(variable: StatisticalVariable) -> pl.Series:
    if variable.is_text:
        return _pad_strings(variable)
    cells = variable.raw_values
    if _fits_stata_long(variable):
        cells = cells.cast(pl.Int32)
    if not _list_missing_tags(variable):
        return cells
    tags = [None] * len(cells) if variable.missing_tags is None else variable.missing_tags
    return pl.Series([tag or cell for tag, cell in zip(tags, cells, strict=True)], dtype=pl.Object)
