"""Labels from fields, for blocks that have no other form: dense ones, and users' own."""

import copy
from collections.abc import Sequence

import numpy as np

from pgmvid.graph.block import Block
from pgmvid.graph.dense.block import DenseGaussian
from pgmvid.inference.deadline import Deadline
from pgmvid.inference.incumbent import Incumbent
from pgmvid.inference.iterate import MOST_ITERATIONS
from pgmvid.inference.mean_field import MeanField
from pgmvid.inference.search import find_labels, improve_labels, likeliest
from pgmvid.kernels.types import Floats, Integers

_TOLERANCE, _MOST_DENSE_ITERATIONS = 1e-3, 20
_COOLING = (1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05)
_MOST_HALVINGS = 3
# Descent ends at a step that gains less than this share of what the steps have gained.
_LEAST_GAIN = 1e-3


def follow_mean_field(best: Incumbent, deadline: Deadline) -> Floats:
    """Offer the labels of mean field, and of its cooled beliefs. Returns the beliefs."""
    problem, passes = best.problem, deadline.share(0.5)
    is_dense = any(block.dense for block in problem.joint)
    best.use("mean field")
    run = MeanField(problem, 0.0, False)
    run.start({}, keep=True)
    for _ in range(_MOST_DENSE_ITERATIONS if is_dense else MOST_ITERATIONS):
        if passes.passed or run.step(last=False, watch=True) <= _TOLERANCE:
            break
    beliefs = run.beliefs.copy()
    if deadline.passed:
        best.offer(likeliest(problem, beliefs))
    else:
        best.offer(find_labels(problem, beliefs, 1.0, deadline=deadline))
    return beliefs


class Fields:
    """blocks: those that the local search knows only by their fields."""

    def __init__(self, best: Incumbent, blocks: Sequence[Block]) -> None:
        self.best, self.problem, self.layout = best, best.problem, best.problem.layout
        self.is_alone = len(blocks) == len(self.problem.joint)
        self.blocks = [copy.copy(b) if isinstance(b, DenseGaussian) else b for b in blocks]
        for block in self.blocks:
            if isinstance(block, DenseGaussian):
                block.self_term = (
                    False  # The energy has none, and it would hold each label in place.
                )
        self.random = np.random.default_rng(0)

    def _field(self, beliefs: Floats) -> Floats:
        field = self.problem.costs(beliefs.dtype).copy()
        for block in self.blocks:
            block.add_field(beliefs, np.arange(self.layout.count, dtype=np.int32), field)
        return field

    def cool(self, beliefs: Floats, deadline: Deadline) -> None:
        """Sharpen the beliefs by degrees, which finds lower labels than rounding them at once."""
        for temperature in _COOLING if self.is_alone else ():
            if deadline.passed:
                break
            field = self._field(beliefs)
            for family in self.layout.families.values():
                rows = family.rows_of(field)
                with np.errstate(invalid="ignore"):
                    weights = np.exp(
                        (rows.min(axis=1, keepdims=True, initial=np.inf) - rows) / temperature
                    )
                if np.isfinite(totals := weights.sum(axis=1, keepdims=True)).all():
                    family.rows_of(beliefs)[:] = weights / totals
        self.best.offer(likeliest(self.problem, beliefs))

    def _proposal(self, deadline: Deadline, like: Floats) -> Integers:
        labels = self.best.labels
        if not self.is_alone:
            return improve_labels(self.problem, labels, deadline)
        field = self._field(self.layout.one_hot(labels).astype(like.dtype))
        proposal, starts = likeliest(self.problem, -field), self.layout.starts[:-1]
        return np.where(field[starts + proposal] < field[starts + labels], proposal, labels)

    def descend(self, like: Floats, deadline: Deadline) -> None:
        """Every variable answers the others' present labels. Where they clash, only some move."""
        best, first = self.best, self.best.energy
        best.use("local search")
        while not deadline.passed:
            before, proposal = best.energy, self._proposal(deadline, like)
            for _ in range(_MOST_HALVINGS + 1):
                if deadline.passed or best.offer(proposal):
                    break
                proposal = np.where(self.random.random(len(proposal)) < 0.5, proposal, best.labels)
            first = best.energy if first == np.inf else first
            if not before - best.energy > _LEAST_GAIN * (first - best.energy):
                return
