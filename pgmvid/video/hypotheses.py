"""Tracks become object hypotheses: sets of supervoxels, and pairs that share some."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from pgmvid.video.supervoxels import Superpixels, Supervoxels
from pgmvid.video.tracks import Track, in_shape

# Bottoms that differ by this share of the boxes' height give odds of e to 1 on their order.
_BOTTOM_SPREAD = 0.1
_MOST_ORDER_LOGIT = 4
# Rarer classes count as this common, so that noise cannot favour one that is absent.
_LEAST_SHARE = 0.002


@dataclass(frozen=True)
class Hypotheses:
    """One object for each track and each class that it may have."""

    tracks: list[Track]  # (objects,)
    classes: np.ndarray  # (objects,)
    probability: np.ndarray  # (objects,)
    covers: np.ndarray  # (rows, 2): an object and a supervoxel
    pull: np.ndarray  # (rows,): how hard the object pulls the supervoxel to its class
    pairs: np.ndarray  # (pairs, 2): objects that share a supervoxel
    overlap: np.ndarray  # (pairs,): their IoU
    in_front: np.ndarray  # (pairs,): the probability that the first hides the second


def make_hypotheses(
    tracks: Sequence[Track],
    frames: Sequence[Superpixels],
    supervoxels: Supervoxels,
    least_probability: float,
) -> Hypotheses:
    """The untrained rule: a detection's own shape, with its score shared among its classes."""
    objects, probability = [], []
    for track in (track for track in tracks if track.score >= least_probability):
        covered = _covered(track, frames, supervoxels)
        if not len(covered):
            continue
        chances = track.score * _class_support(list(track.classes), covered, supervoxels)
        for number, chance in zip(track.classes, chances, strict=True):
            if chance >= least_probability:
                objects.append((track, number, covered))
                probability.append(chance)
    rows = [np.c_[np.full(len(each), m), each] for m, (_, _, each) in enumerate(objects)]
    covers = np.concatenate([np.zeros((0, 2), int), *rows])
    return pair_up(
        [track for track, _, _ in objects],
        np.array([number for _, number, _ in objects], int),
        np.array(probability),
        covers,
        np.ones(len(covers)),
        supervoxels,
    )


def pair_up(
    tracks: list[Track],
    classes: np.ndarray,
    probability: np.ndarray,
    covers: np.ndarray,
    pull: np.ndarray,
    supervoxels: Supervoxels,
) -> Hypotheses:
    """Find the objects that meet, and order each pair by the bottoms of its boxes."""
    shape = len(tracks), len(supervoxels.volume)
    volumes = sparse.csr_array((supervoxels.volume[covers[:, 1]], tuple(covers.T)), shape)
    shared = (volumes @ volumes.sign().T).tocsr()
    upper = sparse.triu(shared, k=1).tocoo()
    own = shared.diagonal()
    pairs = np.c_[upper.row, upper.col]
    overlap = upper.data / (own[upper.row] + own[upper.col] - upper.data)
    in_front = np.array([_in_front(tracks[m], tracks[n]) for m, n in pairs])
    return Hypotheses(tracks, classes, probability, covers, pull, pairs, overlap, in_front)


def common_boxes(first: Track, second: Track) -> np.ndarray:
    """Each one's mean box over the frames that they share, or else over its own: (2, 4)."""
    times = first.boxes.keys() & second.boxes.keys()
    boxes = ([track.boxes[time] for time in times or track.boxes] for track in (first, second))
    return np.array([sum(own) / len(own) for own in boxes])


def _class_support(classes: list[int], covered: np.ndarray, supervoxels: Supervoxels) -> np.ndarray:
    """The evidence for each class that a track may have, relative to the best, which gets 1.

    A network under-rates rare classes, so the evidence is divided by the root of their share.
    """
    evidence = np.log(supervoxels.class_probability[covered][:, classes]).mean(axis=0)
    evidence -= np.log(np.maximum(supervoxels.class_share[classes], _LEAST_SHARE)) / 2
    return np.exp(evidence - evidence.max())


def _covered(track: Track, frames: Sequence[Superpixels], supervoxels: Supervoxels) -> np.ndarray:
    """The supervoxels that lie mostly inside the track's shape."""
    inside = []
    for time, box in track.boxes.items():
        left, top, right, bottom = np.ceil(box - 0.5).astype(int)  # The pixels centred in it.
        across = (np.arange(left, right) + 0.5 - box[0]) / (box[2] - box[0])
        down = (np.arange(top, bottom) + 0.5 - box[1]) / (box[3] - box[1])
        shape = in_shape(track.masks[time], across, down[:, None])
        inside.append(
            supervoxels.members[time][frames[time].regions[top:bottom, left:right][shape]]
        )
    pixels = np.bincount(np.concatenate(inside), minlength=len(supervoxels.volume))
    return np.flatnonzero(2 * pixels > supervoxels.volume)


def _in_front(first: Track, second: Track) -> float:
    """Of two things on the ground, the one whose box ends lower is nearer."""
    if first.boxes.keys().isdisjoint(second.boxes):
        return 0.5
    a, b = common_boxes(first, second)
    height = (a[3] - a[1] + b[3] - b[1]) / 2
    odds = (a[3] - b[3]) / (_BOTTOM_SPREAD * height)
    return float(expit(np.clip(odds, -_MOST_ORDER_LOGIT, _MOST_ORDER_LOGIT)))
