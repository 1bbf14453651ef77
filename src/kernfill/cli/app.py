"""The entry point. Each command imports the library when it runs, so `--help` does not."""

import contextlib
import gc
import os
import signal
import sys
import warnings

import typer

import kernfill
from kernfill.cli.impute import impute
from kernfill.cli.options import expand_option_groups
from kernfill.cli.predict import predict
from kernfill.cli.reports import compare, profile
from kernfill.cli.terminal import print_message
from kernfill.cli.train import train

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (impute, profile, compare, train, predict):
    app.command()(expand_option_groups(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"kernfill {kernfill.__version__}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Kernel methods for tables with missing values."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command.

    A user error prints one message and exits with status 1, unless KERNFILL_TRACEBACK=1.
    """
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        try:
            try:
                app(arguments, prog_name="kernfill")
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except (OSError, ValueError) as error:
            if os.environ.get("KERNFILL_TRACEBACK", "0") not in ("", "0"):
                raise
            print_message(f"Error: {_describe_error(error)}")
            sys.exit(1)


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning's command-line text, which names options, if it has one."""
    print_message(f"Warning: {getattr(message, 'command', message)}")


def _describe_error(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."


def run_console_script() -> None:
    """Set up garbage collection, signals and standard output for the process, and run `main`."""
    gc.set_threshold(100_000)  # Importing makes many objects, and none of them is garbage.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwind, to delete temporary files.
    # Always buffered: an unbuffered stream ignores a short write.
    sys.stdout = open(  # noqa: SIM115
        sys.stdout.fileno(), "w", -1, sys.stdout.encoding, "backslashreplace", closefd=False
    )
    try:
        main()
    finally:
        with contextlib.suppress(OSError):  # `main` has reported it.
            sys.stdout.close()
        gc.freeze()
