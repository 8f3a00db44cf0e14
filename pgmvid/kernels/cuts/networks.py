"""Fill flow networks, from a list of edges or from a grid's tables.

Any flow along an edge only rewrites the energy (Kohli and Torr, 2005). So an edge can start with
the lean that an earlier solve left it: half the difference between its two residuals.
"""

from typing import NamedTuple

from pgmvid.kernels.cuts.flow import Network, at
from pgmvid.kernels.cuts.quadratic import Move, pair_form
from pgmvid.kernels.jit import helper, loop
from pgmvid.kernels.types import Floats, Integers

NO_ARC = -1


@helper
def _clamped(residual: float, total: float) -> float:
    """Within an edge's capacity. What only rounding keeps from an end goes to that end."""
    margin = total * 1e-12
    return 0.0 if residual <= margin else total if residual >= total - margin else residual


@loop
def fill_lists(g: Network, ends: Integers, prices: Floats, leans: Floats, arcs: Integers) -> int:
    """Lay out the arcs, and note each edge's first in `arcs`. `g.first` starts as zeros, and the
    first edges have `leans`. Returns the greatest distance between the ends of an arc."""
    reach = 0
    for edge in range(len(ends)):
        if prices[edge, 0] + prices[edge, 1] > 0:
            g.first[at(ends[edge, 0])] += 1
            g.first[at(ends[edge, 1])] += 1
            reach = max(reach, abs(ends[edge, 0] - ends[edge, 1]))
    for node in range(1, len(g.first)):
        g.first[node] += g.first[node - 1]
    for edge in range(len(ends) - 1, -1, -1):
        u, v, forward = at(ends[edge, 0]), at(ends[edge, 1]), prices[edge, 0]
        total = max(forward + prices[edge, 1], 0)
        left = min(max(forward, 0), total)
        if edge < len(leans):
            left = _clamped(total / 2 - leans[edge], total)
        g.excess[u] -= forward - left
        g.excess[v] += forward - left
        arcs[edge] = NO_ARC
        if total > 0:
            g.first[u] -= 1
            g.first[v] -= 1
            arc, sister = at(g.first[u]), at(g.first[v])
            g.heads[arc], g.sisters[arc], g.residual[arc] = v, sister, left
            g.heads[sister], g.sisters[sister], g.residual[sister] = u, arc, total - left
            arcs[edge] = arc
    return reach


@loop
def read_leans(g: Network, arcs: Integers, leans: Floats) -> None:
    for edge in range(len(leans)):
        arc = arcs[edge]
        leans[edge] = 0 if arc == NO_ARC else (g.residual[g.sisters[arc]] - g.residual[arc]) / 2


class Direction(NamedTuple):
    """The edges from `width` consecutive nodes at each of `firsts`, along one of a grid's `way`s.
    Weights and picks are in that order, or one for all. values: flat, of `shape` for each table."""

    firsts: Integers
    width: int
    way: int
    weights: Floats
    picks: Integers
    values: Floats
    shape: tuple[int, int]


@loop
def fill_excess(
    excess: Floats, costs: Floats, move: Move, first_node: int, start: int, stop: int
) -> None:
    """costs: (variables, labels) of the family that begins at `first_node`."""
    for node in range(max(start, first_node), min(stop, first_node + len(costs))):
        row, first, second = at(node - first_node), move.first[at(node)], move.second[at(node)]
        gap = float(costs[row, at(second)]) - float(costs[row, at(first)])
        excess[at(node)] = gap if first != second else 0.0


@loop
def fill_direction(
    g: Network, earlier: Floats, edges: Direction, move: Move, start: int, stop: int
) -> bool:
    """Add the edges that leave the nodes from `start` to `stop`. earlier: residuals to lean by.

    Returns whether all are submodular.
    """
    step, degree, values, labels = g.steps[edges.way], len(g.steps), edges.values, edges.shape[1]
    has_weights, has_picks, least = len(edges.weights) > 1, len(edges.picks) > 1, 0.0
    for line in range(len(edges.firsts)):
        origin = edges.firsts[line]
        for u in range(max(origin, start), min(origin + edges.width, stop)):
            row, v = line * edges.width + u - origin, u + step
            weight = edges.weights[at(row * has_weights)]
            place = edges.picks[at(row * has_picks)] * edges.shape[0]
            top, bottom = (
                (place + move.first[at(u)]) * labels,
                (place + move.second[at(u)]) * labels,
            )
            left, right = move.first[at(v)], move.second[at(v)]
            half, forward, backward = pair_form(
                weight * values[at(top + left)],
                weight * values[at(top + right)],
                weight * values[at(bottom + left)],
                weight * values[at(bottom + right)],
            )
            total, arc, sister = (
                forward + backward,
                u * degree + edges.way,
                v * degree + edges.way + 1,
            )
            least = min(least, total)
            kept = _clamped((total - earlier[at(sister)] + earlier[at(arc)]) / 2, total)
            g.residual[at(arc)], g.residual[at(sister)] = kept, total - kept
            g.excess[at(u)] += half - forward + kept
            g.excess[at(v)] += half + forward - kept
    return least == 0
