"""Fit each stage in turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tqdm import tqdm

from pgmvid.inference.methods import infer
from pgmvid.kernels.threads import get_threads, map_in_parallel
from pgmvid.video.chunks import find_hypotheses
from pgmvid.video.labelling import prepare_range
from pgmvid.video.learned.context import ContextNetwork
from pgmvid.video.learned.evidence import Evidence, View
from pgmvid.video.learned.masks import Masker
from pgmvid.video.learned.objects import ObjectLearner
from pgmvid.video.pipeline import Pipeline
from pgmvid.video.supervoxels import STANDARD_AREA, find_superpixels
from pgmvid.video.training import weights
from pgmvid.video.training.evidence import TREES, Example, fit_forest, fit_network, new_network
from pgmvid.video.training.exemplars import fit_exemplars
from pgmvid.video.training.masks import fit_masker
from pgmvid.video.training.order import fit_order
from pgmvid.video.training.samples import Sample, count_classes
from pgmvid.video.training.scorer import fit_scorer, judge
from pgmvid.video.training.splits import Range

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Steps of descent for each labelled frame, with supplied inputs and from pixels.
_EVIDENCE_STEPS, _MASK_STEPS = (5, 17), (7.5, 1.5)
_LEAST_FRAMES, _MOST_FRAMES = 60, 400  # that count towards the steps
# A model that pulls all of an object's supervoxels alike needs a tight mask.
_LEAST_CHANCES = (0.5, 0.15)
_DRAFT_SHARE = 0.4
_MOST_WEIGHED_FRAMES = 90
_ZOOMS = (1, -1.25), (1, -0.75, -1.3)


@dataclass
class Trainer:
    """The networks are first drafted without the held-out frames, on which the weights are then
    chosen. Last, the networks go on learning from every training frame."""

    pipeline: Pipeline  # as far as it is trained
    object_classes: list[int]
    effort: float
    seed: int
    progress: bool
    scores: dict[str, float] = field(default_factory=dict)

    def run(
        self,
        fitted: list[Range],
        held: list[Range],
        validation: list[Range],
        learner: str,
        score: str | None,
    ) -> Pipeline:
        """With no `score`, the weights stay as they are."""
        frames = sum(1 for each in fitted + held for _ in each.labelled())
        pace = self.effort * min(max(frames, _LEAST_FRAMES), _MOST_FRAMES)
        evidence_steps = pace * _EVIDENCE_STEPS[self.pipeline.from_pixels]
        mask_steps = pace * _MASK_STEPS[self.pipeline.from_pixels]
        area = min(fitted[0].images[0][..., 0].size, STANDARD_AREA)

        examples = self._examples(fitted, area)
        network = new_network(len(fitted[0].clip.classes), self.pipeline.from_pixels)
        chosen = network if learner == "network" else None
        self._fit_evidence(chosen, examples, area, _DRAFT_SHARE * evidence_steps, "draft")
        if self.pipeline.from_pixels:
            self._fit_detectors(fitted, area)
        drafted, aside, checked = (self._samples(each) for each in (fitted, held, validation))
        masker = self._fit_objects(drafted, aside + checked, _DRAFT_SHARE * mask_steps)
        if score:
            self._fit_weights(_weighed(aside, checked) or drafted, score)

        if masker:
            with self._bar(
                "Masks, final", steps := _whole((1 - _DRAFT_SHARE) * mask_steps)
            ) as advance:
                fit_masker(
                    masker, drafted + aside, steps=steps, seed=self.seed + 1, advance=advance
                )
        del drafted, aside, checked
        examples += self._examples(held, area)
        self._fit_evidence(chosen, examples, area, (1 - _DRAFT_SHARE) * evidence_steps, "final")
        return replace(self.pipeline, scores=list(self.scores.items()))

    def _examples(self, ranges: Sequence[Range], area: int) -> list[Example]:
        def example(item: tuple[Any, ...]) -> Example:
            clip, place, image, truth = item
            logits = None if self.pipeline.from_pixels else clip.logits[place]
            frame = find_superpixels(image, logits, self.pipeline.settings)
            return Example(
                View.of(frame, logits, area), count_classes(frame, truth, len(clip.classes))
            )

        items = [(each.clip, *frame) for each in ranges for frame in each.labelled()]
        return self._each("Superpixels", example, items)

    def _fit_evidence(
        self,
        network: ContextNetwork | None,
        examples: list[Example],
        area: int,
        steps: float,
        title: str,
    ) -> None:
        seed = self.seed + (title == "final")
        with self._bar(f"Evidence, {title}", _whole(steps) if network else TREES) as advance:
            if network:
                fit_network(network, examples, steps=_whole(steps), seed=seed, advance=advance)
            learner = network or fit_forest(examples, seed=seed, advance=advance)
        self._set(
            evidence=Evidence(area, learner, _ZOOMS[self.pipeline.from_pixels] if network else (1,))
        )

    def _fit_detectors(self, ranges: Sequence[Range], area: int) -> None:
        frames = [(image, truth) for each in ranges for _, image, truth in each.labelled()]
        detectors = []
        with self._bar("Exemplars", len(self.object_classes)) as advance:
            for number in self.object_classes:
                detectors.append(fit_exemplars(frames, number, area, self.seed))
                advance()
        self._set(detectors=list(filter(None, detectors)))

    def _samples(self, ranges: Sequence[Range]) -> list[Sample]:
        samples = []
        with self._bar("Chunks", len(ranges)) as advance:
            for each in ranges:
                for chunk in prepare_range(each.clip, each.start, each.images, self.pipeline):
                    truth = [each.truth[place - each.start] for place in chunk.places]
                    if any(labels is not None for labels in truth):
                        samples.append(Sample.of(chunk, truth, len(each.clip.classes)))
                advance()
        return samples

    def _fit_objects(self, fitted: list[Sample], held: list[Sample], steps: float) -> Masker | None:
        """Fit masks, probabilities and depth order, and give the samples their hypotheses."""
        masker = Masker(
            self.object_classes, _LEAST_CHANCES["pull" in self.pipeline.model.data_names], {}
        )
        with self._bar("Masks, draft", _whole(steps)) as advance:
            fit_masker(masker, fitted, steps=_whole(steps), seed=self.seed, advance=advance)
        if not masker.weights:
            return None
        judged = self._each("Object scores", lambda sample: judge(sample, masker), fitted + held)
        parts = [
            list(filter(None, part)) for part in (judged[: len(fitted)], judged[len(fitted) :])
        ]
        if not parts[0]:
            return None
        self._set(objects=ObjectLearner(masker, fit_scorer(parts[0], parts[1], self.seed)))
        self._set(order=fit_order(self._each("Depth order", self._revised, fitted), self.seed))
        return masker

    def _revised(self, sample: Sample) -> Sample:
        chunk, pipeline = sample.chunk, self.pipeline
        inputs = chunk.tracks, chunk.superpixels, chunk.supervoxels, chunk.flows
        found = find_hypotheses(*inputs, pipeline.settings, pipeline.stages)
        return replace(sample, chunk=replace(chunk, hypotheses=found))

    def _fit_weights(self, samples: list[Sample], score: str) -> None:
        samples = self._each("Hypotheses", self._revised, samples)
        model, counts = self.pipeline.model, [sample.supervoxel_counts for sample in samples]
        likeliest = [each.chunk.supervoxels.class_probability.argmax(axis=1) for each in samples]
        self.scores["best possible"] = weights.score_classes(
            [each.argmax(axis=1) for each in counts], counts, score
        )
        self.scores["evidence"] = weights.score_classes(likeliest, counts, score)
        values = weights.starting_values(model, self.pipeline.from_pixels)
        parameters = {}
        for stage, title in enumerate(weights.STAGES):
            found = [sample.chunk.hypotheses for sample in samples]
            if stage and not any(len(each.pairs if stage == 2 else each.classes) for each in found):
                break
            with self._bar(f"Weights of {title}", None) as advance:
                options: dict[str, Any] = {
                    "score": score,
                    "effort": self.effort,
                    "advance": advance,
                }
                values = weights.fit_stage(
                    self.pipeline, stage, values, samples, self.object_classes, **options
                )
            graphs = (
                model.compile(**weights.stage_data(each, model, stage), **values)
                for each in samples
            )
            results = [infer(graph, **self.pipeline.inference) for graph in graphs]
            self.scores[f"with weights of {title}"] = weights.score_results(results, counts, score)
            parameters = {"none": values} | parameters | {"all": values}
        self.pipeline = replace(self.pipeline, parameters=parameters)

    def _set(self, **stages: Any) -> None:
        self.pipeline = replace(self.pipeline, stages=replace(self.pipeline.stages, **stages))

    def _each(
        self, title: str, work: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> list[Outcome]:
        """One item for each thread at a time, so that Ctrl-C is heard."""
        done: list[Outcome] = []
        with self._bar(title, len(items)) as advance:
            for start in range(0, len(items), get_threads()):
                for outcome in map_in_parallel(work, items[start : start + get_threads()]):
                    done.append(outcome)
                    advance()
        return done

    @contextmanager
    def _bar(self, title: str, total: int | None) -> Iterator[Callable[[], object]]:
        with tqdm(
            desc=title, total=total, disable=not self.progress or total == 0, mininterval=1
        ) as bar:
            yield bar.update


def _whole(steps: float) -> int:
    return max(round(steps), 1)


def _weighed(held: list[Sample], validation: list[Sample]) -> list[Sample]:
    """Evenly spaced chunks of both kinds, within a bound on frames."""
    chosen = []
    room = _MOST_WEIGHED_FRAMES
    for samples, share in ((validation, 0.4 if held else 1), (held, 1)):
        frames = sum(len(sample.counts) for sample in samples)
        count = min(len(samples), -(-int(share * room) * len(samples) // max(frames, 1)))
        chosen += [samples[(2 * n + 1) * len(samples) // (2 * count)] for n in range(count)]
        room = _MOST_WEIGHED_FRAMES - sum(len(sample.counts) for sample in chosen)
    return chosen
