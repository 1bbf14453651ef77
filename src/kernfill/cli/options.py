"""The options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Value = str | None
RepeatedValues = list[str] | None


def make_option(metavar: str, help_text: str, *flags: str, **limits: Any) -> Any:
    """Create a Typer option that takes a value, and whose help omits the default."""
    return Option(*flags, metavar=metavar, help=help_text, show_default=False, **limits)


InputArgument = Annotated[
    Path,
    Argument(metavar="IN", help="The table to read, or - for standard input.", show_default=False),
]
OutputOption = Annotated[
    Path | None, make_option("OUT", "The output file. Default: standard output.", "--output", "-o")
]
HtmlOption = Annotated[
    Path | None, make_option("FILE", "Also write a self-contained HTML report with plots.")
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Allow the output to replace the input.")
]
SeedOption = Annotated[int, make_option("SEED", "The random seed. Default: 0.", min=0)]
TaskOption = Annotated[
    Value,
    make_option("TASK", "classification or regression. Default: inferred from the target."),
]
ScoringOption = Annotated[
    Value, make_option("NAME", "The name of a scikit-learn scorer, such as roc_auc.")
]
DropUnlabelledOption = Annotated[
    bool, Option("--drop-unlabelled", help="Drop the rows whose target is missing.")
]
GroupOption = Annotated[
    Value, make_option("COLUMN", "Rows that share this value stay in one fold.")
]


@dataclass
class ColumnOptions:
    """Options that declare column types. Each can be repeated."""

    categorical: Annotated[RepeatedValues, make_option("COLUMN", "Treat as categorical.")] = None
    ordinal: Annotated[
        RepeatedValues, make_option("COLUMN=LOW,...,HIGH", "Treat as ordered categories.")
    ] = None
    numeric: Annotated[RepeatedValues, make_option("COLUMN", "Treat as numeric.")] = None
    ignore: Annotated[RepeatedValues, make_option("COLUMN", "Do not use this column.")] = None


@dataclass
class KeyOptions:
    """Options that name the group and time columns."""

    group: Annotated[
        Value,
        make_option("COLUMN", "The subject, site or series; or none. Default: detected."),
    ] = None
    time: Annotated[
        Value, make_option("COLUMN", "The date or time step; or none. Default: detected.")
    ] = None


@dataclass
class ConstraintOptions:
    """Options that restrict which cells are imputed, and with which values."""

    leave: Annotated[
        RepeatedValues, make_option("COLUMN", "Use this column, but do not impute it.")
    ] = None
    bounds: Annotated[
        RepeatedValues,
        make_option(
            "COLUMN=LOW,HIGH", "Bounds on imputed values: values or columns. Empty is unbounded."
        ),
    ] = None
    only_if: Annotated[
        RepeatedValues,
        make_option("COLUMN:OTHER=VALUE", "Impute a column only where OTHER has this value."),
    ] = None
    rule: Annotated[
        RepeatedValues,
        make_option("RULE", "Enforce a constraint, such as 'total = a + b' or 'start <= end'."),
    ] = None
    find_rules: Annotated[
        bool,
        Option(
            "--find-rules/--no-find-rules",
            help="Detect and enforce the rules that the table satisfies.",
        ),
    ] = True
    cyclic: Annotated[
        RepeatedValues,
        make_option("COLUMN=PERIOD", "A periodic column, such as degrees with period 360."),
    ] = None


@dataclass
class InputOptions:
    """Options for parsing the input file."""

    missing: Annotated[
        RepeatedValues, make_option("[COLUMN=]TEXT", "Also read this as a missing value.")
    ] = None
    not_missing: Annotated[
        RepeatedValues, make_option("[COLUMN=]TEXT", "Do not read this as a missing value.")
    ] = None
    decimal: Annotated[Value, make_option("MARK", "The decimal mark: . or ,")] = None
    date_order: Annotated[Value, make_option("ORDER", "Day or month first: dmy or mdy.")] = None
    sheet: Annotated[Value, make_option("NAME", "A workbook's sheet, by name or number.")] = None
    skip_rows: Annotated[
        RepeatedValues, make_option("LINES", "Skip these lines: 2, or 1-3, or -1 for the last.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the file has a header row.")
    ] = None
    separator: Annotated[
        Value, make_option("CHARACTER", "The field separator; or tab, or space.")
    ] = None
    encoding: Annotated[Value, make_option("NAME", "Such as cp1252. Default: detected.")] = None


@dataclass
class HardwareOptions:
    """Options for the thread count and the device."""

    n_jobs: Annotated[int | None, make_option("N", "Threads. Default: all cores.")] = None
    device: Annotated[str, make_option("NAME", "cpu, or cuda for a GPU. Default: cpu.")] = "cpu"


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose each dataclass parameter to Typer as its fields, and rebuild it for the call."""
    parameters: list[inspect.Parameter] = []
    group_classes: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            group_classes[parameter.name] = parameter.annotation
            parameters += inspect.signature(group_classes[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, group_class in group_classes.items():
            fields = (arguments.pop(field.name) for field in dataclasses.fields(group_class))
            arguments[name] = group_class(*fields)
        command(**arguments)

    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    keyword_parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters
    ]
    run_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    return run_command
