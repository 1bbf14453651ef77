"""Formatting of imputed values for columns that store numbers or dates as text."""

import numpy as np

from kernfill.tabular.cells import DATETIME_STORAGE_TYPES, Cells, ColumnUpdate, cells_from_array
from kernfill.tabular.columns import Column
from kernfill.tabular.frames import Frame
from kernfill.tabular.text_values import format_values, infer_template


def match_text_format(imputed: Cells, column: Column, frame: Frame, column_index: int) -> Cells:
    """Format `imputed` as text if the column in `frame` is text.

    A column with only missing values uses the fitted `column.template`.
    """
    if imputed.storage in ("text", "mixed") or not (column.template or frame.is_text(column_index)):
        return imputed
    original = frame.read_cells(column_index)
    if original.missing_mask.all():
        template = "" if original.storage in DATETIME_STORAGE_TYPES else column.template
        if not template:
            return imputed
    elif original.labels and all(isinstance(label, str) for label in original.labels):
        template = "" if column.levels else column.template or infer_template(original.labels)
    else:
        return imputed
    values = ColumnUpdate(np.arange(len(imputed.values)), imputed).to_objects()
    return cells_from_array(np.array(format_values(values, template), object))
