"""Grow a random forest with scikit-learn, and keep only its arrays."""

from collections.abc import Callable

import numpy as np

from pgmvid.kernels.threads import get_threads
from pgmvid.video.learned.forests import Forest


def grow_forest(
    features: np.ndarray,
    classes: np.ndarray,
    class_count: int,
    *,
    trees: int,
    seed: int,
    weights: np.ndarray | None = None,
    advance: Callable[[], object] = lambda: None,
    **options: float | None,
) -> Forest:
    """`options` are those of `RandomForestClassifier`."""
    from sklearn.ensemble import RandomForestClassifier

    threads = get_threads()
    grower = RandomForestClassifier(warm_start=True, random_state=seed, n_jobs=threads, **options)
    for grown in range(trees):  # A few at a time, so that Ctrl-C is heard.
        if grown % threads == 0:
            grower.set_params(n_estimators=min(grown + threads, trees))
            grower.fit(features, classes, weights)
        advance()

    parts = [each.tree_ for each in grower.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in parts[:-1])])
    children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in parts])
    offsets = np.repeat(roots, [tree.node_count for tree in parts])[:, None]
    shares = np.zeros((len(children), class_count), np.float32)
    shares[:, grower.classes_] = np.concatenate([tree.value[:, 0] for tree in parts])
    return Forest(
        roots=roots,
        feature=np.concatenate([np.maximum(tree.feature, 0) for tree in parts]),
        threshold=np.concatenate([tree.threshold for tree in parts]),
        children=np.where(children < 0, np.arange(len(children))[:, None], children + offsets),
        shares=shares,
        depth=max(tree.max_depth for tree in parts),
    )
