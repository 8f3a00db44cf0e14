"""A detector's output, in the one form that every detection file is read into."""

import math
import sqlite3
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmvid.errors import DataError


@dataclass(frozen=True, slots=True)
class Category:
    """What the detector calls a thing. A file may give the number, the name or both."""

    number: int | None
    name: str | None

    def answers_to(self, word: str) -> bool:
        known = (str(key).casefold() for key in (self.number, self.name) if key is not None)
        return word.casefold() in known

    def __str__(self) -> str:
        return self.name or str(self.number)


Box = tuple[float, float, float, float]
"""Left, top, right and bottom. The frame's top left corner is (0, 0)."""


@dataclass(frozen=True, slots=True)
class Detection:
    frame: int  # its place in the clip, from 0
    box: Box  # inside the frame, and perhaps empty
    score: float
    category: Category
    mask: np.ndarray | None = None  # uint8 from 0 to 255, of any size, stretched over the box

    @property
    def has_area(self) -> bool:
        left, top, right, bottom = self.box
        return right > left and bottom > top


class StoredDetections(Sequence[list[Detection]]):
    """Each frame's detections, in a scratch database, as a long clip has millions."""

    def __init__(self, detections: Iterable[Detection], frame_count: int) -> None:
        self.counts: Counter[Category] = Counter()
        self._frame_count = frame_count
        numbers: dict[Category, int] = {}

        def rows() -> Iterator[tuple[Any, ...]]:
            for each in detections:
                self.counts[each.category] += 1
                mask = (None, 0) if each.mask is None else (each.mask.tobytes(), len(each.mask))
                number = numbers.setdefault(each.category, len(numbers))
                yield each.frame, *each.box, each.score, number, *mask

        # With no name, SQLite makes a private file and deletes it on closing.
        self._database = sqlite3.connect("", check_same_thread=False, cached_statements=0)
        weakref.finalize(self, self._database.close)
        with self._database as database:
            database.execute("CREATE TABLE found (frame, l, t, r, b, score, category, mask, rows)")
            database.executemany("INSERT INTO found VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows())
            database.execute("CREATE INDEX by_frame ON found (frame)")
        self._categories = list(numbers)

    def __len__(self) -> int:
        return self._frame_count

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        if isinstance(places, range):
            return [self[place] for place in places]
        found = self._database.execute(
            "SELECT * FROM found WHERE frame = ? ORDER BY rowid", (places,)
        )
        return [
            Detection(
                frame,
                tuple(box),
                score,
                self._categories[number],
                None if mask is None else np.frombuffer(mask, np.uint8).reshape(rows, -1),
            )
            for frame, *box, score, number, mask, rows in found
        ]


def clipped_box(x: float, y: float, width: float, height: float, shape: tuple[int, int]) -> Box:
    if not all(map(math.isfinite, (x, y, width, height))):
        raise DataError(f"the box {[x, y, width, height]} is not finite")
    return max(x, 0), max(y, 0), min(x + width, shape[1]), min(y + height, shape[0])


def checked_score(score: float) -> float:
    if not 0 <= score <= 1:
        raise DataError(
            f"the score {score:g} is not a probability. Scale scores to between 0 and 1"
        )
    return score
