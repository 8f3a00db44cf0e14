"""A factor's least cost for each label of one variable, given the shares of the others."""

import math
from typing import Any

import numpy as np

from pgmvid.kernels.duals.factors import FULL, LINEAR, LISTED, SPARSE, Factors, smaller
from pgmvid.kernels.jit import helper, routine
from pgmvid.kernels.types import Floats

_U = np.uint64  # Numba checks every signed index for a negative value.


@helper
def size_of(f: Factors, entry: int) -> int:
    return f.starts[f.variables[entry] + 1] - f.starts[f.variables[entry]]


@routine
def _by_states(f: Factors, link: Any, table: Any, out: Floats) -> None:
    shares, weight = f.shares, f.weights[link.factor]
    slots = f.slots[f.row_starts[link.factor] : f.row_starts[link.factor + 1]]
    values, labels = f.values[table.values :], f.labels[table.labels :]
    arity, own = _U(len(slots)), _U(link.place)
    for label in range(len(out)):
        shares[_U(link.slot + label)], out[label] = 0.0, math.inf
    if table.kind == LISTED:
        for state in range(_U(table.states)):
            cost = weight * values[state]
            for place in range(arity):
                cost += shares[_U(slots[place]) + labels[state * arity + place]]
            label = labels[state * arity + own]
            out[label] = smaller(cost, out[label])
        return
    # A run of states differs only in the last variable.
    last, run = arity - _U(1), size_of(f, f.row_starts[link.factor + 1] - 1)
    inner = shares[slots[last] :]
    for state in range(0, table.states, run):
        base, part, at = 0.0, values[state:], _U(state) * arity
        for place in range(last):
            base += shares[_U(slots[place]) + labels[at + place]]
        if base == math.inf:
            continue
        if own == last:
            for step in range(run):
                out[step] = smaller(base + weight * part[step], out[step])
        else:
            least = math.inf
            for step in range(run):
                least = smaller(inner[step] + weight * part[step], least)
            out[labels[at + own]] = smaller(base + least, out[labels[at + own]])


@helper
def _sparse(f: Factors, table: Any, weight: float, own: int, given: Floats, out: Floats) -> None:
    numbers, places = f.values[table.numbers :], f.labels[table.places :]
    theirs, ours = numbers[len(out) * (1 - own) :], numbers[len(given) * own :]
    least = math.inf
    for label in range(len(given)):
        least = smaller(given[label] + weight * theirs[label], least)
    for label in range(len(out)):
        out[label] = least + weight * ours[label]
    values = numbers[len(out) + len(given) :]
    sources, targets = places[table.few * (1 - own) :], places[table.few * own :]
    for state in range(table.few):
        cost = given[sources[state]] + weight * values[state]
        out[targets[state]] = smaller(cost, out[targets[state]])


@helper
def _linear(slope: float, given: Floats, out: Floats) -> None:
    least = math.inf
    for label in range(len(out)):
        out[label] = least = smaller(given[label], least + slope)
    for label in range(len(out) - 1, -1, -1):
        out[_U(label)] = least = smaller(out[_U(label)], least + slope)


@routine
def _quadratic(slope: float, given: Floats, out: Floats, scratch: Floats) -> None:
    """The lower envelope of parabolas, after Felzenszwalb and Huttenlocher."""
    centres, begins, count = scratch, scratch[len(out) :], 0
    for label in range(len(out)):
        if given[label] == math.inf:
            continue
        begin = -math.inf
        while count:
            other = int(centres[count - 1])
            begin = ((given[label] - given[other]) / (slope * (label - other)) + label + other) / 2
            if begin > begins[count - 1] or count == 1:
                break
            count -= 1
        centres[count], begins[count] = label, begin
        count += 1
    at = 0
    for label in range(len(out)):
        while at + 1 < count and begins[at + 1] < label:
            at += 1
        centre = int(centres[at]) if count else label
        out[label] = given[centre] + slope * (label - centre) * (label - centre)


@helper
def least_costs(f: Factors, link: Any, out: Floats, scratch: Floats) -> None:
    """Leaves out the link's own share, which it may overwrite. scratch: twice as long as `out`."""
    table = f.tables[f.picks[link.factor]]
    if table.kind <= FULL:
        _by_states(f, link, table, out)
        return
    other, weight = f.row_starts[link.factor] + 1 - link.place, f.weights[link.factor]
    given = f.shares[f.slots[other] : f.slots[other] + size_of(f, other)]
    if table.kind == SPARSE:
        _sparse(f, table, weight, link.place, given, out)
        return
    least, slope = weight * f.values[table.numbers], weight * f.values[table.numbers + 1]
    if table.kind == LINEAR:
        _linear(slope, given, out)
    else:
        _quadratic(slope, given, out, scratch)
    cap = math.inf
    for cost in given:
        cap = smaller(cost, cap)
    cap += weight * f.values[table.numbers + 2]
    for label in range(len(out)):
        out[label] = smaller(out[label] + least, cap)
