"""Messages and progress on standard error."""

import contextlib
import math
import sys
import time
import unicodedata
import warnings
from collections.abc import Callable, Iterator


def print_message(*lines: str) -> None:
    """Print `lines` to standard error, with control characters escaped."""
    print("".join(map(_escape_character, "\n".join(lines))), file=sys.stderr)


def _escape_character(character: str) -> str:
    """Escape a control character. Unicode spaces stay, so that a pasted option finds its column."""
    is_safe = (
        character.isprintable() or character == "\n" or unicodedata.category(character) == "Zs"
    )
    return character if is_safe else repr(character)[1:-1]


def format_count(number: int, noun: str) -> str:
    """Format a number with its noun, such as '1 row' or '2,000 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextlib.contextmanager
def use_command_context(n_jobs: int | None) -> Iterator[None]:
    """Run a command's work on `n_jobs` threads, with progress."""
    with _show_progress():
        from kernfill.backend.threads import use_threads
        from kernfill.tabular.data_warnings import AdviceWarning, ColumnTypeWarning, NewRowsWarning

        with use_threads(n_jobs), warnings.catch_warnings():
            # Each command reports the unused columns in its summary.
            warnings.simplefilter("ignore", ColumnTypeWarning)
            for category in (AdviceWarning, NewRowsWarning):  # Print each once for all batches.
                warnings.simplefilter("default", category)
            yield


def _make_compilation_logger() -> Callable[[str, int, int], None]:
    """Make a progress callback that prints one line once compilation has taken 1.5 seconds."""
    start_times: list[float] = []

    def log_compilation(stage: str, completed: int, total: int) -> None:
        if stage.startswith("Compiling"):
            start_times.append(time.monotonic())
            if start_times[-1] > start_times[0] + 1.5:
                start_times[0] = math.inf
                print_message(f"{stage}...")

    return log_compilation


@contextlib.contextmanager
def _show_progress() -> Iterator[None]:
    """Show a progress bar on a terminal, and otherwise log only a long compilation."""
    if not sys.stderr.isatty():
        from kernfill.backend.progress import report_progress

        with report_progress(_make_compilation_logger()):
            yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting", total=None)
        from kernfill.backend.progress import report_progress

        def update_bar(stage: str, completed: int, total: int) -> None:
            bar.update(task, description=stage, completed=completed, total=total + 1e-9)

        with report_progress(update_bar):
            yield
