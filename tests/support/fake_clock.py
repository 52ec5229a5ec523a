"""The complete real-time loop, on a simulated clock and link."""

import heapq
import itertools
import threading
import time
from functools import partial
from unittest import mock

from paceloop_controller.client.protocol_client import ProtocolClient
from paceloop_plant.log.reader import RunLog
from paceloop_plant.loop import real_time
from paceloop_plant.loop.server import serve_plant
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.codec import decode_to_controller
from paceloop_protocol.messages import Hello, Reading
from paceloop_protocol.runtime import clock
from paceloop_tools.execution.request import RunRequest

from support.controllers import ConstantController

TOKEN = "secret"


def create_constant_factory(level):
    return partial(ConstantController, level=level)


class FakePeer:
    """`delay_ms(tick)` is its round trip, or None for a reading that it leaves in its queue."""

    def __init__(self, factory, delay_ms=lambda tick: 1.0, joins_at=-1, dies_at=None, **hello):
        self.client = ProtocolClient(factory, Hello(**{"name": "peer", "token": TOKEN} | hello))
        self.delay_ms, self.joins_at, self.dies_at = delay_ms, joins_at, dies_at
        self.queued, self.readings, self.free_ns = [], [], 0


class FakeLink:
    """A link, and the clock. `stalls_ms[tick]` stops the plant just after that tick's send."""

    endpoint, warmup = "", None

    def __init__(self, peers, stalls_ms=(), oversleeps_ms=()):
        self.peers = {b"%d" % index: peer for index, peer in enumerate(peers)}
        self.stalls_ms, self.oversleeps_ms = dict(stalls_ms), dict(oversleeps_ms)
        self.events, self.now_ns, self.tick = [], 10**12, -1
        self._in_flight, self._order = [], itertools.count()

    def read_clock(self):
        self.now_ns += 100
        return self.now_ns

    def sleep_until(self, until_ns):
        self.now_ns = max(self.now_ns, until_ns)
        return self.now_ns

    def check_startup(self):
        raise AssertionError("no controller connected")

    def send(self, peer_id, payload):
        peer, message, delay_ms = self.peers[peer_id], decode_to_controller(payload), 0.01
        if isinstance(message, Reading):
            self.tick = max(self.tick, message.tick)
            delay_ms = peer.delay_ms(message.tick)
            peer.readings.append((self.now_ns, message))
        if peer.dies_at is not None and self.tick >= peer.dies_at:
            return self.tick == peer.dies_at  # this send succeeds, and the next fails
        peer.queued.append(payload)
        if delay_ms is not None:
            peer.client.receive(peer.queued)
            peer.queued = []
            self._enqueue_replies(peer_id, delay_ms)
        self.now_ns += round(self.stalls_ms.pop(self.tick, 0) * 1e6)
        return True

    def receive(self, until_ns, spin_until_ns=0):
        for peer_id, peer in self.peers.items():
            if peer.joins_at <= self.tick and peer.client.outbox:
                self._enqueue_replies(peer_id, 0)
        if self._in_flight and self._in_flight[0][0] <= max(until_ns, self.now_ns):
            arrival_ns, _, peer_id, payload = heapq.heappop(self._in_flight)
            self.sleep_until(arrival_ns)
            return peer_id, payload
        self.sleep_until(until_ns + round(self.oversleeps_ms.pop(self.tick, 0) * 1e6))
        return None

    def _enqueue_replies(self, peer_id, delay_ms):
        peer = self.peers[peer_id]
        peer.free_ns = max(peer.free_ns, self.now_ns + round(delay_ms * 1e6))  # keeps the order
        while peer.client.outbox:
            entry = peer.free_ns, next(self._order), peer_id, peer.client.outbox.pop(0)
            heapq.heappush(self._in_flight, entry)


def run_on_fake_time(out, *peers, ticks=20, scenario="vdp", settings=None, seed=0, **link_options):
    loaded, link = load_scenario(scenario, settings), FakeLink(peers, **link_options)
    request = RunRequest(loaded, ticks / loaded.loop.rate_hz, seed, out, force=True)
    rig, config = request.prepare_rig("real_time")
    with (
        mock.patch.object(time, "monotonic_ns", link.read_clock),
        mock.patch.object(clock, "monotonic_ns", link.read_clock),
        mock.patch.object(real_time, "monotonic_ns", link.read_clock),
        mock.patch.object(real_time, "sleep_until", link.sleep_until),
    ):
        standbys = sum(peer.joins_at < 0 for peer in peers) - 1
        serve_plant(
            rig, link, config, request.open_directory, threading.Event(), None, TOKEN, standbys
        )
    return RunLog(out)
