"""A small U-shaped network over a frame's cells, which each superpixel reads at its centre."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from pgmvid.kernels.texture import CELL
from pgmvid.video.learned.features import Features, sampling
from pgmvid.video.learned.layers import Pass, Value, Weights

_HEAD = (96, 64)
_LEAST_LOG_PROBABILITY = -12


@dataclass(frozen=True)
class Hints:
    """Supplied logits, as log probabilities."""

    cells: np.ndarray  # (rows, columns, classes), on a grid of double cells
    units: np.ndarray  # (superpixels, classes)

    @classmethod
    def of(cls, cells: np.ndarray, units: np.ndarray) -> "Hints":
        return cls(floored(cells), floored(units))


@dataclass(frozen=True)
class ContextNetwork:
    """Level k has cells of 4 * 2^k pixels, `widths[k]` channels, and `depths[k]` convolutions on
    the way down. Each has one more on the way up."""

    class_count: int
    widths: list[int]
    depths: list[int]
    weights: Weights

    def logits(self, features: Features, hints: Hints | None) -> np.ndarray:
        """(superpixels, classes)."""
        return self.run(Pass(self.weights), features, hints).data

    def run(self, net: Pass, features: Features, hints: Hints | None) -> Value:
        grids: list[Value] = []
        for level, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            inputs = [net.fold(net.relu(grids[-1])) if grids else Value(features.cells, True)]
            if level == 1 and hints:
                inputs.append(Value(squashed(hints.cells), True))
            grid = net.dense(f"enter{level}", inputs, width, 1.4)
            for step in range(depth):
                grid = net.residual(f"down{level}.{step}", grid)
            grids.append(grid)
        for level in reversed(range(len(grids) - 1)):
            coarse = net.dense(f"return{level}", [net.relu(grids[level + 1])], self.widths[level])
            grids[level] = net.residual(f"up{level}", net.add_doubled(grids[level], coarse))

        inputs = [Value(features.units, True)]
        for level, grid in enumerate(grids[:2]):
            inputs.append(
                net.sample(grid, sampling(features.centre, grid.data.shape, CELL << level))
            )
        if hints:
            inputs.append(Value(squashed(hints.units), True))
        output = net.perceptron(inputs, [*_HEAD, self.class_count])
        if hints:
            output.data += hints.units  # It learns a correction.
        return output


def floored(logits: np.ndarray) -> np.ndarray:
    """Log probabilities over the last axis, with none so low that a learner cannot undo it."""
    return np.maximum(log_softmax(logits, axis=-1), _LEAST_LOG_PROBABILITY).astype(np.float32)


def squashed(log_probability: np.ndarray) -> np.ndarray:
    """From -1 to 3, with most of that range for the likely classes."""
    return 4 * np.exp(log_probability / 3) - 1
