"""Which techniques `map` tries, in what order, and for how long. It ends at the first proof."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pgmvid.errors import DataError
from pgmvid.inference.cuts.method import graph_cut
from pgmvid.inference.deadline import Deadline, OutOfTimeError
from pgmvid.inference.decomposition.ascent import Ascent
from pgmvid.inference.decomposition.method import MOST_ITERATIONS, TOLERANCE, can_decompose
from pgmvid.inference.exact import Elimination, TooWideError
from pgmvid.inference.incumbent import Incumbent
from pgmvid.inference.minimising.annealing import Annealing
from pgmvid.inference.minimising.closing import Closing
from pgmvid.inference.minimising.fields import Fields, follow_mean_field
from pgmvid.inference.minimum import Minimum
from pgmvid.inference.search import improve_labels, likeliest

# Elimination goes first on a graph this small, if its cliques have this few entries.
_FEW_VARIABLES, _FEW_ENTRIES = 2000, 2**22
_ENTRIES_IN_A_SECOND = 4e8
# The first turn of each open-ended technique, in seconds. Later turns are longer.
_FIRST_TURN, _TURN_FOR_A_VARIABLE, _GROWTH = 0.03, 5e-6, 2.5
# With no proof to look for, annealing ends after this many turns that find nothing.
_IDLE_TURNS = 3


class Strategy:
    """memory: for elimination, or 0 for none. iterations: the most for each iterative technique."""

    def __init__(
        self, best: Incumbent, deadline: Deadline, init: Any, iterations: int | None, memory: float
    ) -> None:
        self.best, self.problem, self.deadline = best, best.problem, deadline
        self.init, self.iterations, self.memory = init, iterations, memory
        self.ascent: Ascent | None = None
        self.annealing: Annealing | None = None
        self.has_cut = False

    def run(self) -> None:
        for step in self._steps():
            with suppress(OutOfTimeError):
                step()
            self.best.note_step()
            if self.best.is_proven or self.deadline.passed:
                return

    def _steps(self) -> Iterator[Callable[[], Any]]:
        problem, deadline = self.problem, self.deadline
        if not problem.joint:
            yield self._take_cheapest
        if self.memory and problem.layout.count <= _FEW_VARIABLES:
            yield partial(self._eliminate, _FEW_ENTRIES)
        opaque = [block for block in problem.joint if not can_decompose(block)]
        yield partial(self._cut, deadline.share(0.7 if opaque else 0.5))
        if opaque and not self.has_cut:
            yield partial(self._follow_fields, Fields(self.best, opaque), deadline.share(0.9))
        yield partial(self._ascend, 0.7)
        if opaque or self.ascent is None:
            return
        is_exact = self.ascent.relaxation.is_exact
        if not (is_exact and self.best.energy < math.inf and self.has_cut):
            yield partial(self.ascent.repair, deadline.share(0.5))
        if not is_exact:
            yield lambda: self.best.offer(
                improve_labels(problem, self.best.labels, deadline.share(0.5))
            )
            yield partial(follow_mean_field, self.best, deadline.share(0.5))
        yield from self._open_ended(Closing(self.ascent, bool(self.memory)) if is_exact else None)

    def _open_ended(self, closing: Closing | None) -> Iterator[Callable[[], Any]]:
        """Take turns at a proof and at better labels."""
        seconds = _FIRST_TURN + _TURN_FOR_A_VARIABLE * self.problem.layout.count
        turns = idle = 0

        def turn(share: float = 1.0) -> Deadline:
            return Deadline(min(share * seconds, self.deadline.left))

        if closing:
            yield partial(closing.balance, self.deadline)
        while (closing or idle < _IDLE_TURNS) and turns != self.iterations:
            before = self.best.energy
            if closing:
                yield partial(closing.prove, turn())
                yield partial(closing.improve, turn(1 / (1 + idle)))
            yield partial(self._anneal, turn(1 / (1 + idle)), closing)
            if self.memory and not turns:
                yield partial(self._eliminate, self.deadline.left * _ENTRIES_IN_A_SECOND)
            turns, seconds = turns + 1, seconds * _GROWTH
            idle = idle + 1 if self.best.energy == before else 0

    def _take_cheapest(self) -> None:
        self.best.use("cheapest labels")
        self.best.offer(likeliest(self.problem, -self.problem.costs()))
        self.best.raise_bound(self.best.energy)

    def _eliminate(self, most_entries: float) -> None:
        with suppress(TooWideError):
            plan = Elimination(self.problem, self.memory, self.deadline.share(0.2), most_entries)
            if plan.plan.entries <= most_entries:
                self.best.offer(plan.minimiser(self.deadline))
                self.best.use("elimination")
                self.best.raise_bound(self.best.energy)

    def _cut(self, deadline: Deadline) -> None:
        try:
            found: Minimum = graph_cut(
                self.problem, init=self.init, iterations=self.iterations, time_limit=deadline.left
            )
        except DataError:  # It has no form for some factor.
            return
        self.has_cut = True
        self.best.use(*found.used)
        self.best.offer(found.positions)
        self.best.raise_bound(found.lower_bound)

    def _follow_fields(self, fields: Fields, deadline: Deadline) -> None:
        beliefs = follow_mean_field(self.best, deadline.share(0.6))
        fields.cool(beliefs, deadline.share(0.6))
        fields.descend(beliefs, deadline)

    def _ascend(self, share: float) -> None:
        self.ascent = Ascent(self.best, self.deadline)
        self.ascent.dual.deadline = self.deadline.share(share)
        self.ascent.run(MOST_ITERATIONS if self.iterations is None else self.iterations, TOLERANCE)

    def _anneal(self, deadline: Deadline, closing: Closing | None) -> None:
        self.annealing = self.annealing or Annealing(self.problem, self.best.labels)
        for labels in self.annealing.ends(self.best.labels, deadline):
            self.best.use("annealing")
            self.best.offer(labels)
            if closing:
                closing.absorb(labels, deadline)
