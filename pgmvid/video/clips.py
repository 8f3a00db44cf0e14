"""A clip's inputs, opened and checked against each other."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pgmvid.errors import DataError, suggest
from pgmvid.files import PathLike
from pgmvid.formats.coco import read_coco
from pgmvid.formats.dataset import read_dataset
from pgmvid.formats.detections import Category, Detection, StoredDetections
from pgmvid.formats.frames import Frames, open_frames
from pgmvid.formats.labels import MOST_CLASSES, Colour
from pgmvid.formats.logits import Logits, open_logits
from pgmvid.formats.mot import read_mot

ASSUMED_FPS = 15

Objects = Mapping[str, Sequence[str | int] | str]


@dataclass(frozen=True)
class Clip:
    frames: Frames
    fps: float
    classes: list[str]
    logits: Logits | None
    detections: Sequence[list[Detection]]  # for each frame
    proposals: dict[Category, tuple[int, ...]]  # the classes that a category can propose
    files: list[Path]  # all that no output may replace
    colours: list[Colour] | None = None
    void: int | None = None
    truth: Path | None = None  # the folder of true labels


def open_clip(
    source: PathLike,
    split: str | None = None,
    *,
    logits: PathLike | None = None,
    detections: PathLike | None = None,
    classes: Sequence[str] | None = None,
    objects: Objects | None = None,
    fps: float | None = None,
) -> Clip:
    """Open a split of a data set file, a folder of frames, or a video file.

    The keywords override what a data set file says. `classes` names the logits' classes, which
    are otherwise '0', '1', .... `objects` gives a class the detector categories, by name or number,
    that propose it; without it a category proposes the class of its own name.
    """
    given: dict[str, Any] = {"logits": logits, "detections": detections, "fps": fps}
    given |= {"classes": classes, "objects": objects}
    given = {name: value for name, value in given.items() if value is not None}
    if Path(source).suffix.lower() not in (".yaml", ".yml"):
        if split is not None:
            raise DataError(f"Only a data set file has splits, and {source} is not a .yaml file.")
        return _open(source, **given)

    dataset = read_dataset(source)
    part = dataset.split(split)
    stated: dict[str, Any] = {"logits": part.logits, "detections": part.detections, "fps": part.fps}
    stated |= {"classes": dataset.classes, "objects": dataset.objects}
    clip = _open(part.frames, **stated | given)
    truth = [
        file for each in dataset.splits.values() if each.labels for file in each.labels.glob("*")
    ]
    return replace(
        clip,
        files=[*clip.files, dataset.path, *truth],
        colours=dataset.colours if clip.classes == dataset.classes else None,
        void=dataset.void,
        truth=part.labels,
    )


def _open(
    source: PathLike,
    logits: PathLike | None = None,
    detections: PathLike | None = None,
    classes: Sequence[str] | None = None,
    objects: Objects | None = None,
    fps: float | None = None,
) -> Clip:
    if fps is not None and not 0 < fps < math.inf:
        raise DataError(f"The frame rate must be above 0, not {fps}.")
    frames = open_frames(source)
    scores = None
    if logits is not None:
        scores = open_logits(logits, frames, None if classes is None else len(classes))
        classes = [str(n) for n in range(scores.class_count)] if classes is None else classes
    if classes is None:
        raise DataError(
            f"There are no logits for {source}. Give a segmentation network's class scores "
            "with --logits, or as 'logits' in the data set file."
        )
    names = [str(name) for name in classes]
    _check_classes(names)
    files = frames.files + (scores.files if scores else [])
    found = StoredDetections(
        () if detections is None else _read_detections(Path(detections), frames), len(frames)
    )
    files += [] if detections is None else [Path(detections)]
    proposals = _match_categories(found.counts, names, objects)
    return Clip(frames, fps or frames.fps or ASSUMED_FPS, names, scores, found, proposals, files)


def _read_detections(path: Path, frames: Frames) -> Iterator[Detection]:
    count, dropped, farthest = 0, 0, 0.0
    for detection in (read_coco if path.suffix.lower() == ".json" else read_mot)(path, frames):
        count += 1
        if detection.has_area:
            farthest = max(farthest, *detection.box)
            yield detection
        else:
            dropped += 1
    if not count:
        warnings.warn(f"{path} holds no detections.", stacklevel=6)
    elif dropped:
        message = f"Dropped {dropped} of {count} detections: they have no area in the frame."
        warnings.warn(message, stacklevel=6)
    if 0 < farthest <= 2 < min(frames.shape):
        raise DataError(f"The boxes in {path} look like shares of the frame. Give them in pixels.")


def _check_classes(names: Sequence[str]) -> None:
    if not 1 <= len(names) <= MOST_CLASSES:
        raise DataError(f"A label image holds 1 to {MOST_CLASSES} classes, not {len(names)}.")
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"The class '{name}' is repeated. Give each class its own name.")


def _match_categories(
    counts: Counter[Category], classes: list[str], objects: Objects | None
) -> dict[Category, tuple[int, ...]]:
    if objects is None:  # A class that only has a number must not match a category's number.
        objects = {name: [name] for name in classes if not name.isdecimal()}
    words: dict[int, list[str]] = {}
    for name, listed in objects.items():
        if str(name) not in classes:
            raise DataError(f"The object class '{name}' is not a class. {suggest(name, classes)}")
        listed = [listed] if isinstance(listed, str | int) else listed
        words[classes.index(str(name))] = [str(word) for word in listed]
    proposals = {}
    for category in counts:
        if proposed := [n for n in sorted(words) if any(map(category.answers_to, words[n]))]:
            proposals[category] = tuple(proposed)
    if unused := [(each, count) for each, count in counts.most_common() if each not in proposals]:
        listing = ", ".join(f"{category} ({count})" for category, count in unused[:12])
        warnings.warn(
            f"{'Some' if proposals else 'All'} detections propose no class and are not used: "
            f"{listing}{', ...' if len(unused) > 12 else ''}. To use them, give "
            "--object CLASS=CATEGORY, or list them under 'objects' in the data set file.",
            stacklevel=4,
        )
    return proposals
