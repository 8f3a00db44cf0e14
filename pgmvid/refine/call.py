"""`refine` and `refine_batch`."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from pgmvid.compiler.arrays import as_array
from pgmvid.compiler.sizes import given_set
from pgmvid.errors import DataError, PgmvidError, suggest
from pgmvid.graph.sets import IndexSet
from pgmvid.inference.iterate import mean_field
from pgmvid.inference.problem import Problem
from pgmvid.kernels.types import Array, Booleans, Floats
from pgmvid.model import Model, load_model
from pgmvid.refine import evidence, settings
from pgmvid.refine.axes import Reading, read_axes

_PER_IMAGE = ("probabilities", "logits", "labels", "mask", "coordinates")
# A caller who sets any of these gets exactly the model that they describe.
_COSTS = ("smooth_weight", "appearance_weight", "compatibility")


@cache
def dense_model() -> Model:
    return load_model("dense_crf")


def refine(
    image: Any, probabilities: Any = None, *, iterations: int = 10, **options: Any
) -> Floats:
    """Sharpen class probabilities along the edges of an image, a volume, a video or points.

    Returns an array like `probabilities`. In their place give `logits`, or `labels` with a
    `confidence`; the result of labels has the classes last.

    classes: their number, or their names. unknown: a value of `labels` that marks no class.
    class_axis, channel_axis: needed only where the shapes allow several readings.
    spacing: the distance between points along each axis. coordinates: (points, axes), if scattered.
    mask: true for the points to refine. The others take no part, and keep their probabilities.
    value_range: the image's (black, white), if its type and values do not tell.

    Any other option sets a parameter of the model: smooth_weight, smooth_reach, appearance_weight,
    appearance_reach, colour_reach or compatibility.
    """
    request = Request(image, probabilities, **options)
    return request.shaped(request.marginals(iterations))


def refine_batch(
    images: Iterable[Any], probabilities: Iterable[Any] | None = None, **options: Any
) -> list[Floats]:
    """`refine` each image alone. They may differ in size. Evidence and masks come one for each."""
    results = []
    for image, own in one_by_one(images, {"probabilities": probabilities}, options):
        try:
            results.append(refine(image, **own))
        except PgmvidError as error:
            raise type(error)(f"Image {len(results)} of the batch: {error}") from None
    return results


def one_by_one(
    images: Iterable[Any], lists: Mapping[str, Iterable[Any] | None], options: Mapping[str, Any]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each image with its options: its entry of `lists`, of the evidence and of the masks."""
    given = {**lists, **{name: options[name] for name in _PER_IMAGE if name in options}}
    each = {name: iter(values) for name, values in given.items() if values is not None}
    count, ended = 0, object()
    for image in images:
        own: dict[str, Any] = {name: next(values, ended) for name, values in each.items()}
        if short := [name for name, value in own.items() if value is ended]:
            raise DataError(
                f"'{short[0]}' has {count} entries, and there are more images than that."
            )
        yield image, {**options, **own}
        count += 1
    if extra := [name for name, values in each.items() if next(values, ended) is not ended]:
        raise DataError(f"'{extra[0]}' has more entries than the {count} images.")


def check_parameters(names: Iterable[str], other_options: Sequence[str] = ()) -> None:
    known = dense_model().declarations.parameters
    for name in names:
        if name not in known:
            raise DataError(
                f"refine has no setting '{name}'. {suggest(name, [*known, *other_options])}"
            )


