"""Histogram-based regression trees on binned columns, stored as arrays.

A tree is complete: node i has the children 2i + 1 and 2i + 2. A row goes left if its bin lies in a
range. Missing values have bin 0, so a range can express a threshold with missing values on either
side, one category against the others, or no split.
"""

from typing import Annotated, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask, Shape
from kernfill.backend.jit import compiled, inlined

DEPTH = 6
MAX_BINS = 128
SPLIT_COUNT = 2**DEPTH - 1


class RegressionTrees(NamedTuple):
    # For each node: the column, and the first and last bin that go left.
    splits: Annotated[Indices, Shape(f"trees {SPLIT_COUNT} 3")]
    leaves: Annotated[Floats, Shape(f"trees {SPLIT_COUNT + 1}")]

    @classmethod
    def empty(cls, count: int) -> "RegressionTrees":
        return cls(
            np.zeros((count, SPLIT_COUNT, 3), np.int32),
            np.zeros((count, SPLIT_COUNT + 1), np.float32),
        )


class BinnedTable(NamedTuple):
    bins: Indices  # (columns, rows), uint8
    bin_counts: Indices  # per column
    nominal_mask: Mask  # True for columns in which a single bin may be split off


class TreeWorkspace(NamedTuple):
    """Scratch arrays for `grow_tree`. A pair is a sum of gradients and a sum of Hessians.

    Large arrays of pairs are complex, so that both values are read and written at once.
    """

    histograms: Floats  # (columns, SPLIT_COUNT, MAX_BINS) of pairs
    totals: Floats  # (nodes, pair)
    node_states: Indices
    row_nodes: Indices  # each row's current node
    active_rows: Indices  # (rows, 2): a row whose histogram is accumulated, and its node
    gradient_pairs: Floats  # of the active rows
    nonempty_bins: Indices  # of one histogram

    @classmethod
    def from_shape(cls, column_count: int, row_count: int) -> "TreeWorkspace":
        node_count = 2 * SPLIT_COUNT + 1
        return cls(
            np.empty((column_count, SPLIT_COUNT, MAX_BINS), complex),
            np.empty((node_count, 2)),
            np.empty(node_count, np.uint32),
            np.empty(row_count, np.uint32),
            np.empty((row_count, 2), np.uint32),
            np.empty(row_count, complex),
            np.empty(MAX_BINS, np.uint32),
        )


# Of two siblings, the one with the smaller Hessian sum has its histogram accumulated from its rows.
# The other's histogram is obtained by subtraction from the parent's.
_TERMINAL, _ACCUMULATED, _SUBTRACTED = range(3)


@inlined
def _select_child(bins: Indices, splits: Indices, node: int, row: int) -> int:
    index = np.uint64(node)
    bin_index = bins[np.uint64(splits[index, 0]), np.uint64(row)]
    return int(2 * node + 1 + ((bin_index < splits[index, 1]) | (bin_index > splits[index, 2])))


@compiled
def add_leaf_values(bins: Indices, splits: Indices, leaves: Floats, scores: Floats) -> None:
    """Add each tree's leaf value to the score of each row.

    Four rows are traversed together, since each step of one row depends on the previous step.
    """
    last_row = len(scores) - 1
    for tree in range(len(splits)):
        tree_splits = splits[tree]
        for row in range(0, len(scores), 4):
            a = b = c = d = 0
            for _ in range(DEPTH):
                a = _select_child(bins, tree_splits, a, row)
                b = _select_child(bins, tree_splits, b, min(row + 1, last_row))
                c = _select_child(bins, tree_splits, c, min(row + 2, last_row))
                d = _select_child(bins, tree_splits, d, min(row + 3, last_row))
            for k, node in enumerate((a, b, c, d)):
                if row + k <= last_row:
                    scores[np.uint64(row + k)] += leaves[tree, np.uint64(node - SPLIT_COUNT)]


@inlined
def _score_split(g: float, h: float, total_g: float, total_h: float, ridge: float) -> float:
    """Return twice the decrease in loss if (g, h) goes left and the remainder goes right."""
    right_g, right_h = total_g - g, total_h - h
    if min(h, right_h) < ridge / 2:
        return 0.0
    left_denominator, right_denominator = h + ridge, right_h + ridge
    numerator = g * g * right_denominator + right_g * right_g * left_denominator
    return numerator / (left_denominator * right_denominator)


