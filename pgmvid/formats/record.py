"""The file that marks a folder as results, and says which clip they belong to."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pgmvid.errors import DataError
from pgmvid.formats.documents import read_json
from pgmvid.formats.labels import Colour

RECORD = "clip.json"
LABELS = "labels"
OVERLAY = "overlay.mp4"
OBJECTS = "objects.json"
COCO_TRACKS = "tracks.json"
MOT_TRACKS = "tracks.txt"
MOT_MASKS = "masks.txt"
RESULT_FILES = (OVERLAY, OBJECTS, COCO_TRACKS, MOT_TRACKS, MOT_MASKS)
_HEADER = {"format": "pgmvid clip", "version": 1}


@dataclass(frozen=True)
class Record:
    frames: list[str]
    classes: list[str]
    colours: list[Colour] | None  # those of the data set's own label images
    void: int | None
    # The defaults are true of records from before these fields.
    files: tuple[str, ...] = (OVERLAY, OBJECTS)
    finished: bool = True  # False if the clip has more frames, which could not be labelled.
    from_video: bool = False


def write_record(folder: Path, record: Record) -> None:
    (folder / RECORD).write_text(json.dumps(_HEADER | asdict(record)) + "\n", encoding="utf-8")


def read_record(folder: Path) -> Record | None:
    path = folder / RECORD
    if not path.exists():
        return None
    stored = read_json(path)
    try:
        if all(stored[key] == value for key, value in _HEADER.items()):
            colours = [(int(r), int(g), int(b)) for r, g, b in stored["colours"] or []]
            return Record(
                frames=[str(name) for name in stored["frames"]],
                classes=[str(name) for name in stored["classes"]],
                colours=colours or None,
                void=None if stored["void"] is None else int(stored["void"]),
                files=tuple(map(str, stored.get("files", Record.files))),
                finished=bool(stored.get("finished", Record.finished)),
                from_video=bool(stored.get("from_video", Record.from_video)),
            )
    except (KeyError, TypeError, ValueError):
        pass
    raise DataError(f"{path} was not written by this version of pgmvid. Move it away.")
