"""`fit`: its options, its stages and the model that it returns."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgmvid.compiler.arrays import as_array
from pgmvid.files import PathLike
from pgmvid.learning.cases import bind_case, settled_sets, shared_inputs
from pgmvid.learning.effects import require_effects
from pgmvid.learning.examples import read_examples
from pgmvid.learning.parameters import (
    Space,
    bounds_of,
    check_names,
    chosen_entries,
    name_of,
    read_by_dense,
)
from pgmvid.learning.progress import Progress
from pgmvid.learning.search import PatternSearch, ScoreFunction, Scorer, grid_search
from pgmvid.model import Model, load_model

#: Each choice of a parameter or of some of its entries, with its values if it is on a grid.
Stage = dict[str, Any]


class FittedModel(Model):
    """A model with new defaults, and the record of how they were found."""

    #: For each step: its `stage`, the `seconds` so far, the `value` of the loss or of a search's
    #: score, and the loss on the `validation` examples.
    curve: np.recarray
    #: The method of each stage.
    methods: list[str]
    #: Whether Ctrl-C ended the fit early.
    interrupted: bool


def fit(
    model: Model | PathLike,
    examples: Iterable[Any],
    learn: Any = None,
    *,
    score: str | ScoreFunction | None = None,
    validation: Iterable[Any] | None = None,
    start: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    void: Any = None,
    inference: Mapping[str, Any] | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> FittedModel:
    model = model if isinstance(model, Model) else load_model(model)
    resolved = model.resolved()
    stages = _stages(list(resolved.parameters) if learn is None else learn)
    names = list(dict.fromkeys(name_of(choice) for stage in stages for choice in stage))
    start, bounds = dict(start or {}), dict(bounds or {})
    for option, named in (("learn", names), ("start", start), ("bounds", bounds)):
        check_names(list(named), resolved, option)
    training = read_examples(examples, "Example")
    held_out = [] if validation is None else read_examples(validation, "Validation example")
    shared = shared_inputs(resolved, start)
    sets = settled_sets(resolved, training + held_out, shared, void)
    cases = [
        bind_case(resolved, e, shared | sets, void, not callable(score))
        for e in training + held_out
    ]
    wholes = cases[0].program.data.arrays
    values = {name: np.array(wholes[name].values, np.float64) for name in (*names, *start)}
    limits = {
        n: bounds_of(n, model.declarations.parameters[n], bounds.get(n), values[n].shape)
        for n in names
    }
    require_effects(cases, {n: values[n] for n in names})
    record, interrupted = Progress(values, time_limit, progress), False
    scorer = Scorer(cases[len(training) :] or cases, score or "mean_iou", inference or {})
    try:
        for number, stage in enumerate(stages):
            marks = {choice: chosen_entries(choice, wholes[name_of(choice)]) for choice in stage}
            chosen: dict[str, Any] = {}
            for choice, found in marks.items():
                chosen[name_of(choice)] = chosen.get(name_of(choice), False) | found
            space = Space(resolved, record.best, chosen, limits)
            for case in cases:
                case.move(record.best)
            with record.stage("search", len(stages) - number):
                if any(grid is not None for grid in stage.values()):
                    candidates = []
                    for choice, grid in stage.items():
                        name, none = name_of(choice), dict.fromkeys(space.names, 0)
                        places = space.summed(none | {name: marks[choice]}) > 0
                        candidates.append(
                            [
                                (places, space.vector(none | {name: as_array(name, v)})[places])
                                for v in grid
                            ]
                        )
                    grid_search(scorer, space, candidates, record)
                else:
                    PatternSearch(
                        scorer, space, read_by_dense(resolved, "features"), record, steps
                    ).run()
    except KeyboardInterrupt:
        interrupted = True
        warnings.warn("The fit was interrupted, and keeps its best parameters.", stacklevel=2)
    fitted = FittedModel(model.name)
    fitted.declarations = copy.deepcopy(model.declarations)
    for name, value in record.best.items():
        fitted.declarations.parameters[name] = replace(
            fitted.declarations.parameters[name], default=value.tolist()
        )
    fitted.curve, fitted.methods, fitted.interrupted = record.curve, record.methods, interrupted
    return fitted


def _stages(learn: Any) -> list[Stage]:
    is_one = isinstance(learn, str | Mapping) or all(isinstance(entry, str) for entry in learn)
    stages = []
    for stage in [learn] if is_one else learn:
        stage = [stage] if isinstance(stage, str) else stage
        stages.append(dict(stage) if isinstance(stage, Mapping) else dict.fromkeys(stage))
    return stages
