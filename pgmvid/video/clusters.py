"""Run named tasks on a Dask cluster: a given one, or one started on this machine."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from pgmvid.errors import DataError
from pgmvid.kernels.threads import get_threads

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_BYTES_FOR_A_WORKER = 2e9
_SECONDS_TO_STOP = 0.4


def fitting_workers() -> int:
    """One for every two cores, which one clip's threads keep busy, as far as the memory goes."""
    from distributed.system import MEMORY_LIMIT

    return max(min(get_threads() // 2, int(MEMORY_LIMIT / _BYTES_FOR_A_WORKER)), 1)


def run_on_cluster(
    work: Callable[[Any], Any],
    tasks: Mapping[str, Any],
    scheduler: "str | Client | None",
    workers: int | None,
) -> Iterator[tuple[str, Any]]:
    """Each task's name and outcome, as it ends. Dask gives a dead worker's task to another.

    The outcome of one that kills several workers is an exception.
    """
    from distributed import Client, KilledWorker, as_completed

    with ExitStack() as stack:
        if isinstance(scheduler, Client):
            client = scheduler
        else:
            address = scheduler or stack.enter_context(_local_cluster(workers or 1))
            try:
                client = stack.enter_context(Client(address, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise DataError(
                    f"Cannot reach a Dask scheduler at {address}: {error}. "
                    "Give the address that 'dask scheduler' printed, such as tcp://HOST:8786."
                ) from None
        names = {client.submit(work, task, pure=False): name for name, task in tasks.items()}
        stack.callback(client.cancel, list(names))
        for future in as_completed(names, loop=client.loop):
            try:
                yield names[future], future.result()
            except KilledWorker:
                reason = "Its workers kept dying, as when memory runs out. Try fewer workers."
                yield names[future], DataError(reason)
            except CancelledError:
                yield names[future], DataError("The cluster dropped it. Run the command again.")


@contextmanager
def _local_cluster(workers: int) -> Iterator["LocalCluster"]:
    """Processes that share the cores.

    Whoever can talk to a scheduler can run code as its user, so this one takes only connections
    from this machine with keys made for this run.
    """
    from distributed import LocalCluster

    threads = str(max(get_threads() // workers, 1))
    try:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            env={"PGMVID_THREADS": threads, "OPENCV_FOR_THREADS_NUM": threads},
        )
    except RuntimeError as error:
        raise DataError(
            f"Cannot start local workers: {error} Each imports your script, so put its calls under "
            "'if __name__ == \"__main__\":'. To use no workers, ask for 1."
        ) from error

    async def stop_workers() -> None:
        closing = (nanny.close(timeout=_SECONDS_TO_STOP) for nanny in cluster.workers.values())
        await asyncio.gather(*closing, return_exceptions=True)

    with cluster:
        try:
            yield cluster
        except BaseException:
            cluster.sync(stop_workers)  # After Ctrl-C, Dask would wait for their tasks.
            raise
