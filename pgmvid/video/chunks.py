"""Cut a clip into short runs of frames, and turn each into a model's data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TypeVar

import cv2
import numpy as np

from pgmvid.kernels.threads import in_parallel, spans
from pgmvid.video.clips import Clip
from pgmvid.video.hypotheses import Hypotheses, make_hypotheses
from pgmvid.video.motion import backward_flow, unexplained_change
from pgmvid.video.settings import Settings
from pgmvid.video.supervoxels import Superpixels, Supervoxels, find_superpixels, link_superpixels
from pgmvid.video.tracks import link_detections

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Chunk:
    """A run of frames that the flow links, and that one graph labels."""

    places: range  # of the frames in the clip
    images: list[np.ndarray]
    superpixels: list[Superpixels]
    supervoxels: Supervoxels
    hypotheses: Hypotheses
    searched: np.ndarray  # (supervoxels, classes): whether the detector looked there for that class
    box_scale: np.ndarray  # (4,): takes a box from the frame's pixels to working pixels

    def data(self) -> dict[str, np.ndarray]:
        """All that a model may ask for, by the names in the shipped models."""
        units, objects = self.supervoxels, self.hypotheses
        in_front = objects.in_front
        return {
            "class_probability": units.class_probability,
            "class_share": units.class_share,
            "searched": self.searched,
            # The evidence counts each supervoxel once whatever its size, so the rest does too.
            "volume": np.ones(len(units.volume)),
            "mass": np.ones(len(units.volume)),
            "position": units.position,
            "colour": units.colour,
            "object_probability": objects.probability,
            "object_class": objects.classes,
            "object_size": np.bincount(objects.covers[:, 0], minlength=len(objects.classes)),
            "covers": objects.covers,
            "pairs": objects.pairs,
            # The order is 0 exactly when an object is absent, so that order costs nothing more.
            "order_probability": np.c_[1 - in_front, np.ones(len(in_front)), in_front],
            "overlap": objects.overlap,
        }

    def paint(self, values: np.ndarray) -> list[np.ndarray]:
        """A value for each supervoxel, as an image of each frame at its full size."""
        size = self.images[0].shape[1::-1]
        return [
            cv2.resize(values[members][frame.regions], size, interpolation=cv2.INTER_NEAREST_EXACT)
            for members, frame in zip(self.supervoxels.members, self.superpixels, strict=True)
        ]


def read_ranges(clip: Clip, most_frames: int) -> Iterator[tuple[int, list[np.ndarray]]]:
    """The whole clip in ranges of near-equal length: each one's first place, and its images."""
    count = len(clip.frames)
    ranges = math.ceil(count / most_frames)
    frames = iter(clip.frames)
    for start, stop in pairwise(count * part // ranges for part in range(ranges + 1)):
        yield start, list(islice(frames, stop - start))


def make_chunks(clip: Clip, settings: Settings) -> Iterator[Chunk]:
    """The chunks in order. At most `settings.chunk_frames` frames are read ahead."""
    for start, images in read_ranges(clip, settings.chunk_frames):
        yield from chunks_of(clip, start, images, settings)


def chunks_of(
    clip: Clip, start: int, images: list[np.ndarray], settings: Settings
) -> Iterator[Chunk]:
    """The chunks of the frames from place `start`: one, unless the flow breaks."""
    height, width = clip.frames.shape
    shrink = min((settings.most_pixels / (height * width)) ** 0.5, 1)
    size = max(round(width * shrink), 1), max(round(height * shrink), 1)
    small = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]
    box_scale = np.tile(np.divide(size, (width, height)), 2)

    def flow_into(time: int) -> np.ndarray | None:
        if time == 0 or clip.fps < settings.least_fps:
            return None
        flow = backward_flow(small[time], small[time - 1])
        change = unexplained_change(small[time], small[time - 1], flow)
        return flow if change <= settings.most_change else None

    superpixels = _for_each(
        lambda time: find_superpixels(small[time], clip.logits[start + time], settings), len(images)
    )
    flows = _for_each(flow_into, len(images))
    breaks = [time for time, flow in enumerate(flows) if flow is None]
    for first, stop in pairwise([*breaks, len(images)]):
        links = [flow for flow in flows[first:stop] if flow is not None]
        frames = superpixels[first:stop]
        detections = clip.detections[start + first : start + stop]
        supervoxels = link_superpixels(frames, links, settings)
        tracks = link_detections(detections, clip.proposals, links, box_scale, settings)
        yield Chunk(
            places=range(start + first, start + stop),
            images=images[first:stop],
            superpixels=frames,
            supervoxels=supervoxels,
            hypotheses=make_hypotheses(tracks, frames, supervoxels, settings.least_probability),
            searched=_searched(clip, [bool(found) for found in detections], supervoxels),
            box_scale=box_scale,
        )


def _searched(clip: Clip, has_detections: Sequence[bool], supervoxels: Supervoxels) -> np.ndarray:
    """A missing detection says something only where tracks can reach, about classes they have."""
    reached = np.zeros(len(supervoxels.volume), bool)
    if times := np.flatnonzero(has_detections).tolist():
        reached[np.concatenate(supervoxels.members[times[0] : times[-1] + 1])] = True
    proposed = [number for classes in clip.proposals.values() for number in classes]
    return np.outer(reached, np.isin(np.arange(len(clip.classes)), proposed))


def _for_each(work: Callable[[int], Outcome], count: int) -> list[Outcome]:
    parts = in_parallel(lambda span: [work(item) for item in range(*span)], spans(count, 1))
    return [outcome for part in parts for outcome in part]
