"""Sums as linear maps, from the labels' indicators and from terms' costs."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pgmvid.graph.moves import kernel_terms, ranges_of
from pgmvid.graph.sets import ranges
from pgmvid.graph.sums.block import FunctionOfSums
from pgmvid.graph.sums.profile import Profile
from pgmvid.graph.variables import Layout
from pgmvid.kernels.cuts.quadratic import Move
from pgmvid.kernels.term_form import Terms, each_cost
from pgmvid.kernels.types import Floats, Integers


class Statistics:
    """Some sums. matrix: (labels of all variables, sums), what each label adds. Term t adds its
    cost to the sum `targets[t]`."""

    def __init__(
        self,
        layout: Layout,
        bases: Floats,
        matrix: sparse.csr_array,
        terms: Terms,
        targets: Integers,
    ) -> None:
        self.layout, self.bases, self.matrix = layout, bases, matrix
        self.terms, self.targets = kernel_terms(terms), targets

    def of_terms(self, costs: Floats) -> Floats:
        return np.bincount(self.targets, costs, len(self.bases))

    def at(self, labels: Integers) -> Floats:
        totals = self.bases + self.of_terms(each_cost(self.terms, labels))
        return totals + self._rows(labels).sum(axis=0) if self.matrix.nnz else totals

    def within(self, move: Move) -> tuple[Floats, sparse.csr_array]:
        """Without the terms: the sums at the first labels, and what each variable's switch adds."""
        first = self._rows(move.first)
        return self.bases + first.sum(axis=0), self._rows(move.second) - first

    def _rows(self, labels: Integers) -> sparse.csr_array:
        return self.matrix[self.layout.starts[:-1] + labels]


class Parts(Statistics):
    """The sums of a block's rows, row after row."""

    def __init__(self, block: FunctionOfSums) -> None:
        self.block, self.sums = block, (sums := block.sums)
        self.layout, self.bases, self.terms = (
            block.layout,
            sums.bases.ravel(),
            kernel_terms(sums.terms),
        )
        self.targets = sums.aims["row"] * sums.bases.shape[1] + sums.aims["target"]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        sums = self.sums
        counts, serials = sums.members["end"] - sums.members["first"], sums.rows["serial"]
        members = np.repeat(sums.members, counts)
        entries = sums.entries[ranges(sums.members["first"], counts)]
        span = int(serials.max(initial=0)) + 1 if sums.is_shared else 1
        firsts = sums.cells[entries["slot"]]
        lengths = sums.cells[entries["slot"] + span * members["size"]] - firsts
        cells, owner = ranges(firsts, lengths), np.repeat(np.arange(len(entries)), lengths)
        slots = np.repeat(np.arange(len(sums.cells) - 1), np.diff(sums.cells))
        serial, label = np.divmod(slots[cells] - entries["slot"][owner], members["size"][owner])
        rows = members["first_row"][owner]
        if sums.is_shared:
            row_of = np.full(span, -1)
            row_of[serials] = np.arange(len(serials))
            rows = row_of[serial]
        places = (
            self.layout.starts[members["variable"]][owner] + label,
            rows * sums.bases.shape[1] + entries["target"][owner] + sums.lanes[cells],
        )
        amounts, kept = entries["weight"][owner] * sums.amounts[cells], rows >= 0
        return sparse.csr_array(
            (amounts[kept], tuple(place[kept] for place in places)),
            (self.layout.entries, len(self.bases)),
        )

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Each sum stays between these."""
        if self.sums.bounds:
            return self.sums.bounds[0].ravel(), self.sums.bounds[1].ravel()
        if self.sums.has_terms:
            least, most, _ = ranges_of(self.terms, self.layout.sizes).T
            return self.bases + self.of_terms(least), self.bases + self.of_terms(most)
        low, high = self.matrix.minimum(0), self.matrix.maximum(0)
        return self.bases + low.sum(axis=0), self.bases + high.sum(axis=0)

    @cached_property
    def curve(self) -> Profile | None:
        """The function over its range, if each row has one sum."""
        if self.block.formula.sums != 1:
            return None
        return self.block.profile or Profile.of(self.sums, self.block.function, *self.bounds)

    @cached_property
    def least_step(self) -> float:
        """The smallest amount that anything adds to a sum."""
        if self.sums.is_whole:
            return 1.0
        factors = self.terms[-2:] if self.sums.has_terms else (self.matrix.data,)
        return float(np.prod([np.abs(f[f != 0]).min(initial=1) for f in factors]))
