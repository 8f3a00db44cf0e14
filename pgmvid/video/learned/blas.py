"""Frames run side by side on our own threads, with which those of BLAS would only fight."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_callers = 0


@contextmanager
def one_thread_each() -> Iterator[None]:
    """The limit holds for the whole process, so the last caller to leave lifts it."""
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
