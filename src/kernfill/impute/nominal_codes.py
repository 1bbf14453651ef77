"""Convert sparse, unordered integer codes, such as occupation codes, to categories."""

from dataclasses import replace

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.cells import Cells
from kernfill.tabular.columns import Column
from kernfill.tabular.discrete import has_sparse_centre
from kernfill.tabular.measurements import MeasurementEvidence
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.schema import Schema

# More or larger values may be a cluster-level quantity, such as a province's population.
_MAX_UNNAMED_CODES, _MAX_CODE = 30, 10**6
_BINARY_FRACTION = 0.95
_MIN_CELLS_PER_CODE = 4
_MIN_DOSE_RATIO = 1.5  # between all adjacent values of a dilution series


def convert_nominal_codes(schema: Schema, values: Floats, time_index: int | None) -> Schema:
    """Return the schema with nominal codes as categories, and recode `values` in place.

    Only columns with missing values are converted, and never the time column.
    """
    columns = list(schema.columns)
    evidence = MeasurementEvidence(schema.columns, values)
    nominal = [
        j
        for j, column in enumerate(columns)
        if len(column.allowed_values) > 2
        and j != time_index
        and np.isnan(values[:, j]).any()
        and _is_nominal(column, j, evidence)
    ]
    for j in nominal:
        column, cells = columns[j], Cells(columns[j].storage, values[:, j].copy())
        columns[j] = replace(Column.fit(column.name, "category", cells), sentinels=column.sentinels)
        values[:, j] = columns[j].read_cells(cells)[0]
    return replace(schema, columns=tuple(columns)) if nominal else schema


def _is_nominal(column: Column, index: int, evidence: MeasurementEvidence) -> bool:
    name = ColumnName.from_name(column.name)
    if column.storage not in ("integer", "float") or name.is_measurement or name.has_time_word:
        return False
    if name.is_category:
        return True
    if len(column.allowed_values) > _MAX_UNNAMED_CODES or column.high >= _MAX_CODE:
        return False
    cells = evidence.values[:, index]
    distinct, counts = np.unique_counts(cells[~np.isnan(cells)])
    most_frequent = np.argsort(counts)[-2:]
    is_nearly_binary = counts[most_frequent].sum() >= _BINARY_FRACTION * counts.sum()
    if is_nearly_binary and np.ptp(distinct[most_frequent]) == 1:
        return True  # Two answers and a few refusal codes: any difference would test as a trend.
    is_geometric = (distinct[1:] >= _MIN_DOSE_RATIO * distinct[:-1]).all() and len(distinct) > 4
    has_few_cells = counts.mean() < _MIN_CELLS_PER_CODE
    if has_few_cells or is_geometric or not has_sparse_centre(distinct, counts):
        return False
    association = evidence.test_association(index, cells)
    if association.has_trend:
        return False
    # Without other evidence, round numbers are amounts such as doses or prices.
    is_round = np.mean(distinct % 5 == 0) > 0.5 or np.gcd.reduce(np.diff(distinct).astype(int)) > 1
    return association.has_effects or not is_round
