"""JSON files."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from pgmvid.errors import DataError


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None


def stream_json(path: Path, place: str) -> Iterator[Any]:
    """The values at a place in a file of any size. 'a.item' is each item of the list under 'a'."""
    with _streaming(path) as file:
        yield from ijson.items(file, place, use_float=True)


def first_json_event(path: Path, place: str) -> str | None:
    """How the value at a place begins, such as 'start_array', or None if there is none."""
    with _streaming(path) as file:
        return next((event for at, event, _ in ijson.parse(file) if at == place), None)


@contextmanager
def writing_json(
    path: Path,
    header: Mapping[str, Any],
    key: str,
    footer: Callable[[], Mapping[str, Any]] = dict,
) -> Iterator[Callable[[Any], None]]:
    """Give a function that appends to the list under `key`, between the header and the footer."""
    separators = chain(["\n"], repeat(",\n"))
    with path.open("w", encoding="utf-8") as file:

        def append(item: Any) -> None:
            file.write(next(separators) + json.dumps(item))

        file.write(json.dumps({**header, key: []}).removesuffix("]}"))
        yield append
        rest = (f", {json.dumps(name)}: {json.dumps(part)}" for name, part in footer().items())
        file.write(f"\n]{''.join(rest)}}}\n")


@contextmanager
def _streaming(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))
        try:
            yield SimpleNamespace(read=lambda size: text.read(size).encode())  # ijson reads UTF-8.
        except (ijson.JSONError, UnicodeError) as error:
            told = error.args[0] if isinstance(error, ijson.JSONError) else error
            told = told.decode(errors="replace") if isinstance(told, bytes) else str(told)
            raise DataError(f"{path} is not valid JSON: {told.strip()}") from None
