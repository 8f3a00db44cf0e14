"""A method's time limit."""

import math
import time
from numbers import Real

from pgmvid.errors import DataError


class Deadline:
    """seconds: from now, or `None` for no limit."""

    def __init__(self, seconds: float | None = None) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and seconds >= 0):
            raise DataError(f"time_limit must be a number of seconds from 0, not {seconds!r}.")
        self._end = math.inf if seconds is None else time.perf_counter() + seconds

    @property
    def left(self) -> float:
        return max(self._end - time.perf_counter(), 0.0)

    @property
    def passed(self) -> bool:
        return not self.left
