"""The least that a function of sums can be while each sum stays in a range."""

from collections.abc import Callable

import numpy as np

from pgmvid.graph.sums.block import FunctionOfSums
from pgmvid.kernels.types import Floats, Integers

#: The least and the greatest value, in each case.
Range = tuple[Floats, Floats]
_RISING: dict[str, Callable[[Floats], Floats]] = {
    "exp": np.exp,
    "log": lambda x: np.log(np.maximum(x, 0)),
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "logit": lambda x: -np.log(1 / np.clip(x, 1e-9, 1 - 1e-9) - 1),
}


def least_values(block: FunctionOfSums, rows: Integers, low: Floats, high: Floats) -> Floats:
    """By interval arithmetic, so never too high. low, high: (cases, sums), for these rows."""
    registers: list[Range] = list(zip(low.T, high.T, strict=True))
    for op, a, b, c in block.formula.instructions:
        if op in ("constant", "lookup"):
            own = block.constants[:, slice(a, a + 1) if op == "constant" else slice(b, b + c)]
            found = own.min(axis=1)[rows], own.max(axis=1)[rows]
        elif op == "if":
            must, may = _truth(registers[a])
            found = _hull(
                *(
                    np.where(test, *ends)
                    for test in (must, may)
                    for ends in zip(registers[b], registers[c], strict=True)
                )
            )
        else:
            with np.errstate(all="ignore"):
                found = _apply(op, registers[a], registers[b])
        registers.append(
            (np.fmax(found[0], -np.inf), np.fmin(found[1], np.inf))
        )  # NaN says nothing.
    return registers[-1][0]


def _hull(*values: Floats) -> Range:
    return np.min(values, axis=0), np.max(values, axis=0)


def _truth(x: Range) -> Range:
    """1 where it must not be 0, and 1 where it may not be."""
    return 1.0 * ((x[0] > 0) | (x[1] < 0)), 1.0 * ((x[0] != 0) | (x[1] != 0))


def _unless(is_unknown: Floats, x: Range) -> Range:
    return np.where(is_unknown, -np.inf, x[0]), np.where(is_unknown, np.inf, x[1])


def _apply(op: str, x: Range, y: Range) -> Range:
    match op:
        case "+":
            return x[0] + y[0], x[1] + y[1]
        case "-":
            return x[0] - y[1], x[1] - y[0]
        case "neg":
            return -x[1], -x[0]
        case "*":
            return _hull(*(np.where((a == 0) | (b == 0), 0, a * b) for a in x for b in y))
        case "/" | "//":
            corners = (a / b if op == "/" else a // b for a in x for b in y)
            return _unless(_truth(y)[0] == 0, _hull(*corners))
        case "%":
            rises = (y[0] == y[1]) & (x[0] // y[0] == x[1] // y[0])
            low, high = np.minimum(y[0], 0), np.maximum(y[1], 0)
            return np.where(rises, x[0] % y[0], low), np.where(rises, x[1] % y[0], high)
        case "**":
            # It is monotonic on each side of 0, unless a negative base meets a varying power.
            bases = (*x, np.clip(0, *x))
            is_unknown = (x[0] < 0) & ((y[0] != y[1]) | ((y[0] < 0) & (x[1] >= 0)))
            return _unless(is_unknown, _hull(*(a**b for a in bases for b in y)))
        case "min" | "max":
            pick = np.minimum if op == "min" else np.maximum
            return pick(x[0], y[0]), pick(x[1], y[1])
        case "abs":
            return np.abs(np.clip(0, *x)), np.maximum(-x[0], x[1])
        case "<":
            return 1.0 * (x[1] < y[0]), 1.0 * (x[0] < y[1])
        case "<=":
            return 1.0 * (x[1] <= y[0]), 1.0 * (x[0] <= y[1])
        case ">" | ">=":
            return _apply(op.replace(">", "<"), y, x)
        case "==":
            return _apply("min", _apply("<=", x, y), _apply("<=", y, x))
        case "!=":
            return _apply("max", _apply("<", x, y), _apply("<", y, x))
        case "and" | "or":
            return _apply("min" if op == "and" else "max", _truth(x), _truth(y))
        case "not" | "require":
            must, may = _truth(x)
            price = 1.0 if op == "not" else np.inf
            return np.where(may, 0, price), np.where(must, 0, price)
    return _RISING[op](x[0]), _RISING[op](x[1])
