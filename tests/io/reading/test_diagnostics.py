"""The summary of how a file was read."""

from collections import Counter
from itertools import permutations

from kernfill.io.reading.diagnostics import describe_missing_tokens


def test_missing_tokens_with_equal_counts_are_listed_in_a_fixed_order():
    for counts in permutations([("NA", 1), ("?", 1), ("", 3)]):
        actual = describe_missing_tokens(Counter(dict(counts)))
        assert actual == ["missing values empty × 3, '?' × 1, 'NA' × 1"]
