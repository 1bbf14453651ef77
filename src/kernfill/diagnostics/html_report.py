"""The base class of reports, which render as text, in a notebook and as an HTML page."""

import base64
import html
import io
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kernfill.tabular.atomic_files import open_atomic
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.formatting import format_value
from kernfill.tabular.parameter_checks import check_choice
from kernfill.tabular.results import ResultTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PLOTTED_PATTERNS = 20
# Row limits per table. In text, the main table gets about one screen and the others less.
_MAX_PAGE_ROWS = 1000
_MAX_MAIN_TABLE_ROWS = 60
_MAX_OTHER_TABLE_ROWS = 15


class ReportSection(NamedTuple):
    title: str
    table: ResultTable
    note: str = ""
    max_rows: int | None = None  # overrides the default row limit in text output


class HtmlReport(ABC):
    title: str
    plots: tuple[str, ...]

    @abstractmethod
    def _build_summary_sentences(self) -> list[str]:
        """Return the sentences that precede the tables."""

    @abstractmethod
    def _build_sections(self) -> list[ReportSection]:
        """Return the sections, the main table first."""

    @abstractmethod
    def _draw_plot(self, kind: str, figure: "Figure") -> None: ...

    def _build_paragraphs(self) -> list[tuple[str, str]]:
        """Return (heading, text) pairs that only the HTML page shows."""
        return []

    def _get_main_table(self) -> ResultTable:
        return self._build_sections()[0].table

    @expand_docstring()
    def to_frame(self, library: str | None = None) -> Any:
        """Convert the main table: a profile's `columns`, or a comparison's `summary`.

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
        >>> table = kf.datasets.penguins()
        >>> result = kf.profile(table)
        >>> result.to_frame("polars").columns
        ['column', 'kind', 'gaps', 'share']
        """
        return self._get_main_table().to_frame(library)

    def plot(self, kind: str | None = None) -> Any:
        """Draw one of the report's plots.

        Parameters
        ----------
        kind : str, optional
            One of `plots`, by default the first. A profile has "matrix" and "patterns". A
            comparison has "boxes" and, where they apply, "rates" and "fills".

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> result = kf.profile(table)
        >>> figure = result.plot("patterns")
        """
        from kernfill.diagnostics.plots import create_figure

        if not self.plots:
            raise ValueError("There are no results to plot. For a comparison, see failures.")
        kind = kind or self.plots[0]
        check_choice("kind", kind, self.plots)
        with create_figure(use_pyplot=True) as figure:
            self._draw_plot(kind, figure)
        return figure

    def _iter_nonempty_sections(self) -> Iterator[ReportSection]:
        for index, section in enumerate(self._build_sections()):
            if len(section.table):
                default_max_rows = _MAX_OTHER_TABLE_ROWS if index else _MAX_MAIN_TABLE_ROWS
                yield section._replace(max_rows=section.max_rows or default_max_rows)

    def __repr__(self) -> str:
        tables = (
            f"{section.title}\n{section.table.to_text(section.max_rows)}"
            for section in self._iter_nonempty_sections()
        )
        return "\n\n".join(["\n".join(map(format_value, self._build_summary_sentences())), *tables])

    def _repr_html_(self) -> str:
        paragraphs = "".join(
            f"<p>{html.escape(format_value(text))}</p>" for text in self._build_summary_sentences()
        )
        tables = "".join(
            f"<h4>{section.title}</h4>{section.table.to_html(section.max_rows)}"
            for section in self._iter_nonempty_sections()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs}{tables}</div>'

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Render a self-contained HTML page, which contains no rows of the table.

        Parameters
        ----------
        path : str or path, optional
            Also write the page to this file, atomically.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> result = kf.profile(table)
        >>> page = result.to_html("profile.html")
        """
        import jinja2

        template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
        paragraphs = [(heading, format_value(text)) for heading, text in self._build_paragraphs()]
        page = jinja2.Template(template, autoescape=True).render(
            title=self.title,
            sentences=map(format_value, self._build_summary_sentences()),
            paragraphs=paragraphs,
            images={kind: self._render_base64_svg(kind) for kind in self.plots},
            sections=[
                (section.title, section.note, section.table.to_html(_MAX_PAGE_ROWS))
                for section in self._iter_nonempty_sections()
            ],
        )
        if path is not None:
            with open_atomic(Path(path)) as stream:
                stream.write(page.encode())
        return page

    def _render_base64_svg(self, kind: str) -> str:
        from kernfill.diagnostics.plots import create_figure

        stream = io.BytesIO()
        with create_figure(use_pyplot=False) as figure, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
            self._draw_plot(kind, figure)
            figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
        return base64.b64encode(stream.getvalue()).decode()
