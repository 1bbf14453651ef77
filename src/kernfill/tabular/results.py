"""A table of results, with text and HTML representations and conversion to a data frame."""

import html
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.formatting import format_value

_MAX_CELL_LENGTH = 200  # characters
_MAX_DISPLAYED_ROWS = 60  # rows in a repr: about a screen


@dataclass(frozen=True, repr=False)
class ResultTable:
    """Named columns of equal length.

    `table["gaps"]` is a column as a list, `table.row("age")` is the row whose first cell is
    "age", and iterating gives every row as a dictionary.

    Attributes
    ----------
    columns : list of str
        The columns' names.

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.profile(kf.datasets.penguins()).rows
    >>> table["rows"]
    [333, 9, 2]
    """

    data: Mapping[str, Sequence[Any]]
    right_aligned: tuple[str, ...] = ()  # columns of numbers that are already formatted

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "ResultTable":
        """Build a table from its rows.

        Parameters
        ----------
        names : list of str
            The columns' names.
        rows : list of tuples
            Each has a cell for each name.

        Returns
        -------
        ResultTable

        Examples
        --------
        >>> from kernfill.tabular.results import ResultTable
        >>> ResultTable.from_rows(["column", "gaps"], [("age", 3)])["gaps"]
        [3]
        """
        return cls({name: [row[k] for row in rows] for k, name in enumerate(names)})

    @property
    def columns(self) -> list[str]:
        return list(self.data)

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    def __getitem__(self, name: str) -> list[Any]:
        return list(self.data[name])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = zip(*self.data.values(), strict=True)
        return (dict(zip(self.data, row, strict=True)) for row in rows)

    def row(self, key: Any) -> dict[str, Any]:
        """Find the first row that starts with `key`.

        Parameters
        ----------
        key : object
            A cell of the first column.

        Returns
        -------
        dict
            The row's cells by column name.

        Raises
        ------
        KeyError
            If there is no such row.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.profile(kf.datasets.penguins()).rows
        >>> table.row(1)
        {'gaps': 1, 'rows': 9}
        """
        for row in self:
            if row[self.columns[0]] == key:
                return row
        raise KeyError(key)

    @expand_docstring()
    def to_frame(self, library: str | None = None) -> Any:
        """Convert to a data frame.

        Parameters
        ----------
        {library}

        Returns
        -------
        table
            A frame of that library.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.profile(kf.datasets.penguins()).rows
        >>> table.to_frame("polars").shape
        (3, 2)
        """
        library = library or ("pandas" if importlib.util.find_spec("pandas") else "polars")
        return nw.from_dict(dict(self.data), backend=library).to_native()  # type: ignore[arg-type]

    def _format_rows(self, max_rows: int | None = None) -> list[list[str]]:
        """Format the header and the first `max_rows` rows."""
        rows = zip(*(cells[:max_rows] for cells in self.data.values()), strict=True)
        return [[_format_cell(cell) for cell in row] for row in (self.columns, *rows)]

    def _find_right_aligned(self) -> list[bool]:
        """Return, for each column, whether it holds numbers and is therefore right-aligned."""
        return [
            name in self.right_aligned
            or not any(isinstance(cell, str | tuple) for cell in cells[:100])
            for name, cells in self.data.items()
        ]

    def _describe_omitted_rows(self, max_rows: int | None) -> str:
        if not max_rows or len(self) <= max_rows:
            return ""
        return f"and {len(self) - max_rows:,} more rows"

    def to_text(self, most: int | None = None) -> str:
        """Format as aligned columns of plain text.

        Parameters
        ----------
        most : int, optional
            Show at most this many rows. By default, all.

        Returns
        -------
        str

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.profile(kf.datasets.penguins()).rows
        >>> print(table.to_text(1))
        gaps  rows
           0   333
        and 2 more rows
        """
        header, *rows = ([Text(cell) for cell in row] for row in self._format_rows(most))
        table = Table(box=None, pad_edge=False)
        for name, is_right_aligned in zip(header, self._find_right_aligned(), strict=True):
            table.add_column(name, justify="right" if is_right_aligned else "left")
        for row in rows:
            table.add_row(*row)
        console = Console(width=sys.maxsize, height=1)  # Never wrap or truncate a cell.
        text = "".join(segment.text for segment in console.render(table))
        lines = [line.rstrip() for line in text.splitlines()]
        return "\n".join([*lines, self._describe_omitted_rows(most)]).rstrip()

    def __repr__(self) -> str:
        return self.to_text(_MAX_DISPLAYED_ROWS)

    def to_html(self, most: int | None = None) -> str:
        """Format as an HTML table in which all text is escaped.

        Parameters
        ----------
        most : int, optional
            Show at most this many rows. By default, all.

        Returns
        -------
        str

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.profile(kf.datasets.penguins()).rows
        >>> table.to_html().count("<tr>")
        4
        """
        alignments = ["right" if is_right else "left" for is_right in self._find_right_aligned()]
        html_rows = []
        for index, row in enumerate(self._format_rows(most)):
            tag = "td" if index else "th"
            cells = (
                f'<{tag} style="text-align:{alignment}">{html.escape(cell)}</{tag}>'
                for cell, alignment in zip(row, alignments, strict=True)
            )
            html_rows.append(f"<tr>{''.join(cells)}</tr>")
        # The classes stop notebooks from reading $x$ as a formula.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{"".join(html_rows)}</table>'
        return table + self._describe_omitted_rows(most)

    def _repr_html_(self) -> str:
        return self.to_html(_MAX_DISPLAYED_ROWS)


def _format_cell(cell: Any) -> str:
    text = format_value(cell)
    return text if len(text) <= _MAX_CELL_LENGTH else text[: _MAX_CELL_LENGTH - 1] + "…"
