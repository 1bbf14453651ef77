"""The `kernfill train` command."""

from pathlib import Path
from typing import Annotated

from kernfill.cli import options
from kernfill.cli.options import make_option
from kernfill.cli.terminal import print_message, use_command_context


def train(
    *,
    source: options.InputArgument,
    target: Annotated[str, make_option("COLUMN", "The column to predict.")],
    output: Annotated[Path, make_option("MODEL", "The model file to write.", "--output", "-o")],
    task: options.TaskOption = None,
    scoring: options.ScoringOption = None,
    group: options.GroupOption = None,
    drop_unlabelled: options.DropUnlabelledOption = False,
    class_weight: Annotated[
        str | None, make_option("balanced", "Weight classes inversely to their frequencies.")
    ] = None,
    columns: options.ColumnOptions,
    reading: options.InputOptions,
    hardware: options.HardwareOptions,
    random_state: options.SeedOption = 0,
) -> None:
    """Train an SVM on a table with missing values, and score it on held-out rows."""
    with use_command_context(hardware.n_jobs):
        from kernfill.cli import summaries
        from kernfill.cli.inputs import check_outputs, open_table, read_labelled_rows
        from kernfill.cli.models import save_model
        from kernfill.cli.option_parsing import parse_column_name
        from kernfill.cli.parameters import build_estimator_parameters
        from kernfill.evaluation.class_weights import tune_class_weights
        from kernfill.evaluation.cross_validation import build_score_table
        from kernfill.evaluation.leakage import find_leaking_columns
        from kernfill.evaluation.targets import split_target
        from kernfill.svm.classifier import SVC
        from kernfill.svm.regressor import SVR

        check_outputs([source], [output])
        table = open_table(source, reading, columns)
        target = str(parse_column_name(target, table.column_names, "--target"))
        group = parse_column_name(group, table.column_names, "--group")
        parameters = build_estimator_parameters(table, columns, hardware, random_state)
        frame = read_labelled_rows(table, target, drop_unlabelled)
        X, y, groups, is_classification, parameters = split_target(
            frame, target, group, task, parameters
        )
        if class_weight and not is_classification:
            raise ValueError(
                "--class-weight requires classification. Remove it, or add --task classification."
            )
        svm = (
            SVC(class_weight=class_weight, **parameters) if is_classification else SVR(**parameters)
        )
        svm, held_out = tune_class_weights(scoring, svm, X, y, groups, random_state)
        schema = svm.fit(X, y, groups=groups).schema_
        scores = build_score_table(held_out, scoring)
        importances = svm.feature_importances_.round(3).tolist()
        leaking_names = find_leaking_columns(schema, X, y, is_classification)
    print_message(*table.build_summary([*schema.private_names, group]))
    summaries.report_training(svm, target, len(y), scoring)
    summaries.report_scores(scores, held_out)
    summaries.report_importances(schema, importances)
    summaries.report_leaking_columns(leaking_names, target)
    summaries.report_sentinels(schema, X, table)
    summaries.report_unused_columns(schema, excluded_names=[target, group])
    save_model(svm, table, output, len(svm.support_rows_), [group] if group else [])
