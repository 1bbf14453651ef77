"""`TableFile`: open a file of any supported format, and yield its raw and parsed batches."""

import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import polars as pl

from kernfill.backend import progress
from kernfill.backend.threads import parallel_map
from kernfill.impute.constraints.inapplicable import get_marker_name
from kernfill.io.column_format import ColumnFormat
from kernfill.io.option_suggestions import suggest_missing_option
from kernfill.io.reading import diagnostics, totals
from kernfill.io.reading.float_noise import trim_float_noise
from kernfill.io.reading.format_detection import open_source
from kernfill.io.reading.sampling import sample_batches
from kernfill.io.reading.source import RawBatch, ReadOptions
from kernfill.io.reading.table_scan import TableScan
from kernfill.io.reading.type_inference import ParseHints
from kernfill.io.variables import format_code
from kernfill.tabular.column_types import PRIVATE_TYPES, infer_column_type
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import open_frame
from kernfill.tabular.limit_columns import format_limit_name
from kernfill.tabular.name_heuristics import ColumnName

MAX_CACHED_BYTES = 200 * 2**20  # A larger file is read again for each pass.
_SAMPLE_CELLS = 3_000_000


class TableFile:
    """An open table file. Call `infer_formats` before reading rows. "-" is standard input.

    If given, `replacement` is a modified copy of the file, which is read instead of `path`.
    """

    def __init__(
        self, path: Path, options: ReadOptions, replacement: IO[bytes] | None = None
    ) -> None:
        self.path = path
        is_stdin = str(path) == "-"
        self._stream = replacement or (sys.stdin.buffer if is_stdin else path.open("rb"))
        if not replacement and (is_stdin or not path.is_file()):
            pipe = self._stream
            self._stream = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(pipe, self._stream)
        try:
            self.source = open_source("the input" if is_stdin else str(path), self._stream, options)
        except BaseException:
            self._stream.close()
            raise
        self.column_names = self.source.column_names
        self._cached_batches: list[RawBatch] | None = None
        self._parsed_batches: list[pl.DataFrame] | None = None
        self.totals_rows: RawBatch | None = None  # trailing rows of totals, which are not data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.close()

    def infer_formats(self, hints: ParseHints, stored_formats: Mapping[str, ColumnFormat]) -> None:
        """Infer each column's format from all rows, except those in a model's `stored_formats`."""
        self.source.apply_hints(hints)
        self._scan_batches(hints, stored_formats)
        if not self.source.has_typed_strings:
            last_rows = self._scan.get_last_rows()
            start = totals.find_totals_start(last_rows, self._iter_column)
            if start is None:
                diagnostics.warn_about_footers(last_rows)
            else:
                self.totals_rows = RawBatch(last_rows.cells[start:], last_rows.row_indices[start:])
                self._scan_batches(hints, stored_formats)
        if self.is_streamed:  # Release the last batches.
            self._scan.batches.clear()
        self.column_names = self._scan.list_retained_columns()
        self.column_formats = self._scan.resolve_formats(self._find_line_number)
        inferred_formats = {name: self.column_formats[name] for name in self._scan.counts_by_column}
        self.column_formats |= trim_float_noise(inferred_formats, self._iter_data_batches)
        self.missing_token_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._is_missing_counted = False

    def _scan_batches(self, hints: ParseHints, stored_formats: Mapping[str, ColumnFormat]) -> None:
        is_cacheable = self.source.size <= MAX_CACHED_BYTES
        self._scan = TableScan(self.source, self.column_names, hints, stored_formats, is_cacheable)
        self._scan.add_batches(self._iter_data_batches())
        self.row_count = self._scan.row_count
        self._cached_batches = self._scan.batches if is_cacheable else None

    def _iter_data_batches(self) -> Iterator[RawBatch]:
        """Yield the nonempty batches, without any rows of totals."""
        for batch in self._cached_batches or self.source.iter_batches():
            if self.totals_rows:
                row_count = int(np.searchsorted(batch.row_indices, self.totals_rows.row_indices[0]))
                batch = RawBatch(batch.cells[:row_count], batch.row_indices[:row_count])
            if len(batch.cells):
                yield batch

    def _iter_column(self, name: str) -> Iterator[pl.Series]:
        return (batch.cells[name] for batch in self._iter_data_batches())

    def _parse_batch(self, batch: RawBatch) -> pl.DataFrame:
        columns = parallel_map(partial(self._parse_column, batch), self.column_names)
        return pl.DataFrame(dict(zip(self.column_names, columns, strict=True)))

    def _parse_column(self, batch: RawBatch, name: str) -> pl.Series:
        cells = batch.cells[name].alias("")
        column_format = self.column_formats.get(name)
        if column_format and cells.dtype == pl.String:
            suggest_remedies = partial(self._suggest_remedies, batch, name)
            parsed = column_format.parse(cells, batch.row_indices, suggest_remedies)
        else:
            parsed = cells.fill_nan(None) if cells.dtype.is_float() else cells
            parsed = column_format.mask_sentinels(parsed) if column_format else parsed
        if parsed.null_count() and not self._is_missing_counted:
            token_counts = self.missing_token_counts[name]
            token_counts[""] += cells.null_count()
            if parsed.null_count() > cells.null_count():
                tokens = cells.filter(parsed.is_null() & cells.is_not_null())
                for token, count in tokens.alias("cell").value_counts().rows():
                    token_counts[str(token).strip()] += count
        return parsed

    def _suggest_remedies(self, batch: RawBatch, name: str, cell: str, index: int) -> list[str]:
        """Suggest options for an invalid `cell` of column `name` that discard no other value."""
        names = [
            other
            for other, counts in self._scan.counts_by_column.items()
            if cell in counts.words and self.column_formats[other].type != "text"
        ]
        remedies = diagnostics.suggest_skip_option(batch, index, cell)
        return remedies + suggest_missing_option(dict.fromkeys([name, *names]), cell)

    def iter_batches(self, stage: str) -> Iterator[tuple[RawBatch, pl.DataFrame]]:
        """Yield (raw, parsed) per batch, with null for missing. `stage` labels the progress."""
        pairs: Iterable[tuple[RawBatch, pl.DataFrame]]
        if self._cached_batches:
            self._parsed_batches = self._parsed_batches or [
                self._parse_batch(batch) for batch in self._cached_batches
            ]
            pairs = zip(self._cached_batches, self._parsed_batches, strict=True)
        else:
            pairs = ((batch, self._parse_batch(batch)) for batch in self._iter_data_batches())
        yield from progress.track_progress(pairs, self._scan.batch_count, stage)
        self._is_missing_counted = True

    def _find_line_number(self, name: str, cell: str) -> int:
        """Return the 1-based number of the first line that has `cell` in column `name`."""
        for batch in self._iter_data_batches():
            if (index := batch.cells[name].str.strip_chars().index_of(cell)) is not None:
                break
        return int(batch.row_indices[index or 0]) + 1

    def iter_batches_with_limits(self, stage: str) -> Iterator[tuple[RawBatch, pl.DataFrame]]:
        """Like `iter_batches`, with extra columns for the limits of cells such as "<0.5"."""
        censored_pairs = [
            (name, sign)
            for name in self.column_names
            if name in self.column_formats
            for sign in self.column_formats[name].censoring_signs
        ]
        for batch, parsed in self.iter_batches(stage):
            limits = [
                self.column_formats[name]
                .extract_limits(batch.cells[name], sign)
                .alias(format_limit_name(name, sign))
                for name, sign in censored_pairs
                if batch.cells[name].dtype == pl.String
            ]
            for column in limits:
                if column.name in self.column_names:
                    raise ValueError(
                        f"The limits of censored cells need the name {column.name!r}. Rename that "
                        "column."
                    )
            yield batch, parsed.hstack(limits) if limits else parsed

    def read_frame(self, include_limits: bool = False) -> pl.DataFrame:
        """Return all parsed rows, optionally with the detection limits of censored cells."""
        iter_batches = self.iter_batches_with_limits if include_limits else self.iter_batches
        return pl.concat([parsed for _, parsed in iter_batches("Reading")], rechunk=False)

    def get_markers(self) -> list[pl.Series]:
        """Return the imputer's marker column for each column that has not-applicable cells.

        Only sources of a single batch have such cells.
        """
        return [
            pl.Series(get_marker_name(name), np.isin(np.arange(self.row_count), inapplicable))
            for name in self.column_names
            if len(inapplicable := self.source.find_inapplicable_rows(name))
        ]

    @property
    def is_streamed(self) -> bool:
        """Whether the file is too large to keep in memory."""
        return not self._cached_batches

    def sample_rows(self, seed: int, options: Mapping[str, Any]) -> pl.DataFrame:
        """Return all rows if the file is cached in memory, or else a sample from the whole file."""
        if self._cached_batches:
            return self.read_frame(include_limits=True)
        fraction = np.clip(_SAMPLE_CELLS // len(self.column_names), 2000, 150_000) / self.row_count
        batches = (parsed for _, parsed in self.iter_batches_with_limits("Sampling"))
        batch_count = self._scan.batch_count
        return sample_batches(batches, batch_count, self.row_count, fraction, options, seed)

    def list_incomplete_columns(self) -> list[str]:
        """Return the names of the columns that have missing values."""
        if not self._is_missing_counted:
            for _ in self.iter_batches("Reading"):
                pass
        return [name for name in self.column_names if self.missing_token_counts.get(name)]

    def round_values(self, name: str, values: pl.Series) -> pl.Series:
        """Round imputed `values` to the number of decimal places of column `name`."""
        column_format = self.column_formats.get(name)
        return column_format.round_values(values) if column_format else values

    def parse_option_values(self, name: str, cells: Sequence[str], option: str) -> list[Any]:
        """Parse the `cells` that `option` gives for column `name`, in that column's format."""
        dtype = self._scan.first_batch.cells[name].dtype
        column_format = replace(ColumnFormat.from_dtype(name, dtype), default_missing_tokens=())
        if dtype == pl.String:
            column_format = self.column_formats.get(name, column_format)
        try:
            return column_format.parse(pl.Series(cells), np.arange(len(cells))).to_list()
        except ValueError:
            raise ValueError(
                f"{option} gives {format_items(cells)}, which column {name!r} cannot hold."
            ) from None

    def find_levels_with_commas(self, name: str) -> set[str]:
        """Return the levels of column `name` that a comma-separated option would split."""
        levels: set[str] = set()
        for _, parsed in self.iter_batches("Reading"):
            cells = parsed[name].alias("")
            if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
                break
            levels.update(level for level in cells.drop_nulls().unique() if "," in level)
        return levels

    def format_option_value(self, name: str, value: Any) -> str:
        """Format `value` as an option requires it: a float uses the column's decimal mark."""
        if not isinstance(value, float):
            return str(value)
        mark = self.column_formats.get(name, ColumnFormat(name)).decimal
        return format_code(value).replace(".", mark)

    def get_storable_formats(self, columns: Sequence[Column]) -> dict[str, ColumnFormat]:
        """Return the formats to store in a model, without the levels of private columns."""
        formats = {}
        for column in columns:
            if column_format := self.column_formats.get(column.name):
                if column.column_type in PRIVATE_TYPES:
                    column_format = replace(column_format, canonical_levels={})
                formats[column.name] = column_format
        return formats

    def is_identifier(self, name: str) -> bool:
        """Check whether column `name`, which the model does not use, identifies the rows."""
        cells = open_frame(self._scan.first_batch.cells[name].to_frame()).read_cells(0)
        return ColumnName.from_name(name).is_key or (
            cells.storage == "text"
            and self.column_formats.get(name, ColumnFormat(name)).type == "text"
            and infer_column_type(name, cells) in ("identifier", "code")
        )

    def build_summary(self, private_columns: Collection[Any] = ()) -> list[str]:
        """Describe how the file was read: layout, then missing tokens and levels per column.

        No level of the `private_columns` is quoted.
        """
        formats = self.column_formats
        lines = [diagnostics.describe_layout(self.source, formats.values(), self.totals_rows)]
        for name in self.column_names:
            token_counts = self.missing_token_counts.get(name, Counter())
            code_counts = self.source.count_missing_codes(name)
            notes = diagnostics.describe_missing_tokens(code_counts or token_counts)
            counts = self._scan.counts_by_column.get(name)
            if counts and name not in private_columns:
                notes += diagnostics.describe_conventions(formats[name], counts)
                notes += diagnostics.describe_level_variants(formats[name], counts.words)
            if notes:
                lines.append(f"  {name}: {'; '.join(notes)}")
        return lines
