"""`python -m kernfill`."""

from kernfill.cli.app import run_console_script

run_console_script()
