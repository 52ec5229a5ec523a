"""A real-time plant on a real socket, in a thread: a process would take seconds to start."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import msgpack
import numpy as np
import zmq

from paceloop_controller.registry import parse_controller
from paceloop_plant.log.reader import RunLog
from paceloop_plant.loop.server import serve_plant
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.transport.endpoints import create_private_endpoint
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.execution.subprocesses import start_controller

from support.cli import TIMEOUT_S, wait_until
from support.log_queries import SAMPLE_CONTROLLERS, open_live_log, read_column, read_statuses

# A wide budget, and a watchdog that no busy machine trips.
RELAXED_TIMING = {"loop.rate_hz": 25, "loop.budget_ms": 30, "loop.watchdog_s": 120}
CONSTANT_CONTROLLER = f"{SAMPLE_CONTROLLERS}:ConstantController"


class LivePlant(ExitStack):
    """Runs until `stop_and_check`. Tests wait for conditions on the log, never for a duration."""

    def __init__(self, directory, settings=None, endpoint=None, **keys):
        super().__init__()
        self.directory = directory / "run"
        self.endpoint = endpoint or create_private_endpoint(directory)
        self.warnings, self._stop = [], threading.Event()
        request = RunRequest(
            load_scenario("vdp", RELAXED_TIMING | (settings or {})), 3600, 0, self.directory
        )
        rig, config = request.prepare_rig("real_time")
        socket = self.enter_context(closing(PlantSocket(self.endpoint, **keys)))
        self._served = self.enter_context(ThreadPoolExecutor(1)).submit(
            serve_plant,
            rig,
            socket,
            config,
            request.open_directory,
            self._stop,
            self.warnings.append,
        )
        self.callback(self._stop.set)

    def start_controller(self, controller=CONSTANT_CONTROLLER, params=None, **options):
        spec = parse_controller(controller, params)
        return self.enter_context(start_controller(spec, self.endpoint, **options))

    def connect_peer(self):
        return self.enter_context(closing(RawPeer(self.endpoint)))

    def await_log(self, condition):
        def is_satisfied():
            assert not self._served.done(), self._served.result()
            return (log := open_live_log(self.directory)) and condition(log)

        return wait_until(is_satisfied)

    def await_level(self, level):
        """Wait for a new tick whose delivered current is `level`."""
        first_tick = len(self.await_log(read_statuses))
        self.await_log(
            lambda log: np.isclose(read_column(log, "currents")[first_tick:], level).any()
        )

    def stop_and_check(self):
        """Stop the plant, assert the invariants that hold after any fault, and return the log."""
        self._stop.set()
        self._served.result(TIMEOUT_S)
        ticks = (log := RunLog(self.directory)).read_columns("ticks")
        assert ticks["tick"].tolist() == list(range(log.end["ticks"]))
        assert set(np.diff(ticks["due_ns"])) == {round(1e9 / log.leads.rate_hz)}
        assert (ticks["woke_ns"] >= ticks["due_ns"]).all()
        failed = ticks["status"] != "applied"
        assert not ticks["currents"][1:][failed[1:] & failed[:-1]].any()
        kinds = [line.split(": ")[1] for line in "\n".join(self.warnings).splitlines()]
        assert all(kinds.count(kind) <= 3 for kind in kinds)
        return log


class RawPeer:
    """A controller socket that sends arbitrary messages."""

    def __init__(self, endpoint):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger, self.socket.rcvtimeo = 0, TIMEOUT_S * 1000
        self.socket.connect(endpoint)

    def send(self, **fields):
        self.socket.send(msgpack.packb(fields))

    def receive(self):
        """Return the newest message."""
        payload = self.socket.recv()
        while self.socket.poll(0):
            payload = self.socket.recv()
        return msgpack.unpackb(payload)

    def join_run(self):
        self.send(type="hello", version=1, name="raw")
        self.run = self.receive()["run"]
        self.send(type="ready", run=self.run)

    def send_answer(self, tick, **changes):
        fields = {"type": "currents", "run": self.run, "tick": tick, "amplitudes": [1.0]}
        self.send(**fields | changes)

    def run_until_status(self, act, status, times=1):
        """Call `act` with the tick of each reading, until `times` readings report `status`."""

        def is_reported():
            nonlocal times
            reading = self.receive()
            act(reading["tick"])
            times -= bool(reading["last"]) and reading["last"]["status"] == status
            return times <= 0

        wait_until(is_reported)

    def close(self):
        self.socket.close()
