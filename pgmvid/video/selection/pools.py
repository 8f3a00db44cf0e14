"""A chunk's hypotheses as a pool, with the features that only video has."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from pgmvid.active.pool import Pool
from pgmvid.language import resolved as r
from pgmvid.model import Model
from pgmvid.video.chunks import Chunk
from pgmvid.video.learned.masks import weighted_means
from pgmvid.video.pipeline import Pipeline

LEAST_DETECTION_SCORE = 0.05
_LEAST_PULL = 0.05


def with_whole_pool(pipeline: Pipeline) -> Pipeline:
    """A policy does the choosing that the thresholds otherwise do, so it sees all that is found.

    A pipeline's own detectors keep their threshold.
    """
    least = pipeline.settings.least_detection_score
    least = least if pipeline.from_pixels else min(least, LEAST_DETECTION_SCORE)
    wide = replace(pipeline.settings, least_detection_score=least, least_probability=0)
    return replace(pipeline, settings=wide)


def pool_of(chunk: Chunk, pipeline: Pipeline) -> Pool:
    data, options = pool_inputs(chunk, pipeline)
    graph = pipeline.model.compile(**data, **pipeline.parameters["all"])
    return Pool(graph, "objects", label="l", **options, **pipeline.inference)


def actions_for(model: Model) -> str | None:
    """Where pairs carry the pull on labels, an object in a crowd cannot be chosen alone. `None`
    if no group of objects or pairs bears on the labels."""
    grouped = {
        part.group.domain.name
        for part in model.resolved().parts
        if isinstance(part, r.ExpressionPart) and part.group
        if any(label.variable.name == "l" for label in r.labels_in(part.energy))
    }
    return "subgraphs" if "pairs" in grouped else "single" if "objects" in grouped else None


def pool_inputs(chunk: Chunk, pipeline: Pipeline) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's data, and the options of a `Pool`.

    The full model lowers object classes wherever a detector searched, and its objects win that
    back. Under a budget it would erase the objects that are not chosen. So nothing counts as
    searched, and each object pulls that much less: with none on, this is `--select none`.
    """
    found, units, model = chunk.hypotheses, chunk.supervoxels, pipeline.model
    owner, covered = found.covers.T
    kinds = found.classes[owner]
    strength, stray = (
        _by_class(pipeline, name, default, units.class_probability.shape[1])[kinds]
        for name, default in (("consistency_weight", 1), ("stray_cost", 0))
    )
    pull = found.pull
    if "pull" in model.data_names:
        won_back = stray * chunk.searched[covered, kinds] / np.maximum(strength, 1e-9)
        pull = np.maximum(pull - won_back, _LEAST_PULL)
    unsearched = replace(
        chunk, searched=np.zeros_like(chunk.searched), hypotheses=replace(found, pull=pull)
    )
    return unsearched.data_for(model), {
        "actions": actions_for(model),
        "features": _detection_features(chunk),
        "weight": units.volume / chunk.superpixels[0].regions.size,
        "favours": found.classes,
        "pull": strength * pull if "pull" in model.data_names else 2.0,
    }


def _by_class(pipeline: Pipeline, name: str, default: float, classes: int) -> np.ndarray:
    value = {**pipeline.model.parameters, **pipeline.parameters["all"]}.get(name, default)
    return np.broadcast_to(value if np.shape(value) in ((), (classes,)) else default, classes)


def _detection_features(chunk: Chunk) -> dict[str, np.ndarray]:
    """Those of Liu and He's section 5.1. The pool adds each object's unary cost itself."""
    found, units = chunk.hypotheses, chunk.supervoxels
    count, (owner, covered) = len(found.classes), found.covers.T
    height, width = chunk.superpixels[0].regions.shape
    frames = np.array([len(track.boxes) for track in found.tracks], int)
    boxes = np.reshape([box for track in found.tracks for box in track.boxes.values()], (-1, 4))
    boxes = weighted_means(np.arange(count).repeat(frames), count, np.ones(len(boxes)), boxes)
    corners = boxes.reshape(count, 2, 2) / (width, height)
    volume = units.volume[covered]
    pixels = np.maximum(np.bincount(owner, volume, count), 1)
    evidence = units.class_probability[covered, found.classes[owner]]
    probability = found.probability.clip(1e-4, 1 - 1e-4)
    return {
        "probability": np.c_[probability, logit(probability)],
        "detection_score": np.array([track.score for track in found.tracks]),
        "position": corners.mean(axis=1),
        "size": np.log(np.maximum(corners[:, 1] - corners[:, 0], 1e-3)),
        "duration": frames / len(chunk.places),
        "class": np.eye(units.class_probability.shape[1])[found.classes],
        "mean_pull": np.bincount(owner, volume * found.pull, count) / pixels,
        "mean_evidence": np.bincount(owner, volume * evidence, count) / pixels,
    }