@compiled
def grow_tree(
    table: BinnedTable,
    rows: Indices,
    columns: Indices,
    gradients: Floats,
    hessians: Floats,
    ridge: float,
    min_gain: float,
    workspace: TreeWorkspace,
    splits: Indices,
    leaves: Floats,
    gains: Floats,
) -> None:
    """Fit one tree of Newton steps on `rows` and `columns`, and add its split gains to `gains`."""
    histograms, totals, node_states, row_nodes, active_rows, gradient_pairs, _ = workspace
    totals[0, 0] = totals[0, 1] = 0.0
    for k in range(len(rows)):
        row_nodes[k] = 0
        totals[0, 0] += gradients[k]
        totals[0, 1] += hessians[k]
    node_states[0] = _ACCUMULATED
    for depth in range(DEPTH):
        start, stop = 2**depth - 1, 2 ** (depth + 1) - 1
        active_count = 0
        for k in range(len(rows)):
            if depth:
                row_nodes[k] = _select_child(table.bins, splits, np.int64(row_nodes[k]), rows[k])  # type: ignore[arg-type]
            index = np.uint64(active_count)
            active_rows[index, 0], active_rows[index, 1] = rows[k], row_nodes[k]
            gradient_pairs[index] = complex(gradients[k], hessians[k])
            active_count += node_states[row_nodes[k]] == _ACCUMULATED
        for slot in range(len(columns)):
            column_bins, column_histograms = table.bins[columns[slot]], histograms[slot]
            bin_count = table.bin_counts[columns[slot]]
            for node in range(start, stop):
                histogram = column_histograms[node]
                for b in range(bin_count if node_states[node] == _ACCUMULATED else 0):
                    histogram[b] = 0.0
            for k in range(active_count):
                row, row_node = active_rows[k, 0], active_rows[k, 1]
                column_histograms[row_node, column_bins[row]] += gradient_pairs[k]
            for node in range(start, stop):
                histogram, parent = column_histograms[node], column_histograms[(node - 1) // 2]
                sibling = column_histograms[node + 1 if node % 2 else node - 1]
                for b in range(bin_count if node_states[node] == _SUBTRACTED else 0):
                    histogram[b] = parent[b] - sibling[b]
        for node in range(start, stop):
            _split_node(table, columns, node, ridge, min_gain, workspace, splits, gains)
    for leaf in range(SPLIT_COUNT + 1):
        leaves[leaf] = totals[SPLIT_COUNT + leaf, 0] / (totals[SPLIT_COUNT + leaf, 1] + ridge)


@inlined
def _split_node(
    table: BinnedTable,
    columns: Indices,
    node: int,
    ridge: float,
    min_gain: float,
    workspace: TreeWorkspace,
    splits: Indices,
    gains: Floats,
) -> None:
    """Choose a node's split, and set its children's totals and states."""
    G, H = workspace.totals[node, 0], workspace.totals[node, 1]
    parent_score = G * G / (H + ridge)
    best_score = parent_score + min_gain
    best_slot, first_bin, last_bin = 0, 0, MAX_BINS  # no split: all rows go left
    for slot in range(len(columns) if workspace.node_states[node] != _TERMINAL else 0):
        column, histogram = columns[slot], workspace.histograms[slot, node]
        missing_g = histogram[0].real
        missing_h = histogram[0].imag
        cumulative_g = 0.0
        cumulative_h = 0.0
        has_missing = missing_h > 1e-9
        is_nominal = table.nominal_mask[column]
        nonempty_count = 0
        # Nonempty bins are listed first, to avoid an unpredictable branch.
        for b in range(1, table.bin_counts[column]):
            workspace.nonempty_bins[np.uint64(nonempty_count)] = b
            nonempty_count += histogram[np.uint64(b)].imag >= 1e-9
        for b in workspace.nonempty_bins[:nonempty_count]:
            cumulative_g += histogram[b].real
            cumulative_h += histogram[b].imag
            score = _score_split(cumulative_g, cumulative_h, G, H, ridge)
            if score > best_score:
                # If training has no missing values here, new ones go to the larger child.
                best_score = score
                best_slot = slot
                first_bin = 1 if has_missing or cumulative_h < H / 2 else 0
                last_bin = b
            if has_missing:
                left_g, left_h = cumulative_g + missing_g, cumulative_h + missing_h
                score = _score_split(left_g, left_h, G, H, ridge)
                if score > best_score:
                    best_score, best_slot, first_bin, last_bin = score, slot, 0, b
            if is_nominal:
                score = _score_split(histogram[b].real, histogram[b].imag, G, H, ridge)
                if score > best_score:
                    best_score, best_slot, first_bin, last_bin = score, slot, b, b
    splits[node, 0], splits[node, 1], splits[node, 2] = columns[best_slot], first_bin, last_bin
    g, h = G, H
    if last_bin < MAX_BINS:
        g = h = 0.0
        for b in range(first_bin, last_bin + 1):
            g += workspace.histograms[best_slot, node, b].real
            h += workspace.histograms[best_slot, node, b].imag
    left, right = 2 * node + 1, 2 * node + 2
    workspace.totals[left, 0], workspace.totals[left, 1] = g, h
    workspace.totals[right, 0], workspace.totals[right, 1] = G - g, H - h
    workspace.node_states[left] = workspace.node_states[right] = _TERMINAL
    if last_bin < MAX_BINS:
        gains[columns[best_slot]] += best_score - parent_score
        workspace.node_states[left] = _ACCUMULATED if h < H / 2 else _SUBTRACTED
        workspace.node_states[right] = _SUBTRACTED if h < H / 2 else _ACCUMULATED
