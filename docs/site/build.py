"""Build the documentation site: `python docs/site/build.py [DIRECTORY]` (default: build/site).

The Markdown files keep their repository paths, so relative links work both on a git host and on the
site. The API and command reference pages are generated from the installed package. Any warning
fails the build.
"""

import inspect
import shutil
import sys
import tempfile
from pathlib import Path

import typer
from sphinx.cmd.build import build_main

import kernfill
from kernfill.cli.app import app
from kernfill.diagnostics.profile import Profile
from kernfill.evaluation.comparison import Comparison
from kernfill.pooling.result import Pooled
from kernfill.tabular.results import ResultTable

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SOURCES = ["*.md", "LICENSE", "CITATION.cff", "docs/*.md", "docs/figures/*", "benchmarks/**/*.md"]
RESULTS = [Profile, Comparison, Pooled, ResultTable]
NAVIGATION = {
    "Getting started": ["docs/tutorial", "docs/coming-from"],
    "User guide": [
        *("docs/imputing", "docs/uncertainty", "docs/sensitivity", "docs/rules", "docs/series"),
        *("docs/training", "docs/studying", "docs/files", "docs/scaling"),
    ],
    "Reference": ["docs/reference", "api/index", "commands", "docs/model-files", "CHANGELOG"],
    "Background": ["docs/methods", "docs/benchmarks", "docs/papers", "docs/bibliography"],
    "Development": ["CONTRIBUTING", "docs/architecture"],
}


def format_toctree(pages: list[str], caption: str = "") -> str:
    options = ":hidden:\n" + (f":caption: {caption}\n" if caption else "")
    return "\n```{toctree}\n" + options + "\n" + "\n".join(pages) + "\n```\n"


def get_summary(item: object) -> str:
    return (inspect.getdoc(item) or "").split("\n\n")[0].replace("\n", " ")


def format_api_page(module: str, name: str, item: object) -> str:
    page = f"{name}\n{'=' * len(name)}\n\n.. currentmodule:: {module}\n\n"
    if not inspect.isclass(item):
        return f"{page}.. autofunction:: {name}\n"
    # Result objects are returned by functions, so their constructors are not shown.
    page += f".. autoclass:: {name}{'()' if item in RESULTS else ''}\n"
    return page + "   :members:\n   :inherited-members:\n   :special-members: __call__\n"


def write_python_pages(directory: Path) -> None:
    sections = {
        f"`{package.__name__}`": [
            (package.__name__, name, item)
            for name in package.__all__
            if callable(item := getattr(package, name))
        ]
        for package in (kernfill, kernfill.kernels, kernfill.datasets)
    }
    sections["Results"] = [(item.__module__, item.__name__, item) for item in RESULTS]
    directory.mkdir()
    index = (
        "# Python API\n\nEstimators also have scikit-learn's usual methods, such as `get_params`. "
        "The [bibliography](../docs/bibliography.md) lists the works that these pages cite.\n"
    )
    for title, entries in sections.items():
        index += f"\n## {title}\n\n| name | description |\n|---|---|\n"
        pages = []
        for module, name, item in entries:
            # `Profile` and `profile` would be one file on a case-insensitive file system.
            pages.append(f"{name}-result.rst" if item in RESULTS else f"{name}.rst")
            (directory / pages[-1]).write_text(
                format_api_page(module, name, item), encoding="utf-8"
            )
            index += f"| [`{name}`]({pages[-1]}) | {get_summary(item)} |\n"
        index += format_toctree(pages)
    (directory / "index.md").write_text(index, encoding="utf-8")


def escape_markdown(help_text: str) -> str:
    """Escape the Markdown special characters in plain `help_text`."""
    return "".join(f"\\{c}" if c in "\\*_<>[]|" else c for c in " ".join(help_text.split()))


def format_commands_page() -> str:
    page = "# Commands\n\n`kernfill COMMAND --help` prints the same text.\n"
    for name, command in typer.main.get_command(app).commands.items():
        context = command.make_context(f"kernfill {name}", [], resilient_parsing=True)
        usage = " ".join(["kernfill", name, *command.collect_usage_pieces(context)])
        page += f"\n## {name}\n\n```text\n{usage}\n```\n\n"
        page += "".join(
            f"{escape_markdown(paragraph)}\n\n" for paragraph in command.help.split("\n\n")
        )
        page += "| option | description |\n|---|---|\n"
        for option, description in filter(
            None, (p.get_help_record(context) for p in command.params)
        ):
            option = option.replace("|", "\\|")
            page += f"| `{option}` | {escape_markdown(description)} |\n"
    return page


def copy_sources(source: Path) -> None:
    for path in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        destination = source / path.relative_to(ROOT)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)
    credits = [p.relative_to(source).as_posix() for p in sorted(source.glob("benchmarks/**/*.md"))]
    navigation = NAVIGATION | {"Data": credits}
    with (
        (source / "README.md").rename(source / "index.md").open("a", encoding="utf-8") as index_file
    ):
        index_file.writelines(
            format_toctree(pages, caption) for caption, pages in navigation.items()
        )
    write_python_pages(source / "api")
    (source / "commands.md").write_text(format_commands_page(), encoding="utf-8")


if __name__ == "__main__":
    output_directory = sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "build" / "site")
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = Path(temporary_directory, "source")
        copy_sources(source)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", str(HERE)]
        sys.exit(
            build_main(
                [
                    *options,
                    "--doctree-dir",
                    f"{temporary_directory}/trees",
                    str(source),
                    output_directory,
                ]
            )
        )
