"""Tracks become hypotheses with learned masks and calibrated probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from pgmvid.video.hypotheses import Hypotheses, pair_up
from pgmvid.video.learned.candidates import Candidates, find_candidates, weighted_means
from pgmvid.video.learned.perceptrons import Perceptron
from pgmvid.video.supervoxels import Superpixels, Supervoxels
from pgmvid.video.tracks import Track

STRAY_COST = 1.5
"""A pull also makes up for about this cost, which object classes pay everywhere."""
LEAST_CHANCE = 0.2
_PULLS = 0.05, 10


@dataclass(frozen=True)
class Masks:
    """An object for each track and class that has supervoxels."""

    track: np.ndarray  # (objects,)
    classes: np.ndarray  # (objects,)
    features: np.ndarray  # (objects, features): for the scorer
    covers: np.ndarray  # (rows, 2): an object and a supervoxel
    pull: np.ndarray  # (rows,): how far the box raises the log odds of the object's class


@dataclass(frozen=True)
class Masker:
    """Gives each superpixel near a box the probability of each object class."""

    classes: list[int]
    learner: Perceptron  # corrects `Candidates.evidence`

    def masks(self, rows: Candidates, tracks: Sequence[Track], supervoxels: Supervoxels) -> Masks:
        chances = softmax(rows.evidence + self.learner.logits(rows.features), axis=1)
        count = len(supervoxels.volume)
        codes, cover = np.unique(rows.track * count + rows.supervoxel, return_inverse=True)
        track, unit = np.divmod(codes, count)
        lift = _odds(chances) - _odds(np.exp(rows.evidence))
        means = weighted_means(cover, len(codes), rows.area, np.c_[lift, chances])
        # Where a supervoxel has left the box, the box says nothing for it.
        inside = np.bincount(cover, rows.area, len(codes)) / supervoxels.volume[unit]
        lift, chance = np.hsplit(means, 2)

        parts = []
        objects = 0
        for column, number in enumerate(self.classes):
            allowed = np.array([number in each.classes for each in tracks])
            kept = allowed[track] & (inside * chance[:, column] > LEAST_CHANCE)
            owners, owner = np.unique(track[kept], return_inverse=True)
            pull = np.clip(inside[kept] * (lift[kept, column] + STRAY_COST), *_PULLS)
            features = _describe_masks(rows, chances, column, supervoxels)[owners]
            covers = np.c_[objects + owner, unit[kept]]
            parts.append((owners, np.full(len(owners), number), features, covers, pull))
            objects += len(owners)
        return Masks(*(np.concatenate(column) for column in zip(*parts, strict=True)))


@dataclass(frozen=True)
class ObjectLearner:
    masker: Masker
    scorer: Perceptron  # the logits of false and of true

    def probability(self, features: np.ndarray) -> np.ndarray:
        return expit(np.clip(np.diff(self.scorer.logits(features))[:, 0], -9, 9).astype(float))

    def hypotheses(
        self,
        tracks: Sequence[Track],
        frames: Sequence[Superpixels],
        supervoxels: Supervoxels,
        least_probability: float,
    ) -> Hypotheses:
        rows = find_candidates(tracks, frames, supervoxels, self.masker.classes)
        masks = self.masker.masks(rows, tracks, supervoxels)
        probability = self.probability(masks.features)
        kept = probability >= least_probability
        owner, unit = masks.covers.T
        covers = np.c_[(np.cumsum(kept) - 1)[owner], unit][kept[owner]]
        return pair_up(
            [tracks[number] for number in masks.track[kept]],
            masks.classes[kept],
            probability[kept],
            covers,
            masks.pull[kept[owner]],
            supervoxels,
        )


def _odds(chances: np.ndarray) -> np.ndarray:
    return logit(np.clip(chances, 1e-5, 1 - 1e-5))


def _describe_masks(
    rows: Candidates, chances: np.ndarray, column: int, supervoxels: Supervoxels
) -> np.ndarray:
    """For each track under one class: its boxes, and its mask's size, looks and edges."""
    count, chance = len(rows.track_features), chances[:, column]
    evidence, colour = np.exp(rows.evidence[:, column]), supervoxels.colour[rows.supervoxel]
    rival = np.delete(chances[:, :-1], column, axis=1).sum(axis=1)

    def means(weight: np.ndarray, *values: np.ndarray) -> np.ndarray:
        return weighted_means(rows.track, count, rows.area * weight, np.column_stack(values))

    own, other = means(chance, colour), means(1 - chance, colour)
    return np.column_stack(
        [
            rows.track_features,
            np.tile(np.arange(chances.shape[1] - 1) == column, (count, 1)),
            means(rows.in_shape, chance, evidence, rival),
            means(~rows.in_shape, chance, evidence),
            means(chance, chance, evidence, rows.place[:, 1], 1 - abs(rows.place)),
            own[:, 0],
            np.log1p(abs(own - other)),
        ]
    )
