"""Invariants of the support vector machines."""

import math

from kernfill.backend.arrays import IndexVector
from kernfill.kernels.learned_rbf import LearnedRBFFunction
from kernfill.persistence.serialisation import register_check, require_fields
from kernfill.persistence.validators import has_type
from kernfill.svm.base import SupportVectorMachine
from kernfill.svm.classifier import SVC
from kernfill.svm.training import DualSolution


@register_check(DualSolution)
def _check_dual_solution(solution: DualSolution) -> None:
    require_fields(vectors=solution.vector_indices < len(solution.support))
    require_fields(pairs=solution.pair_indices < len(solution.intercepts))


@register_check(SupportVectorMachine)
def _check_svm(svm: SupportVectorMachine) -> None:
    rows, solution = svm.support_rows_, svm.solution_
    pair_count = math.comb(len(svm.classes_), 2) if isinstance(svm, SVC) else 1
    require_fields(solution_=len(solution.intercepts) == pair_count)
    require_fields(support_rows_=len(rows) == len(solution.support))
    if solution.tree_weights is not None:
        function = None if svm._is_precomputed else svm.kernel_.function_
        is_learned = isinstance(function, LearnedRBFFunction)
        require_fields(solution_=is_learned and len(solution.tree_weights) == pair_count)
    if svm._is_precomputed:
        require_fields(support_rows_=has_type(rows, IndexVector) and rows < svm.n_features_in_)
        return
    require_fields(schema_=svm.schema_ == svm.kernel_.schema_)
    require_fields(support_rows_=rows is svm.kernel_.rows_)
    if hasattr(svm, "support_sample_"):
        for column, cells in zip(svm.schema_.columns, svm.support_sample_.T, strict=True):
            is_unknown = (cells < -1) | (cells >= len(column.levels))
            require_fields(support_sample_=not column.levels or ~is_unknown)


@register_check(SVC)
def _check_classifier(svm: SVC) -> None:
    classes = svm.classes_.tolist()
    require_fields(classes_=len(classes) == len(set(classes)) == svm.calibration_.class_count)
    if hasattr(svm, "spellings_"):  # A file's target column has one type.
        require_fields(classes_=len(set(map(type, classes))) == 1)
    if calibrator := svm.tempering_:
        require_fields(tempering_=not svm._is_precomputed)
        require_fields(tempering_=len(calibrator.log_prior) == len(classes))
        require_fields(knots=len(calibrator.knots) > 1)
        require_fields(worth=len(calibrator.feature_weights) == len(svm.schema_.used_indices))
