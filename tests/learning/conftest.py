import numpy as np
import pytest


@pytest.fixture
def blobs():
    """Noisy costs for three classes on grids of different sizes, with their true labels."""
    rng, examples = np.random.default_rng(0), []
    for rows in (3, 4, 5):
        truth = np.kron(rng.integers(3, size=(rows, 4)), np.ones((6, 6), int))
        examples.append(
            ({"cost": rng.normal(size=(*truth.shape, 3)) * 0.7 - np.eye(3)[truth]}, truth)
        )
    return examples
