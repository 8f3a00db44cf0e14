"""Runs of simulated annealing, each longer than the last."""

from collections.abc import Iterator

import numpy as np

from pgmvid.inference.deadline import Deadline
from pgmvid.inference.decoding import WORK_IN_A_SECOND
from pgmvid.inference.problem import Problem, total_sums
from pgmvid.kernels.annealing import anneal
from pgmvid.kernels.types import Floats, Integers

_FIRST_ROUNDS, _GROWTH = 30, 1.25
# Temperatures, as shares of a variable's mean margin. Runs start from each of the first in turn.
_HOTTEST, _COLDEST = (0.5, 0.15, 1.0), 0.01
_WORK_IN_A_CALL = 2**20


class Annealing:
    """For a problem whose every block has a local form."""

    def __init__(self, problem: Problem, labels: Integers) -> None:
        self.labels, self.variables = labels.copy(), problem.free
        self.network = problem.local_network(self.labels)[0]
        self.seed, self.costs = np.zeros(1, np.uint64), np.empty((2, problem.layout.widest))
        links = len(self.network.rows) + sum(8 * b.sums.lengths.sum() for b in problem.functions)
        self.work = (links + len(labels)) * (4 + problem.layout.widest) / 4 + 1
        self.margin, self.runs = 0.0, 0

    def _cool(self, temperatures: Floats, penalty: float, deadline: Deadline) -> float:
        rounds, margins = max(int(_WORK_IN_A_CALL / self.work), 1), 0.0
        runs = np.array_split(self.variables, int(self.work / _WORK_IN_A_CALL) + 1)
        for start in range(0, len(temperatures), rounds):
            margins = 0.0
            for run in runs:
                deadline.check()
                some = temperatures[start : start + rounds]
                margins += anneal(
                    self.network, self.labels, run, some, penalty, self.seed, self.costs
                )
        return margins

    def ends(self, start: Integers, deadline: Deadline) -> Iterator[Integers]:
        """The last labels of as many runs as there is time for."""
        while (affordable := deadline.left * WORK_IN_A_SECOND / self.work) >= _FIRST_ROUNDS:
            self.labels[:] = start
            total_sums(self.network, self.labels)
            if not self.margin:
                margins = self._cool(np.full(1, 1e-30), 0.0, deadline)
                self.margin = margins / max(len(self.variables), 1) or 1.0
            rounds = int(min(_FIRST_ROUNDS * _GROWTH ** min(self.runs, 50), affordable))
            temperatures = np.geomspace(_HOTTEST[self.runs % len(_HOTTEST)], _COLDEST, rounds)
            temperatures[-2:] = 1e-9
            self.runs += 1
            self._cool(self.margin * temperatures, self.margin**2 / 2, deadline)
            yield self.labels.copy()
