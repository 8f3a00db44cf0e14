"""A result as an .npz file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmvid.errors import DataError
from pgmvid.files import PathLike, replacing
from pgmvid.formats.arrays import read_arrays
from pgmvid.inference.minimum import Minimum
from pgmvid.inference.result import Result
from pgmvid.kernels.types import Array

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StoredResult:
    """members: each variable's labels, in the order of the last axis of its marginals.

    used: the techniques of a method that only minimises.
    """

    method: str
    marginals: dict[str, Array]
    labels: dict[str, Array]
    members: dict[str, Array]
    energy: float
    feasible: bool
    history: Array
    log_z: float | None = None
    lower_bound: float | None = None
    used: tuple[str, ...] = ()

    @property
    def gap(self) -> float | None:
        return None if self.lower_bound is None else self.energy - self.lower_bound


def write_result(result: Result, path: PathLike) -> None:
    families = result.problem.layout.families
    members = {name: f.labels.members_at(np.arange(f.width)) for name, f in families.items()}
    entries: dict[str, Any] = {"pgmvid_result": FORMAT_VERSION}
    for name in ("method", "energy", "feasible", "history", "log_z", "lower_bound"):
        if (value := getattr(result, name)) is not None:
            entries[name] = value
    if isinstance(result, Minimum):
        entries["used"] = np.array(result.used, str)
    for kind, arrays in (
        ("marginals", result.marginals),
        ("labels", result.labels),
        ("members", members),
    ):
        # A mix of names and numbers would need pickle, so it is stored as text.
        entries |= {
            f"{kind}.{n}": a.astype(str) if a.dtype == object else a for n, a in arrays.items()
        }
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **entries)


def read_result(path: PathLike) -> StoredResult:
    stored = read_arrays(path)
    if (version := stored.pop("pgmvid_result", np.array(None)).tolist()) != FORMAT_VERSION:
        found = (
            "is not a pgmvid result" if version is None else f"has format {version}. Upgrade pgmvid"
        )
        raise DataError(f"{path} {found}.")
    fields: dict[str, Any] = {"marginals": {}, "labels": {}, "members": {}}
    try:
        fields["used"] = tuple(map(str, stored.pop("used", ())))
        for key, array in stored.items():
            kind, _, name = key.partition(".")
            if name:
                fields[kind][name] = array
            else:
                fields[kind] = array if array.ndim else array.item()
        return StoredResult(**fields)
    except (KeyError, TypeError) as error:
        raise DataError(f"{path} is a damaged result: {error}") from None
