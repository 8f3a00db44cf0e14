"""Meet wide constraints by refinement: cut, pin some variables of those that are broken, cut again
(Lempitsky, Kohli, Rother and Sharp, 2009)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmvid.graph.block import Block
from pgmvid.graph.connected import Connected
from pgmvid.graph.sets import ranges
from pgmvid.graph.sums.block import FunctionOfSums
from pgmvid.graph.sums.parts import Parts
from pgmvid.inference.cuts.cutter import Cutter
from pgmvid.inference.cuts.descent import Descent, Plan
from pgmvid.kernels.types import Booleans, Floats, Integers

_MOST_ROUNDS = 200
# A round mends this share of the broken rows, as its cut may mend others for nothing.
_MENDED = 0.25


class Pinning:
    """soft: the blocks that the cuts hold."""

    def __init__(self, soft: Sequence[Block], pinned: Sequence[FunctionOfSums | Connected]) -> None:
        self.soft, self.pinned = soft, pinned
        self.connected = [block for block in pinned if isinstance(block, Connected)]
        self.counts = [Parts(block) for block in pinned if isinstance(block, FunctionOfSums)]

    def solve(self, cutter: Cutter, labels: Integers, plan: Plan) -> Descent:
        """Its bound is that of the first cut, which has no pins."""
        run = Descent(cutter, labels, plan).run()
        if all(block.energy(run.labels) < math.inf for block in self.pinned):
            return run
        cutter.ledger.used["refinement of constraints"] = None
        bound, pinned, labels = run.least, cutter, run.labels
        for _ in range(_MOST_ROUNDS):
            is_out = self._ruled_out(pinned, labels)
            if not (is_out & (pinned.costs < math.inf)).any():
                break
            costs = np.where(is_out, math.inf, pinned.costs)
            if (start := _nearest_allowed(cutter, costs, labels)) is None:
                break
            pinned = replace(pinned, costs=costs)
            labels = Descent(pinned, start, replace(plan, proposals=(), is_warm=True)).run().labels
        return Descent(cutter, labels, plan, bound if bound > -math.inf else None)

    def _conditionals(self, cutter: Cutter, labels: Integers) -> Floats:
        """The change in energy if one variable alone took each label."""
        layout, field = cutter.layout, cutter.costs.astype(np.float64)
        beliefs, every = layout.one_hot(labels), np.arange(layout.count, dtype=np.int32)
        for block in self.soft:
            block.add_field(beliefs, every, field)
        own = np.nan_to_num(field[layout.starts[:-1] + labels], posinf=0)
        return field - np.repeat(own, np.diff(layout.starts))

    def _ruled_out(self, cutter: Cutter, labels: Integers) -> Booleans:
        """The labels to rule out next. Counts come first, as paths can then be laid to their
        pins."""
        is_out, changes = np.zeros(cutter.layout.entries, bool), self._conditionals(cutter, labels)
        if broken := self._broken(labels):
            prices = changes.copy()
            for block in self.connected:
                own = block.family.rows_of(prices)[:, block.label]
                if (inside := labels[block.family.span] == block.label).any():
                    own[:] = block.joiner.paths(inside, np.maximum(own, 0))[0]
            _pin(cutter, is_out, _mending_entries(broken, labels, prices))
        elif apart := [block for block in self.connected if block.energy(labels) == math.inf]:
            self._connect(cutter, apart[0], labels, changes, is_out)
        return is_out

    def _connect(
        self, cutter: Cutter, block: Connected, labels: Integers, changes: Floats, is_out: Booleans
    ) -> None:
        """Pin the parts worth keeping and paths between them. If no path is worth it, drop the
        rest."""
        family, label = block.family, block.label
        inside, rows = labels[family.span] == label, family.rows_of(changes)
        others = np.where(np.arange(family.width) == label, math.inf, rows)
        emptied = labels.copy()
        is_loose = inside & (others.min(axis=1) < math.inf)
        emptied[family.span][is_loose] = others.argmin(axis=1)[is_loose]
        # For pairwise terms, the change for a whole part is the mean of these two sums over it.
        returning = family.rows_of(self._conditionals(cutter, emptied))[:, label]
        worth = np.where(
            is_loose, (others.min(axis=1) - np.nan_to_num(returning, posinf=0)) / 2, math.inf
        )
        kept = block.joiner.join(block.parts(inside), np.maximum(rows[:, label], 0), worth)
        if kept is None:
            return
        # A part that a count rests on is not for dropping. A pin in it says so to the next round.
        thinned = labels.copy()
        thinned[family.span] = np.where(kept, label, emptied[family.span])
        if broken := self._broken(thinned):
            _pin(cutter, is_out, _mending_entries(broken, thinned, changes))
            return
        _pin(cutter, is_out, cutter.layout.starts[family.variables[kept]] + label)
        if not (kept & ~inside).any():
            family.rows_of(is_out)[inside & ~kept, label] = True

    def _broken(self, labels: Integers) -> Parts | None:
        return next((each for each in self.counts if each.block.energy(labels) == math.inf), None)


def _pin(cutter: Cutter, is_out: Booleans, entries: Integers) -> None:
    starts = cutter.layout.starts
    is_pinned = np.zeros(cutter.layout.count, bool)
    is_pinned[np.searchsorted(starts, entries, side="right") - 1] = True
    is_out |= np.repeat(is_pinned, np.diff(starts))
    is_out[entries] = False


def _nearest_allowed(cutter: Cutter, costs: Floats, labels: Integers) -> Integers | None:
    labels, starts = labels.copy(), cutter.layout.starts[:-1]
    for family in cutter.layout.families.values():
        if (is_wrong := costs[starts[family.span] + labels[family.span]] == math.inf).any():
            labels[family.span][is_wrong] = family.rows_of(costs)[is_wrong].argmin(axis=1)
    return labels if costs[starts + labels].max() < math.inf else None


def _mending_entries(parts: Parts, labels: Integers, prices: Floats) -> Integers:
    """For some broken rows, the cheapest labels that take their sums to an allowed value."""
    curve, sums, starts = parts.curve, parts.at(labels), parts.layout.starts
    assert curve is not None
    broken = np.flatnonzero(parts.block.function(np.arange(len(sums)), sums[:, None]) == math.inf)
    columns, present = parts.matrix[:, broken].tocsc(), starts[:-1] + labels
    owners = np.repeat(np.arange(len(labels)), np.diff(starts))
    # A label that mends several rows shares its price among them.
    prices = np.maximum(prices, 0) / np.maximum(
        np.bincount(columns.indices, minlength=len(prices)), 1
    )
    found = []
    for place, row in enumerate(broken):
        span, own = slice(*curve.starts[row : row + 2]), slice(*columns.indptr[place : place + 2])
        gaps = curve.points[span][curve.values[span] < math.inf] - sums[row]
        need = gaps[np.abs(gaps).argmin()] if len(gaps) else 0
        members = np.unique(owners[columns.indices[own]])
        entries = ranges(starts[members], starts[members + 1] - starts[members])
        amounts = np.zeros(len(entries))
        amounts[np.searchsorted(entries, columns.indices[own])] = columns.data[own]
        gains = np.sign(need) * (
            amounts - amounts[np.searchsorted(entries, present[owners[entries]])]
        )
        useful = np.flatnonzero((gains > 0) & (prices[entries] < math.inf))
        useful = useful[np.argsort(prices[entries[useful]] / gains[useful], kind="stable")]
        useful = useful[np.sort(np.unique(owners[entries[useful]], return_index=True)[1])]
        enough = entries[useful[: np.searchsorted(np.cumsum(gains[useful]), abs(need) - 1e-9) + 1]]
        found.append((-prices[enough].sum(), place, enough))
    dearest = [entries for *_, entries in sorted(found)[: math.ceil(_MENDED * len(found))]]
    entries = np.concatenate(dearest)
    return entries[np.unique(owners[entries], return_index=True)[1]]
