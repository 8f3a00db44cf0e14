"""The `graph_cut` method: its options and its result."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgmvid.errors import DataError, suggest
from pgmvid.graph.connected import Connected
from pgmvid.inference.cuts.cutter import Ledger
from pgmvid.inference.cuts.descent import MOVES, Descent, Plan
from pgmvid.inference.cuts.forms import Forms, starting_labels
from pgmvid.inference.deadline import Deadline
from pgmvid.inference.iterate import check_number
from pgmvid.inference.minimum import Minimum, given_positions
from pgmvid.inference.problem import Problem
from pgmvid.inference.result import Result
from pgmvid.inference.search import find_labels
from pgmvid.kernels.types import Floats, Integers

Labelling = Result | Mapping[str, Any]


class CutResult(Minimum):
    """counts: the sums of each factor that got multipliers. optimal_for_counts: whether it is
    proven that no labels with those sums have a lower energy."""

    counts: dict[str, Floats]
    optimal_for_counts: bool
    #: Where its cuts ended, for a later run that is given it as `init`.
    flows: dict[Any, Floats]

    def _find_history(self) -> list[tuple[float, float]]:
        return super()._find_history() or [(self.energy, 0.0)]

    def _findings(self) -> list[str]:
        sums = "; ".join(
            f"{name} {' '.join(f'{n:g}' for n in v)}" for name, v in self.counts.items()
        )
        proof = "proven" if self.optimal_for_counts else "not proven"
        return super()._findings() + [f"counts: {sums} ({proof} optimal for them)"] * bool(sums)


def graph_cut(
    problem: Problem,
    *,
    init: Labelling | None = None,
    iterations: int | None = None,
    time_limit: float | None = None,
    moves: str = "auto",
    proposals: Sequence[Labelling] = (),
) -> CutResult:
    check_number("iterations", iterations, numbers.Integral, "a whole number from 0")
    if moves not in MOVES:
        raise DataError(f"There are no '{moves}' moves. {suggest(moves, MOVES)}")
    if isinstance(proposals, Result | Mapping):
        raise DataError("proposals must be a list of results or of dictionaries of labels.")
    forms, ledger = Forms.of(problem), Ledger(getattr(init, "flows", {}))
    cutter = forms.cutter(problem, Deadline(time_limit), ledger)
    start, *others = (
        starting_labels(problem, cutter, given_positions(problem.layout, given))
        for given in (init, *proposals)
    )
    plan = Plan(
        moves, math.inf if iterations is None else iterations, others, is_warm=init is not None
    )
    if forms.priced or forms.pinned or not all(form.is_whole for form in cutter.forms):
        from pgmvid.inference.cuts.constraints import constrain  # SciPy is slow to import.

        run, counts, is_best_for_counts = constrain(problem, forms, cutter, start, plan)
    else:
        run, counts, is_best_for_counts = Descent(cutter, start, plan).run(), {}, False
    labels = run.labels
    if any(block.hard for block in problem.joint) and problem.energy(labels) == math.inf:
        if run.bound == math.inf:
            raise problem.unsatisfiable()
        labels, is_best_for_counts = _mended(problem, forms, run), False
    result = CutResult(
        problem, "graph_cut", labels, run.bound, list(ledger.used), run.steps, not run.is_cut_short
    )
    result.counts = {name: measure(labels) for name, measure in counts.items()}
    result.optimal_for_counts = is_best_for_counts or run.is_proven
    result.flows = {key: flow for key, flow in ledger.flows.items() if "whole" in key}  # type: ignore[operator]
    return result


def _mended(problem: Problem, forms: Forms, run: Descent) -> Integers:
    """Where moves cannot meet the constraints, backtracking does, or proves that nothing can."""
    run.cutter.ledger.used["backtracking"] = None
    beliefs = (problem.layout.one_hot(run.labels) + 0.01) * (problem.costs() < np.inf)
    for family in problem.layout.families.values():
        family.rows_of(beliefs)[:] /= family.rows_of(beliefs).sum(axis=1, keepdims=True)
    if any(isinstance(b, Connected) and b.expectation(beliefs) == math.inf for b in forms.pinned):
        raise problem.unsatisfiable()
    labels = find_labels(problem, beliefs, 1.0)
    if forms.priced or forms.pinned:
        run.steps.append((problem.energy(labels), float(np.mean(labels != run.labels))))
        return labels
    return labels if not run.offer(labels) else run.run().labels
