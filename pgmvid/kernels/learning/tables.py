"""Slopes in the coefficients of table factors. See `kernels.tables` for their layout."""

from pgmvid.kernels.jit import loop
from pgmvid.kernels.tables import TableArrays, advance
from pgmvid.kernels.types import Floats, Integers


@loop
def add_field_slopes(
    tables: TableArrays,
    starts: Integers,
    beliefs: Floats,
    slopes: Floats,
    in_values: Floats,
    in_weights: Floats,
    digits: Integers,
) -> None:
    """Add the gradient of the sum of `slopes` times the tables' field under `beliefs`."""
    scope, shape, values, picks, weights = tables
    for row in range(len(scope)):
        pick, owner = picks[min(row, len(picks) - 1)], min(row, len(weights) - 1)
        table, target, weight, total = values[pick], in_values[pick], weights[owner], 0.0
        if len(shape) == 2:
            first, second = starts[scope[row, 0]], starts[scope[row, 1]]
            for a in range(shape[0]):
                belief, slope = beliefs[first + a], slopes[first + a]
                for b in range(shape[1]):
                    share = belief * slopes[second + b] + slope * beliefs[second + b]
                    target[a * shape[1] + b] += weight * share
                    total += table[a * shape[1] + b] * share
        else:
            for state in range(len(table)):
                chance, share = 1.0, 0.0
                for slot in range(len(shape)):
                    at = starts[scope[row, slot]] + digits[slot]
                    chance, share = chance * beliefs[at], share * beliefs[at] + chance * slopes[at]
                target[state] += weight * share
                total += table[state] * share
                advance(digits, shape)
        in_weights[owner] += total
