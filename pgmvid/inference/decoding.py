"""From beliefs to labels that meet the constraints, by arc consistency and backtracking."""

import numpy as np

from pgmvid.graph.sums.automaton import FEW_STATES
from pgmvid.inference.deadline import Deadline
from pgmvid.inference.problem import Problem
from pgmvid.kernels import propagation
from pgmvid.kernels.incidence import join_components
from pgmvid.kernels.propagation import FOUND, IMPOSSIBLE, WORK, Domains
from pgmvid.kernels.terms import Network
from pgmvid.kernels.types import Floats, Integers

# Work is counted in table entries read.
_DECODE_WORK, _FIRST_DECODE_WORK = 300_000_000, 100_000
#: At least, on any machine that is not very busy.
WORK_IN_A_SECOND = 40_000_000


def domains_of(network: Network, tables: int) -> Domains:
    """tables: how many of the network's first terms are the tables to keep consistent."""
    entries = network.terms.variables[: network.terms.row_starts[tables]]
    return Domains(
        hard_ends=network.first[:-1] + np.bincount(entries, minlength=len(network.sizes)),
        allowed=network.costs < np.inf,
        supported=np.zeros(len(network.costs), bool),
        trail=np.empty(len(network.costs), np.int64),
        waiting=np.empty(tables, np.int32),
        is_waiting=np.zeros(tables, bool),
        conflicts=np.zeros(len(network.sizes)),
        counts=np.zeros(3, np.int64),
    )


def consistent_domains(problem: Problem, network: Network) -> Domains:
    """For a network of hard tables alone: what arc consistency leaves, or else the error."""
    domains = domains_of(network, len(network.terms.weights))
    if (failed := propagation.propagate_all(network, domains)) >= 0:
        raise problem.unsatisfiable(int(network.terms.variables[network.terms.row_starts[failed]]))
    return domains


class Decoder:
    """Takes the hard tables, and the wide constraints that are chains of a few states."""

    def __init__(self, problem: Problem, effort: float, deadline: Deadline) -> None:
        self.problem, self.effort, self.deadline = problem, max(effort, 1.0), deadline
        terms = [block.terms() for block in problem.passing_tables if block.hard]
        chains = [block.automaton for block in problem.functions if block.hard and block.automaton]
        chains = [chain for chain in chains if chain.states <= FEW_STATES]
        self.variables = np.empty(0, np.int32)
        if not terms and not chains:
            return
        costs, sizes = [problem.costs()], np.empty(0, np.int32)
        for chain in chains:
            links, link_costs = chain.as_tables(problem.layout.count + len(sizes))
            terms.append(links)
            costs.append(link_costs.ravel())
            sizes = np.append(sizes, np.full(len(link_costs), chain.states, np.int32))
        self.network = network = problem.network(terms, np.concatenate(costs), sizes)
        self.domains = consistent_domains(problem, network)
        self.variables = np.flatnonzero(np.diff(network.first)[: problem.layout.count]).astype(
            np.int32
        )
        self.roots = np.arange(len(network.sizes), dtype=np.int32)
        join_components(network.terms.row_starts, network.terms.variables, self.roots)

    def decode(self, beliefs: Floats, labels: Integers) -> bool:
        """Most confident first. Where that stalls, start again from where the dead ends were.

        labels: the likeliest ones, to be changed. Returns whether it found a way.
        """
        if not len(left := self.variables):
            return True
        network, domains, roots, work = self.network, self.domains, self.roots, _FIRST_DECODE_WORK
        beliefs = beliefs.astype(np.float64, copy=False)
        confidence = beliefs[self.problem.layout.starts[:-1] + labels]
        limit = domains.counts[WORK] + min(
            _DECODE_WORK * self.effort, self.deadline.left * WORK_IN_A_SECOND / 2
        )
        while len(left) and (work <= 2 * _FIRST_DECODE_WORK or domains.counts[WORK] < limit):
            order = left[np.lexsort((-confidence[left], -domains.conflicts[left], roots[left]))]
            starts = np.append(np.flatnonzero(np.diff(roots[order], prepend=-1)), len(order))
            marks, outcomes = np.empty(len(order), np.int64), np.empty(len(starts) - 1, np.int64)
            propagation.decode(
                network, domains, order, starts, beliefs, labels, work, marks, outcomes
            )
            if (outcomes == IMPOSSIBLE).any():
                raise self.problem.unsatisfiable(
                    int(order[starts[np.argmax(outcomes == IMPOSSIBLE)]])
                )
            left, work = order[np.repeat(outcomes != FOUND, np.diff(starts))], work * 2
        return not len(left)
