"""Real-time priority and CPU pinning. A request that cannot be met is an error."""

import os
from pathlib import Path
from typing import NamedTuple

from paceloop_protocol.errors import InputError, Parameter

_THREAD_DIRECTORY = Path("/proc/self/task")
_PRIVILEGES = "CAP_SYS_NICE, or an rtprio limit (ulimit -r) at least that high"


class SchedulingOptions(NamedTuple):
    """A SCHED_FIFO `priority` from 1 to 99, and a `cpu` index. None leaves either unchanged."""

    priority: int | None = None
    cpu: int | None = None

    def apply_to_process(self) -> None:
        """Apply them to every current and future thread, or raise `InputError`."""
        if self == SchedulingOptions():
            return
        if not _THREAD_DIRECTORY.is_dir():
            raise InputError("real-time priority and CPU pinning need Linux")
        if self.priority is not None and not 1 <= self.priority <= 99:
            raise InputError(Parameter("priority", self.priority), " should be from 1 to 99")
        for thread_id in (int(path.name) for path in _THREAD_DIRECTORY.iterdir()):
            try:
                if self.cpu is not None:
                    allowed_cpus = ", ".join(map(str, sorted(os.sched_getaffinity(0))))
                    request = f"to pin to CPU {self.cpu}; this process runs on {allowed_cpus}"
                    # The call allocates memory in proportion to the index, so exclude huge ones.
                    os.sched_setaffinity(thread_id, {self.cpu} if 0 <= self.cpu < 2**16 else ())
                if self.priority is not None:
                    request = f"real-time priority {self.priority}: it needs {_PRIVILEGES}"
                    os.sched_setscheduler(thread_id, os.SCHED_FIFO, os.sched_param(self.priority))
            except ProcessLookupError:
                continue  # the thread has exited
            except OSError:
                raise InputError(f"the system refuses {request}") from None
