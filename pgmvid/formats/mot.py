"""Detections in the text form of the MOT Challenge.

A line is `frame, id, left, top, width, height, score`, then either three world coordinates or a
class and a visibility. Frames and pixels count from 1.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from pgmvid.errors import DataError
from pgmvid.formats.detections import Category, Detection, checked_score, clipped_box
from pgmvid.formats.frames import Frames

_COLUMNS = "frame,id,left,top,width,height,score"
# A header is allowed if it shows that boxes are a corner and a size, not two corners.
_HEADER = re.compile(r"frame([^,]*,){4} *(bb_)?w(idth)?, *(bb_)?h", re.IGNORECASE)
_STANDARD_NAMES = {1: "person", 3: "car", 4: "bicycle", 5: "motorcycle"}


def read_mot(path: Path, frames: Frames) -> Iterator[Detection]:
    # MOT has no class 0, so a file with one counts in another way.
    from_zero = any(_class_number(numbers) == 0 for _, numbers in _lines(path))
    for line, numbers in _lines(path):
        try:
            yield _detection(numbers, {} if from_zero else _STANDARD_NAMES, frames)
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error}.") from None


def _lines(path: Path) -> Iterator[tuple[int, list[float]]]:
    may_be_header = True
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for line, row in enumerate(csv.reader(file), start=1):
                text = ",".join(row).strip(", \t")
                if (
                    text
                    and not text.startswith("#")
                    and not (may_be_header and _HEADER.match(text))
                ):
                    may_be_header = False
                    yield line, _numbers(text, f"{path}, line {line}")
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"{path} is not MOT text in UTF-8 ({error}).") from None


def _numbers(text: str, where: str) -> list[float]:
    try:
        numbers = [float(field) for field in (text.split(",") if "," in text else text.split())]
    except ValueError:
        numbers = []
    if not 6 <= len(numbers) <= 10:
        raise DataError(
            f"{where}: expected the numbers {_COLUMNS} and up to three more, with commas between "
            f"them, but found '{text[:80]}'. A file of COCO results must end in .json."
        )
    return numbers


def _class_number(numbers: list[float]) -> int | None:
    has_world_position = len(numbers) == 10 and numbers[8:] != [-1, -1]
    if len(numbers) < 8 or has_world_position or numbers[7] < 0 or not numbers[7].is_integer():
        return None
    return int(numbers[7])


def _detection(numbers: list[float], names: dict[int, str], frames: Frames) -> Detection:
    frame, _, left, top, width, height, *rest = numbers
    if not frame.is_integer() or frame < 1 or (frame > len(frames) and not frames.damage):
        raise DataError(
            f"there is no frame {frame:g}. MOT counts from 1, and {frames.path} "
            f"has {len(frames)} frames"
        )
    number = _class_number(numbers)
    category = Category(None, "person") if number is None else Category(number, names.get(number))
    score = checked_score(rest[0]) if rest and rest[0] != -1 else 1  # -1 marks an unused column.
    box = clipped_box(left - 1, top - 1, width, height, frames.shape)
    return Detection(int(frame) - 1, box, score, category)
