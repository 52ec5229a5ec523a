"""A controller that does not use paceloop. Each argument enables one protocol violation."""

import os
import sys

import msgpack
import zmq

flaws = set(sys.argv[1:])
socket = zmq.Context().socket(zmq.REQ if "req" in flaws else zmq.DEALER)
if "routing_id" in flaws:
    socket.routing_id = b"mine"
socket.connect(os.environ["PACELOOP_ENDPOINT"])


def send(kind, **fields):
    socket.send(msgpack.packb({"type": kind, **fields}))


def exit_unless(flaw, condition):
    if flaw in flaws and not condition:
        sys.exit(9)


send("hello", version=2 if "version" in flaws else 1)
welcome = msgpack.unpackb(socket.recv())
if welcome["type"] == "refuse":
    sys.exit(0 if "refusal" in flaws else 1)
if "only_vdp" in flaws and welcome["sheet"]:
    send("refuse", reason="no tissue, please")
    sys.exit(1)
run, newest = welcome["run"][:32] if "short_run" in flaws else welcome["run"], -1
send("ready", run=run)
while socket.poll(None if "silence" in flaws else welcome["timeout_s"] * 1000):
    message = msgpack.unpackb(socket.recv())
    if message["type"] == "bye":
        send("bye")
        sys.exit(3 if "goodbye" in flaws else 0)
    tick = message["tick"]
    if tick <= newest and "old_readings" not in flaws:
        continue
    exit_unless("numbers", type(message["time_ms"]) is float)
    exit_unless("unknown_keys", len(message) == 7)
    exit_unless("misses", not message["last"] or message["last"]["delay_ms"] is not None)
    newest = tick
    amplitude = float("nan") if "nan" in flaws and tick == 7 else 99.0 * ("strong" in flaws)
    amplitudes = [amplitude] * (welcome["injectors"]["count"] + ("length" in flaws))
    tick = tick % 2**16 if "late_join" in flaws else tick
    send("currents", run=run, tick=tick, amplitudes=amplitudes)
