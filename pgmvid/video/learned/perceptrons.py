"""A small dense network on a table of features."""

from dataclasses import dataclass

import numpy as np

from pgmvid.video.learned.layers import Pass, Value, Weights

# A feature counts as at most this many spreads from its mean, so new data cannot run away.
_FARTHEST = 5


@dataclass(frozen=True)
class Perceptron:
    mean: np.ndarray  # (features,)
    scale: np.ndarray  # (features,): 0 for one that never varied in training
    widths: list[int]
    weights: Weights

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.run(Pass(self.weights), features).data

    def run(self, net: Pass, features: np.ndarray) -> Value:
        standard = np.clip((features - self.mean) * self.scale, -_FARTHEST, _FARTHEST)
        return net.perceptron([Value(standard.astype(np.float32, copy=False), True)], self.widths)
