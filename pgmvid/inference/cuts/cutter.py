"""Make one move at a time on unary costs and transformed blocks."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pgmvid.graph.moves import BinaryEnergy, Draft, Transformation
from pgmvid.graph.variables import Layout
from pgmvid.inference.cuts import qpbo
from pgmvid.inference.cuts.flows import min_cut
from pgmvid.inference.cuts.grid import Grid
from pgmvid.inference.deadline import Deadline
from pgmvid.kernels.cuts import networks
from pgmvid.kernels.cuts.quadratic import Move
from pgmvid.kernels.types import Booleans, Floats, Integers

_MOST_FLOW_BYTES = 2**30


@dataclass
class Ledger:
    """What the cuts of one run share. flows: for each kind of move, where its last cut ended.
    inherited: the same from an earlier run, which must not be changed."""

    inherited: dict[Hashable, Floats] = field(default_factory=dict)
    flows: dict[Hashable, Floats] = field(default_factory=dict)
    used: dict[str, None] = field(default_factory=dict)
    inexact: set[int] = field(default_factory=set)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    size: tuple[int, int] = (0, 0)
    #: The nodes and edges of the last draft, as they stood after each form.
    ends: list[tuple[int, int]] = field(default_factory=list)
    cuts: int = 0

    def place_for(self, key: Hashable, length: int) -> Hashable:
        """Past a limit on memory, new kinds of move share one place."""
        return key if key in self.flows or 8 * length * len(self.flows) < _MOST_FLOW_BYTES else ()

    def earlier(self, key: Hashable, length: int) -> Floats | None:
        found = self.flows.get(key, self.inherited.get(key))
        return found if found is not None and len(found) == length else None


@dataclass(frozen=True)
class Cut:
    """bound: on the energy within the move, where infinity says that the labels reach it.
    is_descent: the energy cannot have risen."""

    labels: Integers
    bound: float | None = None
    is_descent: bool = False


@dataclass(frozen=True)
class Cutter:
    """forms: the pairwise ones come first. grid: stands for all of them, if they allow it."""

    layout: Layout
    costs: Floats
    forms: Sequence[Transformation]
    is_hard: bool
    deadline: Deadline
    ledger: Ledger
    grid: Grid | None = None
    constant: float = 0.0

    def with_forms(self, forms: Sequence[Transformation]) -> "Cutter":
        return replace(self, forms=forms, grid=None)

    def costs_of(self, labels: Integers) -> Floats:
        return self.costs[self.layout.starts[:-1] + labels].astype(np.float64, copy=False)

    def energy(self, labels: Integers) -> float:
        unary = float(self.costs_of(labels).sum())
        return self.constant + unary + sum(form.energy(labels) for form in self.forms)

    @cached_property
    def rules_out(self) -> bool:
        return bool(self.costs.max(initial=0) == math.inf)

    @cached_property
    def _big(self) -> float:
        """More than all finite costs together can make up for."""
        if not self.is_hard:
            return math.inf
        unary = np.abs(self.costs).sum(where=self.costs < math.inf, dtype=np.float64)
        return 2.0 ** math.ceil(math.log2(2 * (unary + sum(f.spread for f in self.forms)) + 1))

    def allowed(self, move: Move) -> Move:
        """The move with no choice where one of the two labels is ruled out."""
        if not self.rules_out:
            return move
        first = np.where(self.costs_of(move.first) < math.inf, move.first, move.second)
        return Move(
            first, np.where(self.costs_of(move.second) < math.inf, move.second, first), move.now
        )

    def draft(self, move: Move, complete: bool = False) -> tuple[BinaryEnergy, bool, int]:
        """An allowed move's energy, whether that is exact, and how many of its edges every move
        has."""
        while True:
            draft = Draft(move, self._big, complete, *(n + n // 8 for n in self.ledger.size))
            first, is_exact, stable = self.costs_of(move.first), True, 0
            self.ledger.ends = []
            draft.add_constant(self.constant + first.sum())
            draft.arrays.unary[: len(first)] = self.costs_of(move.second) - first
            for number, form in enumerate(self.forms):
                if not draft.add(form):
                    is_exact = False
                    self.ledger.inexact.add(number)
                self.ledger.ends.append(draft.size)
                stable = draft.size[1] if form.is_pairwise else stable
            nodes, edges = map(max, self.ledger.size, draft.size)
            self.ledger.size = nodes, edges
            if draft.fits:
                return draft.finished(), is_exact, stable

    def cut(self, move: Move, key: Hashable, complete: bool = False) -> Cut:
        """key: moves with the same one are alike, and so start from one another's flow."""
        ledger = self.ledger
        ledger.cuts += 1
        if self.grid and (found := self._cut_grid(self.grid, move, ("grid", key))):
            return Cut(chosen(move, found[0]), math.inf if found[1] else None, found[1])
        energy, is_exact, stable = self.draft(move := self.allowed(move), complete)
        if energy.couplings.min(initial=0) < 0:
            if self.deadline.passed:
                return Cut(move.now)
            energy, stable = qpbo.merged(energy), 0
        if energy.couplings.min(initial=0) < 0:
            ledger.used |= {} if key == "fusion" else {"QPBO": None}
            on, bound = qpbo.improve(energy, move.now == move.second, self.deadline, ledger.rng)
            return Cut(chosen(move, on), bound if is_exact and bound > -math.inf else None)
        key = ledger.place_for(("listed", key), stable)
        earlier = ledger.earlier(key, stable)
        on, is_finished, ledger.flows[key] = min_cut(energy, self.deadline, earlier, stable)
        is_least = is_exact and is_finished
        return Cut(chosen(move, on), math.inf if is_least else None, is_least and not self.is_hard)

    def _cut_grid(self, grid: Grid, move: Move, key: Hashable) -> tuple[Booleans, bool] | None:
        key = self.ledger.place_for(key, grid.arcs)
        earlier = self.ledger.earlier(key, grid.arcs)
        if key not in self.ledger.flows:
            self.ledger.flows[key] = np.zeros(grid.arcs)
        return grid.cut(self.costs, move, earlier, self.ledger.flows[key], self.deadline)


def chosen(move: Move, on: Booleans) -> Integers:
    networks.choose(move, on, labels := np.empty_like(move.first))
    return labels
