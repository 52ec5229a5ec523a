"""Runs `paceloop` commands in forks of one process that has the slow imports loaded.

A request is a JSON line on stdin. The reply is the command's exit status, as a line on stdout.
"""

import gc
import json
import os
import signal
import sys

from paceloop_tools.entry import main
from paceloop_tools.infrastructure import preload


def load_modules():
    preload.preload_numba()
    preload.preload_arrow()
    import paceloop_tools.cli.app  # noqa: F401

    gc.freeze()


def serve_requests():
    """Return a request in the forked child; in the parent, exit at the end of stdin."""
    for line in sys.stdin:
        if not (child_pid := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
    sys.exit()


def run_command(arguments, cwd, environment, stream_paths, timeout_s):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(stream_paths):
        with open(path, "w" if descriptor else "r") as file:  # noqa: PTH123
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["paceloop", *arguments]
    signal.alarm(timeout_s)
    main()


if __name__ == "__main__":
    load_modules()
    run_command(**serve_requests())
