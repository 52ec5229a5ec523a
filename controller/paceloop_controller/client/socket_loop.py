"""The loop that connects a `ProtocolClient` to a socket."""

import gc
from contextlib import suppress
from time import monotonic_ns

from paceloop_controller.client.protocol_client import ProtocolClient
from paceloop_protocol.errors import RunError
from paceloop_protocol.runtime.clock import SPIN_NS, get_deadline_ns
from paceloop_protocol.runtime.garbage_collection import pause_garbage_collection
from paceloop_protocol.session.peer_registry import STARTUP_TIMEOUT_S
from paceloop_protocol.transport.controller_socket import ControllerSocket
from paceloop_protocol.transport.socket_warmup import WARMUP_LEAD_NS

_POLL_NS = 100_000_000
_LOCKSTEP_SPIN_NS = 1_000_000
_MAX_DRAINED = 1000
_GC_THRESHOLD = 2000


def run_client(client: ProtocolClient, socket: ControllerSocket) -> None:
    """Serve `client` until the plant's bye, then close `socket`. Raises `RunError` on failure."""
    try:
        _flush_outbox(client, socket)
        while not (client.welcome or client.finished):
            _process_messages(client, socket, _wait_for_message(socket, STARTUP_TIMEOUT_S))
        with pause_garbage_collection():
            _run_tick_loop(client, socket)
        if client.error_message:
            raise RunError(f"the plant ended the run: {client.error_message}")
    except KeyboardInterrupt:
        client.send_bye("interrupted")
        raise
    finally:
        with suppress(Exception):
            _flush_outbox(client, socket)
        socket.close()


def _run_tick_loop(client: ProtocolClient, socket: ControllerSocket) -> None:
    if not (welcome := client.welcome):
        return
    tick_ns = round(welcome.leads.tick_ms * 1e6)
    expected_ns = 0
    # A shadow or standby may join a plant that still waits for its first controller.
    timeout_s = max(welcome.timeout_s, STARTUP_TIMEOUT_S)
    while not client.finished:
        # Spin when the next reading is expected, since wake-up latency adds to the round trip.
        if welcome.lockstep:
            spin_until_ns = monotonic_ns() + _LOCKSTEP_SPIN_NS
            payload = socket.receive(spin_until_ns, spin_until_ns)
        elif not (payload := socket.receive(expected_ns - WARMUP_LEAD_NS)):
            if monotonic_ns() < expected_ns - SPIN_NS:
                socket.warmup.run(expected_ns)
                client.warm_up_codec()
            payload = socket.receive(expected_ns + SPIN_NS, expected_ns + SPIN_NS)
        payload = payload or _wait_for_message(socket, timeout_s)
        expected_ns, timeout_s = _predict_next_arrival(expected_ns, tick_ns), welcome.timeout_s
        _process_messages(client, socket, payload)
        if gc.get_count()[0] > _GC_THRESHOLD:
            gc.collect()


def _predict_next_arrival(expected_ns: int, tick_ns: int) -> int:
    """Track the earliest arrivals, since a reading can be delayed but is never early."""
    now_ns = monotonic_ns()
    is_on_schedule = 0 <= now_ns - expected_ns < tick_ns // 2
    return (expected_ns + (now_ns - expected_ns) // 16 if is_on_schedule else now_ns) + tick_ns


def _wait_for_message(socket: ControllerSocket, timeout_s: float) -> bytes:
    deadline_ns = get_deadline_ns(timeout_s)
    while (payload := socket.receive(monotonic_ns() + _POLL_NS)) is None:
        socket.check_connection()
        if monotonic_ns() > deadline_ns:
            raise RunError(f"the plant at {socket.endpoint} sent nothing for {timeout_s:g} s")
    return payload


def _process_messages(
    client: ProtocolClient, socket: ControllerSocket, first_payload: bytes
) -> None:
    payloads = [first_payload]
    # In lockstep every reading is answered, and the next is sent only after the answer.
    if not (client.welcome and client.welcome.lockstep):
        while len(payloads) < _MAX_DRAINED and (payload := socket.receive(0)) is not None:
            payloads.append(payload)
    client.receive(payloads)
    _flush_outbox(client, socket)
    client.between_ticks()


def _flush_outbox(client: ProtocolClient, socket: ControllerSocket) -> None:
    while client.outbox:
        socket.send(client.outbox.pop(0))
