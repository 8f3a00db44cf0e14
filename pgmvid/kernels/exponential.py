"""The exponential of many doubles at once. NumPy takes them one at a time on most processors."""

import math

import numpy as np

from pgmvid.kernels.jit import loop
from pgmvid.kernels.lanes import LANES, NEGLIGIBLE, chance, fill, load, store
from pgmvid.kernels.types import Floats

_FEWEST, _ORDINARY = 2**13, NEGLIGIBLE[64]


@loop
def _exponentials(values: Floats, out: Floats) -> None:
    whole = len(values) // LANES * LANES
    for start in range(0, whole, LANES):
        lanes = load(values, start)
        store(out, start, chance(fill(lanes, 0.0) - lanes))
    for place in range(len(values)):
        if place >= whole or not abs(values[place]) < _ORDINARY:
            out[place] = math.exp(values[place])


def exp(values: Floats) -> Floats:
    if not (values.dtype == np.float64 and values.size >= _FEWEST and values.flags.carray):
        return np.exp(values)
    _exponentials(values.reshape(-1), (out := np.empty_like(values)).reshape(-1))
    return out
