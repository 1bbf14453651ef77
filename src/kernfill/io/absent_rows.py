"""Copy a delimited file, inserting a row for each time step that its series lack."""

import tempfile
from typing import IO, Any

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices
from kernfill.diagnostics.absent_rows import find_absent_rows
from kernfill.diagnostics.panel_index import PanelIndex, build_panel_index
from kernfill.io.reading.delimited import DelimitedSource
from kernfill.io.reading.table_file import TableFile
from kernfill.io.writing.delimited import DelimitedSplicingWriter
from kernfill.io.writing.lossless_conversion import get_unnamed_column
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import Schema

_MIN_OBSERVED_FRACTION = 0.9


def can_add_rows(table: TableFile) -> bool:
    source = table.source
    is_delimited = isinstance(source, DelimitedSource) and not source.whitespace_parser
    return is_delimited and not table.is_streamed


def read_panel_index(
    table: TableFile, column_options: dict[str, Any], group: Any, time: Any
) -> PanelIndex:
    frame = open_frame(table.read_frame())
    schema, values = Schema.fit(frame, **column_options, detect_sentinels=True)
    return build_panel_index(frame, schema, values, group, time, column_options.get("numeric"))


def _find_group_constants(values: pl.Series, text: pl.Series, groups: Indices) -> dict[int, str]:
    """Map each group to its cell text if the column is constant within groups, such as a unit.

    Groups with an observed fraction below `_MIN_OBSERVED_FRACTION` are omitted, because a blank
    cell may be the "no" of a flag column.
    """
    observed_mask = pl.col("value").is_not_null()
    summary = (
        pl.DataFrame({"group": groups, "value": values, "text": text})
        .filter(pl.col("group") >= 0)
        .group_by("group")
        .agg(
            distinct_count=pl.col("value").drop_nulls().n_unique(),
            observed_fraction=observed_mask.mean(),
            text=pl.col("text").filter(observed_mask).first(),
        )
    )
    if (summary["distinct_count"] > 1).any():
        return {}
    mostly_observed = summary.filter(pl.col("observed_fraction") >= _MIN_OBSERVED_FRACTION)
    return dict(mostly_observed.select("group", "text").rows())


def insert_absent_rows(table: TableFile, panel_index: PanelIndex) -> tuple[IO[bytes], int]:
    """Return a temporary copy of the file with the absent rows inserted, and their count.

    A new row holds its time, its group, and each column that is constant within the series.
    """
    previous_rows, times = find_absent_rows(panel_index)
    batches = [batch for batch, _ in table.iter_batches("Adding rows")]
    frame = table.read_frame()
    time_name = panel_index.time_name
    time_column = get_unnamed_column(frame, time_name)
    new_times = pl.Series(times)
    if panel_index.is_datetime:
        new_times = (new_times * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    new_times = table.round_values(time_name, new_times.cast(time_column.dtype))
    new_cells = {time_name: table.column_formats[time_name].format_values(new_times)}
    group_ids = panel_index.group_ids
    for name in table.column_names:
        if name == time_name:
            continue
        text = pl.concat([get_unnamed_column(batch.cells, name) for batch in batches])
        if name == panel_index.group_name:
            new_cells[name] = text.gather(previous_rows)
        elif constants := _find_group_constants(get_unnamed_column(frame, name), text, group_ids):
            new_cells[name] = pl.Series([constants.get(g, "") for g in group_ids[previous_rows]])

    # Preserve the file's sort order: insert by time across the file, or else within the group.
    time_steps = np.diff(panel_index.times)
    insert_after = previous_rows
    is_descending = np.sum(time_steps < 0) > np.sum(time_steps > 0)
    sign = -1 if is_descending else 1
    if (sign * time_steps >= 0).all():
        insert_after = np.searchsorted(sign * panel_index.times, sign * times, "right") - 1
    elif is_descending:
        insert_after = np.maximum(previous_rows - 1, 0)
    order = np.lexsort([sign * times, insert_after])
    row_indices = np.concatenate([batch.row_indices for batch in batches])[insert_after[order]]

    output_file = tempfile.TemporaryFile()  # noqa: SIM115
    writer = DelimitedSplicingWriter(output_file, table)
    writer.insert_rows(
        row_indices, {name: cells.gather(order) for name, cells in new_cells.items()}
    )
    writer.finish_output(None)
    output_file.seek(0)
    return output_file, len(times)
