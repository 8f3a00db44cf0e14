"""Fit the learners of masks and of object probabilities. Both need only class labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pgmvid.video.learned.candidates import Candidates, find_candidates, weighted_means
from pgmvid.video.learned.layers import Pass, Weights
from pgmvid.video.learned.objects import Masker, ObjectLearner
from pgmvid.video.learned.perceptrons import Perceptron
from pgmvid.video.training.descent import cross_entropy_gradient, descend
from pgmvid.video.training.samples import Sample

TRUE_SHARE = 0.35
"""A hypothesis is true if its class has this share of the labelled pixels in its shape."""
MASK_STEPS, SCORE_STEPS = 3000, 600
MASK_WIDTHS = [96, 64]
MASK_DECAY = 0.3
BALANCE = -0.25
NOISE = 0.2

_ROWS_IN_STEP = 1024


def fit_objects(
    samples: Sequence[Sample],
    held: Sequence[Sample],
    classes: list[int],
    *,
    seed: int,
    advance: Callable[[], object],
) -> ObjectLearner | None:
    """`held` only calibrates. Returns None if no detection lies on labelled pixels."""
    described, held_described = (_described(each, classes) for each in (samples, held))
    if not any(sample.counts[rows.superpixel].any() for sample, rows in described):
        return None
    masker = _fit_masker(described, classes, seed, advance)
    features, is_true = _scored(described, masker)
    if not len(features):
        return None
    scorer = _fit_perceptron(
        features, np.c_[~is_true, is_true], 0, [16, 2], SCORE_STEPS, 3, seed, advance
    )
    features, is_true = _scored(held_described or described, masker)
    slope, intercept = fit_logistic(np.diff(scorer.logits(features))[:, 0], is_true)
    weights = scorer.weights | {
        "output": slope * scorer.weights["output"],
        "output.bias": slope * scorer.weights["output.bias"] + np.float32([0, intercept]),
    }
    return ObjectLearner(masker, replace(scorer, weights=weights))


def true_shares(sample: Sample, rows: Candidates) -> np.ndarray:
    """Each class's share of the labelled pixels in each track's shape: (tracks, classes)."""
    counts = sample.counts[rows.superpixel]
    labelled = counts.sum(axis=1)
    shares = counts / np.maximum(labelled, 1)[:, None]
    return weighted_means(rows.track, len(rows.track_features), labelled * rows.in_shape, shares)


def fit_logistic(scores: np.ndarray, is_true: np.ndarray) -> tuple[float, float]:
    """Platt's slope and intercept. With little data they stay near 1 and 0."""
    from scipy.optimize import minimize

    def loss(line: np.ndarray) -> float:
        logits = line[0] * scores.astype(float) + line[1]
        return (
            np.logaddexp(0, np.where(is_true, -logits, logits)).sum()
            + np.sum((line - (1, 0)) ** 2) / 20
        )

    slope, intercept = minimize(loss, np.array([1.0, 0.0])).x
    return float(slope), float(intercept)


def _described(samples: Sequence[Sample], classes: list[int]) -> list[tuple[Sample, Candidates]]:
    return [
        (sample, find_candidates(chunk.tracks, chunk.superpixels, chunk.supervoxels, classes))
        for sample in samples
        if (chunk := sample.chunk).tracks
    ]


def _fit_masker(
    described: Sequence[tuple[Sample, Candidates]],
    classes: list[int],
    seed: int,
    advance: Callable[[], object],
) -> Masker:
    counts = np.concatenate([sample.counts[rows.superpixel] for sample, rows in described])
    pixels = sum(sample.counts.sum(axis=0, dtype=float) for sample, _ in described)
    counts = counts * np.maximum(pixels / np.sum(pixels), 1e-3) ** BALANCE
    counts = np.c_[counts[:, classes], np.delete(counts, classes, axis=1).sum(axis=1)]
    # IoU counts each class alike, so the boxes of each kind get an equal say.
    kinds = sorted({track.classes for sample, _ in described for track in sample.chunk.tracks})
    kind = np.concatenate(
        [
            np.array([kinds.index(track.classes) for track in sample.chunk.tracks])[rows.track]
            for sample, rows in described
        ]
    )
    counts /= np.maximum(np.bincount(kind, counts.sum(axis=1)), 1)[kind, None] ** 0.75
    features = np.concatenate([rows.features for _, rows in described])
    evidence = np.concatenate([rows.evidence for _, rows in described])
    widths = [*MASK_WIDTHS, len(classes) + 1]
    return Masker(
        classes,
        _fit_perceptron(features, counts, evidence, widths, MASK_STEPS, MASK_DECAY, seed, advance),
    )


def _scored(
    described: Sequence[tuple[Sample, Candidates]], masker: Masker
) -> tuple[np.ndarray, np.ndarray]:
    """The features of each hypothesis that lies on labelled pixels, and whether it is true."""
    features, is_true = [], []
    for sample, rows in described:
        masks = masker.masks(rows, sample.chunk.tracks, sample.chunk.supervoxels)
        shares = true_shares(sample, rows)[masks.track]
        known = shares.any(axis=1)
        features.append(masks.features[known])
        is_true.append((shares[np.arange(len(shares)), masks.classes] >= TRUE_SHARE)[known])
    return np.concatenate(features), np.concatenate(is_true)


def _fit_perceptron(
    features: np.ndarray,
    counts: np.ndarray,
    base: np.ndarray | float,
    widths: list[int],
    steps: int,
    decay: float,
    seed: int,
    advance: Callable[[], object],
) -> Perceptron:
    """Learn what to add to the logits `base`. Rows are drawn in proportion to their counts."""
    mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 1e-4), 0)
    learner = Perceptron(mean.astype(np.float32), scale.astype(np.float32), widths, {})
    totals = counts.sum(axis=1, dtype=float)
    ends = np.cumsum(totals)
    bases = np.broadcast_to(base, counts.shape)

    def gradient(random: np.random.Generator) -> Weights:
        rows = np.searchsorted(ends, ends[-1] * np.sort(random.random(_ROWS_IN_STEP)), "right")
        noise = random.random((len(rows), len(spread)), np.float32) - np.float32(0.5)
        net = Pass(learner.weights, random)
        output = learner.run(net, features[rows] + noise * (NOISE * 12**0.5 * spread).astype("f"))
        shares = counts[rows] / totals[rows, None]
        return net.backward(
            output, cross_entropy_gradient(output.data + bases[rows], shares).astype("f")
        )

    descend(
        learner.weights,
        gradient,
        steps=steps,
        batch=1,
        rate=0.005,
        decay=decay,
        seed=seed,
        advance=advance,
    )
    return learner
