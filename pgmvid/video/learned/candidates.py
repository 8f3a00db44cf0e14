"""The superpixels in and around each track's boxes, described for the learner that picks masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit

from pgmvid.video.learned.context import squashed
from pgmvid.video.supervoxels import STANDARD_AREA, Superpixels, Supervoxels
from pgmvid.video.tracks import Track, box_intersections, box_overlaps, in_shape

# Around a box: a share of its size, and standard pixels.
_MARGIN_SHARE, _MARGIN = 0.08, 3
_LIGHTNESS_STEPS = np.array([6, 12, 20, 30, 42, 56, 75])
_CHROMA_STEPS = np.array([-3, 3])
COLOUR_BINS = (len(_LIGHTNESS_STEPS) + 1) * (len(_CHROMA_STEPS) + 1) ** 2


@dataclass(frozen=True)
class Candidates:
    """A row for each superpixel near each box."""

    track: np.ndarray  # (rows,)
    superpixel: np.ndarray  # (rows,): numbered through all the frames
    supervoxel: np.ndarray  # (rows,)
    area: np.ndarray  # (rows,)
    in_shape: np.ndarray  # (rows,): whether it is centred in the detection's own mask
    place: np.ndarray  # (rows, 2): from -1 to 1 over the box
    evidence: np.ndarray  # (rows, object classes + 1): log probabilities; the last is of the rest
    features: np.ndarray  # (rows, features)
    track_features: np.ndarray  # (tracks, features)


def find_candidates(
    tracks: Sequence[Track],
    frames: Sequence[Superpixels],
    supervoxels: Supervoxels,
    object_classes: Sequence[int],
) -> Candidates:
    """There must be a track. The frames' logits must be log probabilities."""
    may_be = np.array([[number in track.classes for number in object_classes] for track in tracks])
    scores = np.array([track.score for track in tracks])
    firsts = np.cumsum([0, *(len(frame.area) for frame in frames)])
    parts = []
    of_tracks: list[list[np.ndarray]] = [[] for _ in tracks]
    for time, frame in enumerate(frames):
        present = np.flatnonzero([time in track.boxes for track in tracks])
        if not len(present):
            continue
        boxes = np.array([tracks[number].boxes[time] for number in present])
        box, unit, place = _near(boxes, frame)
        ends = np.searchsorted(box, np.arange(1, len(present)))
        masks = [tracks[number].masks[time] for number in present]
        shape = np.concatenate(
            [
                in_shape(mask, *(own.T + 1) / 2)
                for mask, own in zip(masks, np.split(place, ends), strict=True)
            ]
        )
        chances = np.exp(frame.logits[unit])
        objects = chances[:, object_classes]
        rest = np.delete(chances, object_classes, axis=1).sum(axis=1)
        evidence = np.log(np.maximum(np.c_[objects, rest], 1e-6))

        of_boxes = _describe_boxes(boxes, scores[present], may_be[present], frame.regions.shape)
        support = (objects * may_be[present][box]).sum(axis=1)
        claims = scores[present, None] * may_be[present]
        features = np.column_stack(
            [
                of_boxes[box],
                _describe_fit(boxes[box], place, frame, unit),
                shape,
                _describe_looks(box, len(boxes), unit, shape, support, frame),
                _rival_claims(box, unit, claims, shape, len(frame.area)),
                evidence,
            ]
        ).astype(np.float32)
        members = supervoxels.members[time][unit]
        area = frame.area[unit]
        parts.append(
            (present[box], firsts[time] + unit, members, area, shape, place, evidence, features)
        )
        for number, row in zip(present, of_boxes, strict=True):
            of_tracks[number].append(row)
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return Candidates(*columns, np.array([np.mean(rows, axis=0) for rows in of_tracks]))


def colour_bins(colour: np.ndarray) -> np.ndarray:
    """The histogram bin of each CIE-Lab colour."""
    lightness = np.searchsorted(_LIGHTNESS_STEPS, colour[:, 0])
    a, b = np.searchsorted(_CHROMA_STEPS, colour[:, 1:]).T
    return (lightness * (len(_CHROMA_STEPS) + 1) + a) * (len(_CHROMA_STEPS) + 1) + b


