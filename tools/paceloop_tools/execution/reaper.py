"""Kills a child's process tree, also after its parent has died without cleaning up.

As a script, `reaper.py DIRECTORY...` reads the child's process id from stdin and waits for the end
of stdin, which is the parent's death. It then kills the tree and removes the directories. It runs
without site-packages, and imports little, because one starts with every controller.
"""

# ruff: noqa: PTH123, PTH208

import os
import sys

_SIGKILL = 9


def kill_process_tree(leader_pid: int) -> None:
    """Kill the process group of a session leader; on Linux also its session and descendants."""
    pids = _find_session_processes(leader_pid) if sys.platform == "linux" else []
    for target in (-leader_pid, *pids):
        try:
            os.kill(target, _SIGKILL)
        except (ProcessLookupError, PermissionError):
            continue


def _find_session_processes(session_id: int) -> list[int]:
    """Return the members of the session, and their descendants in any session."""
    pids = []
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        try:
            if os.getsid(pid) == session_id:
                pids.append(pid)
        except OSError:
            continue
    for pid in pids:  # grows during the loop
        try:
            for thread_id in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread_id}/children") as file:
                    pids += {*map(int, file.read().split())} - {*pids}
        except OSError:
            continue
    return pids


if __name__ == "__main__":
    if child_pid := sys.stdin.read():
        kill_process_tree(int(child_pid))
    import shutil

    for directory in sys.argv[1:]:
        shutil.rmtree(directory, ignore_errors=True)
