"""NumPy's array files, never with pickle."""

import shutil
import struct
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pgmvid.errors import DataError
from pgmvid.files import PathLike


def read_arrays(path: PathLike) -> dict[str, NDArray[Any]]:
    """The arrays of an .npz file by name, or that of an .npy file under the file's stem."""
    with Path(path).open("rb") as file, _explaining(path):
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return {Path(path).stem: stored}
        return {name: np.asarray(stored[name]) for name in stored.files}


class StoredArray:
    """An array that stays on disk. Indexing it reads that part."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        """Take over an open file, in which an .npy file begins at `start`."""
        weakref.finalize(self, file.close)
        file.seek(start)
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("pickle")
        offset = file.tell()
        self._map = lambda: np.memmap(file, dtype, "r", offset, self.shape, "CF"[by_column])  # type: ignore[call-overload]
        self._map()  # This fails if the file is too short.

    def __getitem__(self, index: Any) -> NDArray[Any]:
        # The pages of a lasting map would pile up in the process's memory.
        return np.array(self._map()[index])


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """As `read_arrays`, for files of any size. Compressed arrays are unpacked to scratch files."""
    with path.open("rb") as file, _explaining(path):
        if file.read(2) != b"PK":
            return {path.stem: StoredArray(path.open("rb"), 0)}
        with zipfile.ZipFile(file) as archive:
            return {
                member.filename.removesuffix(".npy"): _member(path, archive, member)
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }


def _member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> StoredArray:
    with archive.open(member) as content:
        if member.compress_type != zipfile.ZIP_STORED:
            unpacked = TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(content, unpacked)
            return StoredArray(unpacked, 0)
        while content.read(1 << 20):  # Reading to the end tests the checksum.
            pass
    file = path.open("rb")
    # A member's header is 30 bytes, and ends with the lengths of two fields that follow it.
    file.seek(member.header_offset)
    lengths = struct.unpack("<26xHH", file.read(30))
    return StoredArray(file, member.header_offset + 30 + sum(lengths))


@contextmanager
def _explaining(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        reason = "it is cut short or damaged"
        if "pickle" in str(error) or "magic string is not" in str(error):
            reason = "it is in another format, or holds Python objects"
        raise DataError(
            f"Cannot read {path} as NumPy arrays: {reason}. "
            "Save arrays of numbers or strings with numpy.savez or numpy.save."
        ) from None
