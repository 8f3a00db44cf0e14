"""A random forest as plain arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one list. Both children of a leaf are the leaf itself."""

    roots: np.ndarray  # (trees,)
    feature: np.ndarray  # (nodes,)
    threshold: np.ndarray  # (nodes,): a feature above it leads to the second child
    children: np.ndarray  # (nodes, 2)
    shares: np.ndarray  # (nodes, classes)
    depth: int

    def probability(self, features: np.ndarray) -> np.ndarray:
        """features: (rows, features). Returns (rows, classes)."""
        flat = features.astype(np.float32).ravel()
        starts = np.arange(len(features)) * features.shape[1]
        nodes = np.repeat(self.roots[:, None], len(features), axis=1)
        for _ in range(self.depth):
            above = flat[starts + self.feature[nodes]] > self.threshold[nodes]
            nodes = self.children.ravel()[2 * nodes + above]
        return self.shares[nodes].mean(axis=0)
