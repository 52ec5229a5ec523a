"""Executors that run jobs on local worker processes or on a Dask cluster."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import TypeVar

from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_protocol.runtime.signals import raise_on_signals
from paceloop_tools.infrastructure.preload import preload_arrow, preload_numba
from paceloop_tools.infrastructure.progress import track_progress

MAX_WORKERS = 1024
CLUSTER_TIMEOUT_S = 10.0  # for the scheduler to answer, and again for its first worker

Job = TypeVar("Job")
Result = TypeVar("Result")


def count_cores() -> int:
    """Return the number of CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def open_worker_pool(
    workers: int | None = None, scheduler: str | None = None
) -> AbstractContextManager[Executor]:
    """Return an executor of `workers` processes (default: one per core), with one BLAS thread each.

    With `scheduler`, an address, use that Dask cluster instead. Reuse one pool for a whole task,
    since each worker imports numba. Raise `InputError` for an invalid `workers` or an unreachable
    `scheduler`. The context raises `RunError` if a worker dies or the cluster is lost.
    """
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(Parameter("workers", workers), f" should be from 1 to {MAX_WORKERS}")
    return _open_cluster(scheduler) if scheduler else _open_process_pool(workers or count_cores())


def map_jobs(
    pool: Executor, function: Callable[[Job], Result], jobs: Iterable[Job], label: str
) -> list[Result]:
    """Return `function(job)` for each of `jobs`, in order. `label` names the progress report."""
    futures = [pool.submit(function, job) for job in jobs]
    results = []
    with track_progress(label, len(futures)) as advance:
        for future in futures:
            results.append(future.result())
            advance(1)
    return results


@contextmanager
def _open_process_pool(workers: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    if os.name == "posix":
        # The tracker of semaphores ignores SIGINT and SIGTERM, and inherits this mask for SIGHUP.
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    parent_pipe, write_end = context.Pipe(duplex=False)
    with (
        raise_on_signals(),
        parent_pipe,
        write_end,
        tempfile.TemporaryDirectory(prefix="paceloop-") as temporary_root,
    ):
        pool = ProcessPoolExecutor(workers, context, _prepare_worker, (parent_pipe, temporary_root))
        try:
            yield pool
        except BrokenExecutor:
            raise RunError(
                "a worker process died: the machine may be out of memory, or a script that starts "
                'workers lacks `if __name__ == "__main__":`'
            ) from None
        except BaseException:
            write_end.close()  # terminates the workers and their running jobs
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def _prepare_worker(parent_pipe: Connection, temporary_root: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(2, 1)  # stdout is for the result of the command
    from threadpoolctl import threadpool_limits

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for a BLAS that is not loaded yet
    threadpool_limits(1)
    tempfile.tempdir = temporary_root  # the parent removes it, even if this worker is killed
    threading.Thread(target=_exit_with_parent, args=[parent_pipe], daemon=True).start()
    preload_numba()
    preload_arrow()


def _exit_with_parent(parent_pipe: Connection) -> None:
    """Exit when `parent_pipe` closes, which means that the parent failed or was killed."""
    try:
        parent_pipe.poll(None)
    finally:
        os._exit(1)


@contextmanager
def _open_cluster(scheduler: str) -> Iterator[Executor]:
    parameter = Parameter("scheduler", scheduler)
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(parameter, " needs Dask: pip install 'paceloop[cluster]'") from None
    try:
        client = Client(scheduler, timeout=CLUSTER_TIMEOUT_S, set_as_default=False)
    except ValueError:
        raise InputError(parameter, " should be an address such as tcp://HOST:8786") from None
    except OSError:
        raise InputError(parameter, ": no Dask scheduler answers there") from None
    with client:
        try:
            client.wait_for_workers(1, CLUSTER_TIMEOUT_S)
        except TimeoutError:
            raise InputError(parameter, " has no workers; start some with `dask worker`") from None
        try:
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise RunError(f"{scheduler}: one job killed several workers in a row") from None
        except Exception as error:
            if isinstance(error, CancelledError) or client.status != "running":
                raise RunError(
                    f"{scheduler}: the cluster was lost, or cancelled the work"
                ) from None
            raise
