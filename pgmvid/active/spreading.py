"""Incremental mean field: start from the last beliefs, and pass on only what changes enough."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmvid.active.pool import Pool
from pgmvid.graph.block import Block
from pgmvid.graph.groups import Groups, Switches
from pgmvid.graph.tables import Tables
from pgmvid.graph.variables import FREE
from pgmvid.inference.mean_field import MeanField
from pgmvid.inference.problem import Problem
from pgmvid.kernels.active import find_moved, wake_neighbours
from pgmvid.kernels.types import Booleans, Floats, Integers, for_kernel

# A dense filter costs as much for one change as for all. It waits until the changes, averaged
# over its variables, reach this share of the threshold.
_DENSE_SHARE = 0.1

Active = dict[str, Booleans]


class _Sparse(Problem):
    """A problem without its dense blocks, and without the constraints among held variables."""

    #: The unary costs that are in no group, and the dense blocks' field.
    standing: tuple[Floats, Floats]

    def __init__(self, pool: Pool, active: Active) -> None:
        super().__init__(pool.graph, active, None)
        self._switches = Switches(active, pool.graph.sets, pool.graph.factors)
        always = [piece.block for piece in pool.graph.pieces if piece.groups is None]
        self.fixed = [block for block in self.unary if block in always]
        self.unary = [block for block in self.unary if block not in always]
        self.dense = [block for block in self.joint if block.dense]
        kept = (self._loose(block) for block in self.joint if not block.dense)
        self.joint = [block for block in kept if block.count]

    def mask(self, groups: Groups) -> Booleans:
        mask = self._switches.mask(groups.over)
        return np.ones(len(groups.over), bool) if mask is None else mask

    def _loose(self, block: Block) -> Block:
        if self.clamped is None or not (isinstance(block, Tables) and block.passes):
            return block
        is_loose = (self.clamped[block.scopes.matrix] == FREE).any(axis=1)
        return block if is_loose.all() else block.select(np.flatnonzero(is_loose))

    def costs(self, dtype: Any = None) -> Floats:
        costs = np.add(*self.standing)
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
    costs: Floats  # the unary ones that are in no group
    values: Floats
    told: Floats  # each variable's values when it last woke its neighbours
    moved: Booleans  # the variables that did so in the last step
    known_field: Floats | None = None
    unfiltered: float = 0.0  # the sum of the changes that the dense field has not seen

    @classmethod
    def start(cls, pool: Pool, active: Active) -> "Beliefs":
        run = MeanField(Problem(pool.graph, active, None), 0.0, False)
        run.start({}, keep=not pool.iterations)
        for left in reversed(range(pool.iterations)):
            run.step(last=not left, watch=False)
        problem, costs = _Sparse(pool, active), run.costs.copy()
        # The run's costs hold variables at rest, and later steps will free some of them.
        for family in (each for each in run.layout.families.values() if each.rest is not None):
            family.rows_of(costs)[:] = 0
            for block in (each for each in problem.fixed if each.families == (family,)):
                block.add_field(costs, family.variables, costs)
        moved = np.zeros(run.layout.count, bool)
        return cls(pool, problem, costs, run.beliefs, run.beliefs, moved)

    @cached_property
    def field(self) -> Floats:
        """That of the dense blocks, when they were last filtered."""
        return self._dense_field(self.values) if self.known_field is None else self.known_field

    def _dense_field(self, values: Floats) -> Floats:
        field = np.zeros_like(values)
        for block in self.problem.dense:
            block.add_field(values, block.families[0].variables, field)
        return field

    def under(self, active: Active) -> "Beliefs":
        """With more groups on."""
        pool, layout, dense = self.pool, self.problem.layout, self.field
        problem = _Sparse(pool, active)
        problem.standing = self.costs, dense
        run = _Spreading(problem, 0.0, False)
        run.beliefs, told = self.values.copy(), self.told.copy()

        awake, moved = np.zeros((2, layout.count), bool)
        for piece in pool.pieces:
            if (groups := piece.groups) and (
                is_new := problem.mask(groups) > self.problem.mask(groups)
            ).any():
                scopes = piece.block.scopes
                awake[scopes.variables[scopes.entries_of(groups.rows_on(is_new))]] = True
        if (held := self.problem.clamped) is not None:
            still_held = FREE if problem.clamped is None else problem.clamped
            run.restart(freed := np.flatnonzero(held != still_held).astype(np.int32))
            awake[freed] = True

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
        return Beliefs(pool, problem, self.costs, run.beliefs, told, moved, dense, unfiltered)