class Request:
    """The arguments of one call of `refine`, checked and turned into the model's inputs."""

    def __init__(
        self,
        image: Any,
        probabilities: Any = None,
        *,
        logits: Any = None,
        labels: Any = None,
        confidence: float | None = None,
        unknown: float | None = None,
        classes: int | Sequence[str] | None = None,
        class_axis: int | None = None,
        channel_axis: int | None = None,
        spacing: Any = 1,
        coordinates: Any = None,
        mask: Any = None,
        value_range: Any = None,
        **parameters: Any,
    ) -> None:
        kinds = {"probabilities": probabilities, "logits": logits, "labels": labels}
        if len(chosen := [name for name, given in kinds.items() if given is not None]) != 1:
            raise DataError("Give exactly one of probabilities=, logits= and labels=.")
        if labels is None and (confidence is not None or unknown is not None):
            raise DataError("confidence= and unknown= go with labels=.")
        name = chosen[0]
        given = as_array(
            name, np.ma.getdata(labels) if np.ma.isMaskedArray(labels) else kinds[name]
        )
        picture, steps = (
            as_array("image", image),
            _positive("spacing", 1 if spacing is None else spacing),
        )
        rank = 1 if coordinates is not None else len(steps) if steps.ndim else None
        self.reading = reading = read_axes(picture, name, given, channel_axis, class_axis, rank)
        self.mask = None if mask is None else _mask(mask, reading.space)
        if self.mask is not None:
            picture = self._cleared(picture, reading.channel_axis, None)
            given = self._cleared(given, reading.class_axis, 0.5 * (name == "probabilities"))

        named = (
            None
            if classes is None
            else given_set(dense_model().resolved().sets["classes"], classes)
        )
        self.dtype = _float_type(kinds[name])
        self.is_foreground = labels is None and evidence.is_foreground(given, reading.class_axis)
        if labels is not None:
            blank = np.ma.getmask(labels) | (given == (np.nan if unknown is None else unknown))
            count = None if named is None else len(named)
            chances = evidence.from_labels(
                given, blank, count, 0.7 if confidence is None else confidence
            )
        elif (
            given.size == 0
            and reading.class_axis is not None
            and not given.shape[reading.class_axis]
        ):
            raise DataError(f"'{name}' has no classes along axis {reading.class_axis}.")
        else:
            read = evidence.from_logits if logits is not None else evidence.from_probabilities
            chances = read(given, reading.class_axis)
        if named is not None and len(named) != chances.shape[-1]:
            raise DataError(
                f"'classes' has {len(named)} members, but '{name}' has {chances.shape[-1]}."
            )

        colour = (
            picture[..., None]
            if reading.channel_axis is None
            else np.moveaxis(picture, reading.channel_axis, -1)
        )
        self.inputs: dict[str, Any] = {
            "class_probability": _lent(chances),
            "colour": _lent(colour),
            "mask": self.mask,
        }
        self.inputs |= {"spacing": steps, "pixels": _points(coordinates, reading, steps)}
        defaults = dense_model().parameters | ({} if labels is None else settings.FOR_HARD_MASKS)
        self.has_compatibility = parameters.get("compatibility") is not None
        if (
            labels is None
            and chances.shape[-1] > 2
            and all(parameters.get(n) is None for n in _COSTS)
        ):
            parameters["compatibility"] = settings.balanced_potts(chances, self.mask)
        label_set = named or IndexSet("classes", range(chances.shape[-1]))
        self.white = settings.white_of(picture, value_range)
        self.inputs |= self._parameters(parameters, defaults, label_set, self.white)

    def _cleared(self, array: Array, axis: int | None, fill: float | None) -> Array:
        """Nothing outside the mask may matter, be it NaN. With no fill, use a value from inside."""
        assert self.mask is not None
        inside = np.broadcast_to(
            self.mask if axis is None else np.expand_dims(self.mask, axis), array.shape
        )
        if fill is None:
            return np.where(
                inside, array, array[inside][:1] if inside.any() else np.zeros(1, array.dtype)
            )
        return (
            np.where(inside | np.isfinite(array), array, fill) if array.dtype.kind == "f" else array
        )

    def _parameters(
        self, given: Mapping[str, Any], defaults: Mapping[str, Any], classes: IndexSet, white: float
    ) -> dict[str, Any]:
        check_parameters(given, ["iterations", *inspect.signature(Request).parameters])
        chosen = {name: value for name, value in given.items() if value is not None}
        if 0 not in self.reading.space and not settings.LEAST_REACH.keys() <= chosen.keys():
            place = self.reading.space, self.inputs["spacing"], self.inputs["pixels"]
            chosen = settings.default_reaches(defaults, *place) | chosen
        for name, value in chosen.items():
            if name.endswith("_reach"):
                chosen[name] = _positive(name, value)
            elif isinstance(value, Mapping):
                chosen[name] = settings.by_class(name, value, classes, defaults[name])
        return chosen | {
            "colour_reach": chosen.get("colour_reach", defaults["colour_reach"]) * (white / 255)
        }

    def marginals(self, iterations: int) -> Floats:
        """With the classes last, and a foreground's background too."""
        problem = Problem(dense_model().compile(**self.inputs), None, None)
        problem.is_disposable = True
        marginals = mean_field(problem, iterations=iterations).marginals["l"]
        if self.mask is not None:
            marginals[~self.mask] = self.inputs["class_probability"][~self.mask]
        return marginals

    def shaped(self, marginals: Floats) -> Floats:
        """Lay the marginals out as the evidence was."""
        axis = self.reading.class_axis
        if self.is_foreground:
            marginals = marginals[..., 1] if axis is None else marginals[..., 1:]
        return (marginals if axis is None else np.moveaxis(marginals, -1, axis)).astype(
            self.dtype, copy=False
        )


def _float_type(given: Any) -> np.dtype[Any]:
    dtype = given.dtype if isinstance(given, np.ndarray) else np.dtype(np.float32)
    return dtype.newbyteorder("=") if dtype.kind == "f" else np.dtype(np.float32)


def _lent(array: Array) -> Array:
    """The compiler does not copy a read-only array, and this graph ends with the call."""
    view = array.view()
    view.flags.writeable = False
    return view


def _positive(name: str, given: Any) -> Floats:
    values = as_array(name, given).astype(np.float64)
    if values.ndim > 1 or not values.size or not ((values > 0) & (values < np.inf)).all():
        raise DataError(f"'{name}' must be a number above 0, or one for each axis, not {given!r}.")
    return values


def _mask(given: Any, space: tuple[int, ...]) -> Booleans:
    mask = as_array("mask", given)
    if mask.shape != space:
        raise DataError(
            f"'mask' has shape {mask.shape}, but the image's points have shape {space}."
        )
    if np.isnan(mask).any():
        raise DataError(
            "'mask' holds NaN. It must be true for the points to refine, and false for the rest."
        )
    return mask != 0


def _points(given: Any, reading: Reading, spacing: Floats) -> Floats | None:
    if given is None:
        return None
    points = as_array("coordinates", given)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or len(points) != reading.space[0] or not np.isfinite(points).all():
        raise DataError(
            f"'coordinates' has shape {points.shape}, but needs finite numbers of shape "
            f"({reading.space[0]}, axes)."
        )
    if spacing.size not in (1, points.shape[1]):
        raise DataError(
            f"'spacing' has {spacing.size} numbers, but 'coordinates' has {points.shape[1]} axes."
        )
    return points.astype(np.float64)
