"""The schema of a fitted table, and validation of later tables against it."""

import difflib
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.column_types import PRIVATE_TYPES, ColumnType, infer_column_type
from kernfill.tabular.columns import Column
from kernfill.tabular.cross_column_checks import revise_columns
from kernfill.tabular.data_warnings import DataWarning
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import Frame, open_frame
from kernfill.tabular.limit_columns import find_limit_columns

if TYPE_CHECKING:
    from kernfill.io.column_format import ColumnFormat

ColumnSelector = Hashable | Iterable[Hashable] | None
COLUMN_TYPE_OPTIONS = ("categorical", "ordinal", "numeric", "ignore")  # parameters of `Schema.fit`


@dataclass(frozen=True)
class Schema:
    """The columns of the table that an estimator was fitted on."""

    columns: tuple[Column, ...]
    has_names: bool

    @cached_property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def used_indices(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.is_used]

    @property
    def imputable_indices(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.is_imputable]

    @cached_property
    def numeric_indices(self) -> list[int]:
        """The indices of the used columns that have no levels."""
        return [j for j, column in enumerate(self.columns) if column.is_used and not column.levels]

    @cached_property
    def limit_names(self) -> frozenset[Hashable]:
        """The names of the columns that hold detection limits."""
        return frozenset(find_limit_columns(self.names))

    @cached_property
    def ranges(self) -> Floats:
        """Each column's fitted minimum and maximum, of shape (2, columns); ±inf if none applies."""
        ranges = np.tile([[-np.inf], [np.inf]], len(self.columns))
        for j in self.numeric_indices:
            column = self.columns[j]
            if column.low < column.high and not column.period:
                ranges[:, j] = column.low, column.high
        return ranges

    def drop_allowed_values(self, indices: Iterable[int]) -> "Schema":
        """Return a copy in which the columns at `indices` have no `allowed_values`."""
        columns = list(self.columns)
        for j in indices:
            columns[j] = replace(columns[j], allowed_values=())
        return replace(self, columns=tuple(columns))

    def find_missing(self, values: Floats) -> Mask:
        """Return a mask of the `values` that were missing in the table, including blank flags."""
        missing = np.empty_like(values, bool)
        for j, column in enumerate(self.columns):
            missing[:, j] = column.find_missing(values[:, j])
        return missing

    @property
    def private_names(self) -> list[Hashable]:
        """The names of the columns whose values must not be stored or shown."""
        return [column.name for column in self.columns if column.column_type in PRIVATE_TYPES]

    @classmethod
    def fit(
        cls,
        frame: Frame,
        categorical: ColumnSelector = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        numeric: ColumnSelector = None,
        ignore: ColumnSelector = None,
        detect_sentinels: bool = False,
        flags: ColumnSelector = None,
    ) -> tuple["Schema", Floats]:
        """Infer the undeclared column types. Return the schema and the table's value matrix.

        With `detect_sentinels`, unambiguous sentinels are read as missing in the columns whose type
        is inferred. The columns in `flags` have the type "flag" unless another is declared.
        """
        if not isinstance(ordinal, Mapping | None):
            raise ValueError("ordinal must map each column to its levels, from lowest to highest.")
        options: dict[ColumnType, tuple[str, ColumnSelector]] = {
            "category": ("categorical", categorical),
            "ordered": ("ordinal", ordinal),
            "number": ("numeric", numeric),
            "ignored": ("ignore", ignore),
        }
        declared_types: dict[int, ColumnType] = {}
        for column_type, (option, names) in options.items():
            for index in resolve_column_indices(names, frame.names, option):
                if declared_types.setdefault(index, column_type) != column_type:
                    raise ValueError(
                        f"Column {frame.names[index]!r} is in both {option} and "
                        f"{options[declared_types[index]][0]}. List it in only one."
                    )
        for index in resolve_column_indices(flags, frame.names, "flags"):
            declared_types.setdefault(index, "flag")
        ordinal_indices = resolve_column_indices(ordinal, frame.names, "ordinal")
        level_orders = dict(zip(ordinal_indices, (ordinal or {}).values(), strict=True))
        columns = []
        values = _allocate_matrix(frame.row_count, len(frame.names))
        sentinels = None if detect_sentinels else ()
        for index, name in enumerate(frame.names):
            cells = frame.read_cells(index)
            column_type = declared_types.get(index) or infer_column_type(name, cells)
            if column_type != "ignored" and cells.missing_mask.all():
                column_type = "empty"
            level_order = level_orders.get(index)
            is_inferred = index not in declared_types
            column = Column.fit(name, column_type, cells, level_order, is_inferred, sentinels)
            columns.append(column)
            values[:, index] = column.read_cells(cells)[0]
        inferred_indices = [j for j in range(len(columns)) if j not in declared_types]
        revise_columns(frame, columns, values, inferred_indices, sentinels)
        return cls(tuple(columns), frame.has_names), values

    def match_columns(
        self, frame: Frame, estimator_name: str, exact: bool = True
    ) -> list[int | None]:
        """Return each fitted column's index in `frame`, matched by name, or else by position.

        Unless `exact`, `frame` may have extra columns, and may lack unused columns and detection
        limit columns, whose index is then None.
        """
        if not (self.has_names and frame.has_names):
            if len(frame.names) != len(self.columns):
                raise ValueError(
                    f"X has {len(frame.names)} features, but {estimator_name} is expecting "
                    f"{len(self.columns)} features as input."
                )
            return list(range(len(self.columns)))
        indices_by_name = {name: index for index, name in enumerate(frame.names)}
        missing_names = [
            c.name for c in self.columns if c.name not in indices_by_name and (exact or c.is_used)
        ]
        if missing_names and not exact:
            missing_names = [name for name in missing_names if name not in self.limit_names]
        if missing_names:
            raise ValueError(
                f"The table lacks the columns {format_items(missing_names)}, which "
                f"{estimator_name} was fitted with. Add them; a column of only missing values is "
                "accepted."
            )
        if exact and len(indices_by_name) > len(self.columns):
            fitted_names = set(self.names)
            extra_names = [name for name in frame.names if name not in fitted_names]
            raise ValueError(
                f"The table has the columns {format_items(extra_names)}, which {estimator_name} "
                "was not fitted with. Drop them, or fit again."
            )
        return [indices_by_name.get(name) for name in self.names]

    def match_and_read(self, frame: Frame, estimator_name: str) -> Floats:
        """Return the value matrix of a `frame` that may have extra columns or lack unused ones."""
        return self.read_values(frame, self.match_columns(frame, estimator_name, exact=False))

    def read_values(
        self,
        frame: Frame,
        source_indices: Sequence[int | None],
        formats: Mapping[Any, "ColumnFormat"] | None = None,
    ) -> Floats:
        """Return `frame` as a value matrix, with the fitted columns in their fitted order.

        `source_indices` is the result of `match_columns`. `formats` maps column names to their
        formats in the file that the model was fitted from, if any.
        """
        values = _allocate_matrix(frame.row_count, len(self.columns))
        for j, (column, source_index) in enumerate(zip(self.columns, source_indices, strict=True)):
            if source_index is None:
                values[:, j] = column.high if column.column_type == "flag" else np.nan
                continue
            cells = frame.read_cells(source_index)
            if formats and column.name in formats:
                cells = formats[column.name].parse_cells(cells)
            values[:, j], unseen = column.read_cells(cells)
            if unseen:
                warnings.warn(
                    f"Column {column.name!r} has levels unseen at fit: {format_items(unseen)}. "
                    "They are left unchanged, and treated as unknown.",
                    DataWarning,
                    stacklevel=4,
                )
        return values

    def read_mask(self, where: Any, row_count: int) -> Mask:
        """Convert the boolean table `where` to a mask with its columns in fitted order."""
        frame = open_frame(where)
        shape, expected_shape = (frame.row_count, len(frame.names)), (row_count, len(self.columns))
        if shape != expected_shape:
            raise ValueError(
                f"where has shape {shape}, but the table has {expected_shape}. Give one boolean "
                "for each cell."
            )
        source_indices = self.match_columns(frame, "the imputer")
        columns = [frame.read_cells(index or 0) for index in source_indices]
        if any(cells.storage != "boolean" for cells in columns):
            raise ValueError("where must contain booleans: True for each cell to impute.")
        return np.column_stack([cells.map_labels(cells.labels) == 1 for cells in columns])


