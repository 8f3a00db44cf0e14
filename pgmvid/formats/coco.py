"""Detections in COCO's JSON: the full layout, or a bare list of results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgmvid.errors import DataError
from pgmvid.formats.detections import Category, Detection, checked_score, clipped_box
from pgmvid.formats.documents import first_json_event, stream_json
from pgmvid.formats.frames import Frames
from pgmvid.formats.images import describe_size
from pgmvid.formats.masks import read_segmentation

# COCO's own categories by number, which results use without listing them. Gaps are unused.
_STANDARD_NAMES = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
)


def read_coco(path: Path, frames: Frames) -> Iterator[Detection]:
    """The file is streamed, once for each of its parts, as they may come in any order."""
    is_bare = first_json_event(path, "") == "start_array"
    if not is_bare and first_json_event(path, "annotations") != "start_array":
        raise DataError(f"{path} is neither a list of COCO results nor has a list 'annotations'.")
    entries = "item" if is_bare else "annotations.item"
    images = None if is_bare else next(stream_json(path, "images"), None)
    categories = None if is_bare else next(stream_json(path, "categories"), None)
    used = set() if categories else set(map(str, stream_json(path, f"{entries}.category_id")))
    with _explaining(f"{path}, in 'images'"):
        place_of = _frame_finder(images, frames)
    with _explaining(f"{path}, in its categories"):
        names = _category_names(categories, used)
    for index, entry in enumerate(stream_json(path, entries)):
        with _explaining(f"{path}, detection {index + 1}"):
            detection = _detection(entry, place_of(entry["image_id"]), names, frames.shape)
        yield detection


@contextmanager
def _explaining(where: str) -> Iterator[None]:
    """Say where the file departs from the layout."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{where}: the key {error} is missing.") from None
    except DataError as error:
        raise DataError(f"{where}: {str(error).rstrip('.')}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(f"{where}: a value is not of the type that COCO has ({error}).") from None


def _frame_finder(images: Any, frames: Frames) -> Callable[[Any], int]:
    """A function from an `image_id` to the frame's place in the clip."""
    images = images or []
    for image in images:
        stated = image.get("height") or frames.shape[0], image.get("width") or frames.shape[1]
        if tuple(map(float, stated)) != frames.shape:
            raise DataError(
                f"'{image['file_name']}' is {describe_size(stated)}, "
                f"but the frames are {describe_size(frames.shape)}"
            )
    places = frames.locate([image["file_name"] for image in images], "it")
    listed = {str(image["id"]): place for image, place in zip(images, places, strict=True)}
    if len(listed) < len(images):
        raise DataError("two images have the same 'id'")

    def place_of(image_id: Any) -> int:
        if listed:
            if str(image_id) not in listed:
                raise DataError(f"the image_id {image_id!r} is not in 'images'")
            return listed[str(image_id)]
        if isinstance(image_id, int) or str(image_id).isdecimal():
            return frames.locate_number(int(image_id), "it")
        return frames.locate([str(image_id)], "it")[0]

    return place_of


def _category_names(categories: Any, used: set[str]) -> dict[int, str]:
    if categories:
        return {int(entry["id"]): entry["name"].strip() for entry in categories}
    standard = {number: name for number, name in enumerate(_STANDARD_NAMES.split(",")) if name}
    # One number that COCO lacks, such as 0, shows that the detector counts in another way.
    return standard if used <= set(map(str, standard)) else {}


def _detection(
    entry: dict[str, Any], place: int, names: dict[int, str], shape: tuple[int, int]
) -> Detection:
    given = entry["category_id"]
    if isinstance(given, str) and not given.isdecimal():
        category = Category(None, given)
    else:
        category = Category(int(given), names.get(int(given)))
    if entry.get("segmentation"):
        box, mask = read_segmentation(entry["segmentation"], shape)
    elif isinstance(entry["bbox"], list) and len(entry["bbox"]) == 4:
        x, y, width, height = map(float, entry["bbox"])
        box, mask = clipped_box(x, y, width, height, shape), None
    else:
        raise DataError(f"'bbox' must be [x, y, width, height], not {entry['bbox']}")
    return Detection(place, box, checked_score(float(entry.get("score", 1))), category, mask)
