"""Incremental mean field: start from the last beliefs, and pass on only what changes enough."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmvid.active.pool import Pool
from pgmvid.graph.block import Block
from pgmvid.graph.factor_graph import Active
from pgmvid.graph.tables import Tables
from pgmvid.graph.variables import FREE
from pgmvid.inference.mean_field import MeanField
from pgmvid.inference.problem import Problem
from pgmvid.kernels.active import find_moved, wake_neighbours
from pgmvid.kernels.types import Booleans, Floats, Integers, for_kernel

# A dense filter costs as much for one change as for all. It waits until the changes, averaged
# over its variables, reach this share of the threshold.
_DENSE_SHARE = 0.1


class _Sparse(Problem):
    """A problem without its dense blocks, and without the constraints among held variables."""

    #: The costs that no choice of groups changes, with the dense blocks' field.
    standing: Floats

    def __init__(self, pool: Pool, active: Active) -> None:
        super().__init__(pool.graph, active, None)
        always = [piece.block for piece in pool.graph.pieces if piece.groups is None]
        self.fixed = [block for block in self.unary if block in always]
        self.unary = [block for block in self.unary if block not in always]
        self.dense = [block for block in self.joint if block.dense]
        kept = (self._loose(block) for block in self.joint if not block.dense)
        self.joint = [block for block in kept if block.count]

    def _loose(self, block: Block) -> Block:
        if self.clamped is None or not (isinstance(block, Tables) and block.passes):
            return block
        is_loose = (self.clamped[block.scopes.matrix] == FREE).any(axis=1)
        return block if is_loose.all() else block.select(np.flatnonzero(is_loose))

    def costs(self, dtype: Any = None) -> Floats:
        costs = self.standing.copy()
        for block in self.unary:
            block.add_field(costs, for_kernel(np.unique(block.scopes.variables)), costs)
        for family in self.layout.families.values():
            rows = family.rows_of(costs)
            if family.sizes is not None:
                rows[np.arange(family.width) >= family.sizes[:, None]] = np.inf
            if self.clamped is not None and family.rest is not None:
                is_held = self.clamped[family.span] != FREE
                rows[is_held] = np.where(np.arange(family.width) == family.rest, 0, np.inf)
        return costs


class _Spreading(MeanField):
    """Updates only the variables that are awake, and those that pass messages."""

    def round(self, awake: Booleans) -> Integers:
        """Returns the variables that it updated."""
        for stage in self.constrained_stages:
            self._update(stage)
        updated = [self.constrained]
        if self.messages:
            self._pass_messages()
            self._normalise(self.field, self.constrained, 0.0)
        for stage in self.free_stages:
            batches = [some for batch in stage.batches if len(some := batch[awake[batch]])]
            self._update(replace(stage, batches=batches))
            updated += batches
        return np.concatenate(updated)

    def restart(self, variables: Integers) -> None:
        self._normalise(self.costs, variables, 0.0)

    def wake(self, moved: Integers, awake: Booleans) -> None:
        for scopes in (block.scopes for block in self.soft):
            rows = (*scopes.rows_by_variable, scopes.row_starts, scopes.variables)
            wake_neighbours(*rows, moved, np.zeros(scopes.count, bool), awake)


@dataclass(frozen=True)
class Beliefs:
    """Those of mean field under one choice of groups. Nothing here is changed in place."""

    pool: Pool
    problem: _Sparse
    values: Floats
    told: Floats  # each variable's values when it last woke its neighbours
    moved: Booleans  # the variables that did so in the last step
    earlier_fields: tuple[Floats, Floats] | None = None
    unfiltered: float = 0.0  # the sum of the changes that the dense field has not seen

    @classmethod
    def start(cls, pool: Pool, active: Active) -> "Beliefs":
        run = MeanField(Problem(pool.graph, active, None), 0.0, False)
        run.start({}, keep=not pool.iterations)
        for left in reversed(range(pool.iterations)):
            run.step(last=not left, watch=False)
        moved = np.zeros(run.layout.count, bool)
        return cls(pool, _Sparse(pool, active), run.beliefs, run.beliefs, moved)

    @cached_property
    def fields(self) -> tuple[Floats, Floats]:
        """The unary costs that are in no group, and the dense blocks' field."""
        if self.earlier_fields:
            return self.earlier_fields
        costs = np.zeros(self.values.size)
        for block in self.problem.fixed:
            block.add_field(costs, block.families[0].variables, costs)
        if self.values.dtype != costs.dtype and np.abs(costs).max(initial=0) > 1e3:
            for family in self.problem.layout.families.values():  # Only differences matter.
                least = family.rows_of(costs).min(axis=1, keepdims=True)
                family.rows_of(costs)[:] -= np.where(least < np.inf, least, 0)
            np.minimum(costs, 1e30, out=costs, where=costs < np.inf)
        return costs.astype(self.values.dtype), self._dense_field(self.values)

    def _dense_field(self, values: Floats) -> Floats:
        field = np.zeros_like(values)
        for block in self.problem.dense:
            block.add_field(values, block.families[0].variables, field)
        return field

    def under(self, active: Active, touched: Integers) -> "Beliefs":
        """With more groups on. touched: the variables of the label that the new ones bear on."""
        pool, layout, (fixed, dense) = self.pool, self.problem.layout, self.fields
        problem = _Sparse(pool, active)
        problem.standing = fixed + dense
        run = _Spreading(problem, 0.0, False)
        run.beliefs, told = self.values.copy(), self.told.copy()

        awake, moved = np.zeros((2, layout.count), bool)
        for family in layout.families.values():
            awake[family.span] = family is not pool.family
        awake[pool.family.first + touched] = True
        if (held := self.problem.clamped) is not None:
            still_held = FREE if problem.clamped is None else problem.clamped
            run.restart(np.flatnonzero(held != still_held).astype(np.int32))

        unfiltered = self.unfiltered
        filtered = {family for block in problem.dense for family in block.families}
        most_unfiltered = _DENSE_SHARE * pool.threshold * sum(f.count for f in filtered)
        for left in reversed(range(pool.iterations)):
            updated, (awake, just_moved) = run.round(awake), np.zeros((2, layout.count), bool)
            for family in layout.families.values():
                own = updated[(updated >= family.first) & (updated < family.span.stop)]
                change = find_moved(
                    run.beliefs, told, layout.starts, own, pool.threshold, just_moved
                )
                unfiltered += change * (family in filtered)
            moved |= just_moved
            if not (left and just_moved.any()):
                break
            run.wake(np.flatnonzero(just_moved).astype(np.int32), awake)
            if unfiltered > most_unfiltered:
                fresh, dense, unfiltered = self._dense_field(run.beliefs), dense.copy(), 0.0
                run.costs += fresh - dense
                for family in filtered:
                    # A change of x in the field moves a belief by at most x / 2.
                    changes = family.variables, 2 * pool.threshold, awake
                    find_moved(fresh, dense, layout.starts, *changes)
                dense = fresh
        return Beliefs(pool, problem, run.beliefs, told, moved, (fixed, dense), unfiltered)
