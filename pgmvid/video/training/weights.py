"""Choose a model's weights on held-out chunks, in the three stages of Liu and He's section 3.5."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmvid.inference.result import Result
from pgmvid.language import resolved as r
from pgmvid.learning.effects import NoEffectError
from pgmvid.learning.examples import Example
from pgmvid.learning.fitting import fit
from pgmvid.learning.parameters import name_of
from pgmvid.learning.scores import SCORES
from pgmvid.model import Model
from pgmvid.video.hypotheses import make_hypotheses
from pgmvid.video.learned.masks import STRAY_COST
from pgmvid.video.pipeline import Pipeline
from pgmvid.video.training.samples import Sample

STAGES = ("supervoxels", "objects", "pairs")
_TRIALS = 5  # for each parameter, or each class of one

Values = dict[str, Any]


def stage_parameters(model: Model) -> list[list[str]]:
    """The parameters of each stage. One belongs to the earliest stage of a factor that reads it."""

    def stage(part: r.Part) -> int:
        loops = part.clauses if isinstance(part, r.ExpressionPart) else ()
        if any(isinstance(loop, r.Bind) and loop.domain.name == "pairs" for loop in loops):
            return 2
        return int(not part.reads.isdisjoint({"objects", "searched"}))

    parts = model.resolved().parts
    first = {
        name: min((stage(part) for part in parts if name in part.reads), default=None)
        for name in model.parameters
    }
    return [[name for name in first if first[name] == number] for number in range(len(STAGES))]


def is_per_class(model: Model, name: str) -> bool:
    return [axis.name for axis in model.resolved().arrays[name].axes or ()] == ["classes"]


def starting_values(model: Model, from_pixels: bool) -> Values:
    """The shipped defaults suit raw logits and boxes. Learned stages leave less to correct."""
    start: Values = {"rarity_weight": 0, "appearance_weight": 2}
    if "pull" in model.data_names:
        trust = 0.25 if from_pixels else 1  # Exemplars miss many objects.
        start |= {"stray_cost": trust * (STRAY_COST + 0.5), "consistency_weight": trust}
        start |= {"model_cost": -3}
    return {name: value for name, value in start.items() if name in model.parameters}


def fit_stage(
    pipeline: Pipeline,
    stage: int,
    start: Values,
    samples: Sequence[Sample],
    object_classes: Sequence[int],
    *,
    score: str,
    effort: float,
    advance: Callable[[], object],
) -> Values:
    """Search one stage's parameters, and hold the rest at `start`.

    The first stage sees no objects. A parameter over classes is searched for each object class in
    turn.
    """
    model = pipeline.model
    examples = [Example(stage_data(each, model, stage), each.supervoxel_counts) for each in samples]
    names = stage_parameters(model)[stage]
    by_class = [name for name in names if is_per_class(model, name)]
    shared = [name for name in names if name not in by_class]
    of_classes = [f"{name}[{number}]" for number in object_classes for name in by_class]
    choices = of_classes + shared if stage else shared + of_classes

    def pooled(results: list[Result], counts: list[np.ndarray]) -> float:
        advance()
        return score_results(results, counts, score)

    while choices:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The fit was interrupted")
                fitted = fit(
                    model,
                    examples,
                    [[choice] for choice in choices],
                    score=pooled,
                    start=start,
                    inference=pipeline.inference,
                    steps=1 + max(round(effort * _TRIALS), 1),
                    progress=False,
                )
        except NoEffectError as error:  # It keeps its value.
            choices = [choice for choice in choices if name_of(choice) != error.name]
            continue
        if fitted.interrupted:
            raise KeyboardInterrupt
        return start | {name: fitted.parameters[name] for name in map(name_of, choices)}
    return start


def stage_data(sample: Sample, model: Model, stage: int) -> dict[str, np.ndarray]:
    """What the model asks for of a chunk. The first stage runs as if there were no detector."""
    chunk = sample.chunk
    if not stage:
        nothing = make_hypotheses([], chunk.superpixels, chunk.supervoxels, 0)
        chunk = replace(chunk, hypotheses=nothing, searched=np.zeros_like(chunk.searched))
    return {name: array for name, array in chunk.data().items() if name in model.data_names}


def score_results(results: Sequence[Result], counts: Sequence[np.ndarray], score: str) -> float:
    """Score the likeliest classes, which spares the search for labels. counts: true pixels."""
    return score_classes(
        [result.marginals["l"].argmax(axis=1) for result in results], counts, score
    )


def score_classes(given: Sequence[np.ndarray], counts: Sequence[np.ndarray], score: str) -> float:
    classes, true = np.concatenate(given), np.concatenate(counts)
    confusion = np.array([np.bincount(classes, column, true.shape[1]) for column in true.T])
    return SCORES[score](confusion)[0]


def carry_weights(
    source: Pipeline, classes: Sequence[str], object_classes: Sequence[int]
) -> dict[str, Values]:
    """Another pipeline's weights, for these classes.

    A class keeps the weights of its name. A new one takes the mean of the source's object classes
    if it has objects, and of the other classes if not.
    """
    known = source.classes or list(classes)
    had_objects = np.isin(
        range(len(known)), source.stages.objects.masker.classes if source.stages.objects else []
    )

    def carried(name: str, value: Any) -> Any:
        if isinstance(value, Mapping) or not np.ndim(value) or not is_per_class(source.model, name):
            return value
        old = np.array(value)
        alike = [old[had_objects == side] if side in had_objects else old for side in (False, True)]
        return [
            float(old[known.index(each)] if each in known else alike[n in object_classes].mean())
            for n, each in enumerate(classes)
        ]

    return {
        select: {name: carried(name, value) for name, value in values.items()}
        for select, values in source.parameters.items()
    }
