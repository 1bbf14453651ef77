"""Detection of flag (checkbox) columns, in which blank means "unchecked" and not missing."""

import re
from collections import Counter
from typing import Any

import numpy as np

from kernfill.tabular.cells import LABEL_STORAGE_TYPES, Cells
from kernfill.tabular.sentinels import MISSING_WORDS, is_common_sentinel

_CHECKED_PATTERN = re.compile(r"y(es)?|t(rue)?|1(\.0*)?|[x×✓✔☑☒√+*]|on|checked|ja?|oui|s[ií]m?")
_MAX_DISTINCT_LABELS = 8
_MIN_MODE_FRACTION = 0.8  # of the most frequent label, so that "x" and "y" remain two levels
_MAX_ANNOTATED_FRACTION = 0.04  # the fraction of rows below which labels annotate exceptions


def is_checked_label(label: Any) -> bool:
    """Test whether `label` means "checked" or "yes", ignoring case."""
    return bool(_CHECKED_PATTERN.fullmatch(_casefold_label(label)))


def is_flag(cells: Cells, is_category: bool) -> bool:
    """Test whether a column has blanks and one value, which means "checked" or is in the minority.

    A single observed value carries no information about the blanks. Variants of the checked label,
    and missing-value words or sentinels, do not count as a second value. A text column that is
    almost all blank is a flag too, such as a quality code that marks exceptions.
    """
    observed, row_count = cells.values[~cells.missing_mask], len(cells.values)
    if len(observed) in (0, row_count):
        return False
    is_mostly_blank = len(observed) < _MAX_ANNOTATED_FRACTION * row_count
    if is_category and cells.storage == "text" and is_mostly_blank:
        return True
    is_labelled = cells.storage in LABEL_STORAGE_TYPES
    if not is_labelled and observed.min() < observed.max() and not (observed == 1).any():
        return False
    distinct, counts = np.unique_counts(observed)
    if len(distinct) > _MAX_DISTINCT_LABELS:
        return False
    labels = [cells.labels[int(k)] for k in distinct] if is_labelled else distinct.tolist()
    label_counts = Counter[str]()
    for label, count in zip(labels, counts.tolist(), strict=True):
        if len(labels) == 1 or not _is_missing_marker(label):
            label_counts[_casefold_label(label)] += count
    if len(label_counts) == 1 and 2 * len(observed) < row_count:
        return True
    mode_count = max(label_counts.values(), default=0)
    has_dominant_label = mode_count >= _MIN_MODE_FRACTION * label_counts.total() > 0
    is_consistent = has_dominant_label or label_counts.keys() == {"y", "yes"}
    return is_consistent and all(map(is_checked_label, label_counts))


def _casefold_label(label: Any) -> str:
    return str(label).strip().casefold()


def _is_missing_marker(label: Any) -> bool:
    if isinstance(label, float) and np.isfinite(label):
        return (label < 0 or label > 90) and is_common_sentinel(label)
    return _casefold_label(label) in MISSING_WORDS