def _allocate_matrix(row_count: int, column_count: int) -> Floats:
    return np.empty((row_count, column_count), order="F")


def resolve_column_indices(
    selector: ColumnSelector, names: Sequence[Hashable], option: str
) -> list[int]:
    """Return the indices in `names` of the columns in `selector`, by name or else by position.

    `option` is the parameter name to report in an error.
    """
    if selector is None:
        return []
    indices_by_name = {name: index for index, name in enumerate(names)}
    is_scalar = isinstance(selector, str) or not isinstance(selector, Iterable)
    indices = []
    for name in [selector] if is_scalar else selector:  # type: ignore[union-attr]
        if name in indices_by_name:
            indices.append(indices_by_name[name])
        elif (
            isinstance(name, int | np.integer)
            and not isinstance(name, bool)
            and 0 <= name < len(names)
        ):
            indices.append(int(name))
        else:
            hint = _format_name_hint(name, names)
            raise ValueError(f"{option} names {name!r}, but the table has no such column. {hint}")
    return indices


def _format_name_hint(name: object, names: Sequence[Hashable]) -> str:
    """Suggest the closest of `names` to the unknown `name`, or list them if none is close."""
    names_by_casefold = {str(candidate).casefold(): candidate for candidate in names}
    close_matches = difflib.get_close_matches(str(name).casefold(), names_by_casefold, n=1)
    if close_matches:
        return f"Did you mean {names_by_casefold[close_matches[0]]!r}?"
    return f"It has {format_items(names)}."