def weighted_means(
    group: np.ndarray, count: int, weight: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The mean of the rows of `values` in each group, or 0 for a group with no weight."""
    shares = weight / np.maximum(np.bincount(group, weight, count), 1e-9)[group]
    return (
        sparse.csc_array((shares, group, np.arange(len(group) + 1)), (count, len(group))) @ values
    )


def _to_standard(shape: tuple[int, ...]) -> float:
    return (STANDARD_AREA / (shape[0] * shape[1])) ** 0.5


def _near(boxes: np.ndarray, frame: Superpixels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box and superpixel that is centred near it, and where in the box that centre is."""
    middle, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    reach = half * (1 + 2 * _MARGIN_SHARE) + _MARGIN / _to_standard(frame.regions.shape)
    centre = frame.centre + 0.5
    x, y = np.ascontiguousarray(centre.T)
    low, high = (middle - reach)[..., None], (middle + reach)[..., None]
    box, unit = np.nonzero((x > low[:, 0]) & (x < high[:, 0]) & (y > low[:, 1]) & (y < high[:, 1]))
    return box, unit, (centre[unit] - middle[box]) / half[box]


def _describe_boxes(
    boxes: np.ndarray, scores: np.ndarray, may_be: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Each box's score, classes, size and place, and how other boxes lie on it."""
    size = boxes[:, 2:] - boxes[:, :2]
    within = boxes / np.tile(shape[::-1], 2)
    others = 1 - np.eye(len(boxes))
    alike = (may_be[:, None] == may_be).all(axis=2)
    overlap = box_overlaps(boxes, boxes) * others
    covered = box_intersections(boxes, boxes) / size.prod(axis=1)[:, None] * others
    stronger = alike & (scores > scores[:, None])
    # A rider has a box of another kind on it, and lower down.
    foreign = (np.sqrt(overlap) * ~alike * scores)[..., None] * may_be
    lower = (boxes[:, 1] + boxes[:, 3]) > (boxes[:, 1] + boxes[:, 3])[:, None]
    return np.column_stack(
        [
            scores,
            logit(np.clip(scores, 1e-3, 1 - 1e-3)),
            may_be,
            np.log(size * _to_standard(shape)),
            np.log(size[:, 0] / size[:, 1]),
            within[:, 3],
            np.minimum(np.minimum(within[:, 0], 1 - within[:, 2]), 0.05),
            (overlap * stronger).max(axis=1),
            (covered * stronger).max(axis=1),
            (overlap * alike * scores).max(axis=1),
            (foreign * lower[..., None]).max(axis=1),
            (foreign * ~lower[..., None]).max(axis=1),
        ]
    )


def _describe_fit(
    boxes: np.ndarray, place: np.ndarray, frame: Superpixels, unit: np.ndarray
) -> np.ndarray:
    """How each superpixel lies in its box."""
    extent = frame.extent[unit]
    size, own = boxes[:, 2:] - boxes[:, :2], extent[:, 2:] - extent[:, :2]
    common = np.minimum(extent[:, 2:], boxes[:, 2:]) - np.maximum(extent[:, :2], boxes[:, :2])
    depth = (1 - abs(place)) * size / 2 * _to_standard(frame.regions.shape)
    return np.column_stack(
        [
            abs(place),
            place[:, 1],
            np.clip(depth, -4, 8),
            np.maximum(common / own, 0),
            np.log(own / size),
            frame.area[unit] / own.prod(axis=1),
        ]
    )


def _describe_looks(
    box: np.ndarray,
    count: int,
    unit: np.ndarray,
    shape: np.ndarray,
    support: np.ndarray,
    frame: Superpixels,
) -> np.ndarray:
    """Each superpixel's evidence and colour, beside those of its box's thing and surroundings."""
    area, colour, evidence = frame.area[unit], frame.colour[unit], squashed(frame.logits[unit])
    thing = np.where(shape, 0.15 + 0.85 * support, 0.1 * support)
    bins = box * COLOUR_BINS + colour_bins(colour)
    columns = [evidence, weighted_means(box, count, area * shape, evidence)[box], colour[:, 0]]
    for weight in (area * thing, area * (1 - thing) * np.where(shape, 0.3, 1)):
        offset = colour - weighted_means(box, count, weight, colour)[box]
        total = np.bincount(box, weight, count)[box]
        share = (np.bincount(bins, weight)[bins] - weight) / (total + 1e-9)
        columns += [offset[:, 0], np.log1p(abs(offset)), np.log(share + 0.01)]
    return np.column_stack(columns)


def _rival_claims(
    box: np.ndarray, unit: np.ndarray, claims: np.ndarray, shape: np.ndarray, unit_count: int
) -> np.ndarray:
    """For each object class, how surely the other boxes hold each row's superpixel."""
    doubts = np.log1p(-0.95 * claims**2)[box] * shape[:, None]
    totals = np.column_stack([np.bincount(unit, column, unit_count) for column in doubts.T])
    return -np.expm1(totals[unit] - doubts)
