"""The plant process. It reads a pickled `PlantJob` from stdin, and stops when stdin closes."""

import gc
import os
import pickle
import sys
import threading

from paceloop_protocol.errors import exit_on_error
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_tools.infrastructure.preload import preload_arrow, preload_numba


def main() -> None:
    """Load the slow imports, then wait for the job and serve it."""
    gc.disable()  # imports make many objects and little garbage
    preload_numba()  # while the parent is still reading the scenario
    preload_arrow()
    from paceloop_protocol.transport.plant_socket import PlantSocket
    from paceloop_tools.execution.service import serve_job

    gc.freeze()
    gc.enable()
    with stop_on_signals() as stop:
        try:
            job, endpoint = pickle.load(sys.stdin.buffer)
        except EOFError:
            return  # the parent has exited
        threading.Thread(target=_stop_with_parent, args=[stop], daemon=True).start()
        serve_job(job, PlantSocket(endpoint), stop)


def _stop_with_parent(stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop.set()


if __name__ == "__main__":
    with exit_on_error():
        main()
