"""Working and faulty controllers for tests."""

import os
import time
from pathlib import Path

from paceloop_controller import Currents, Pulse


class ConstantController:
    """A constant current, so that a log shows which controller was active."""

    def __init__(self, leads, level=1.0, pid_file=""):
        self.currents = Currents.held([level] * len(leads.injectors))
        if pid_file:
            Path(pid_file).write_text(str(os.getpid()))

    def step(self, reading):
        return self.currents


class StatefulController:
    """Its answer depends on every reading and beat that it has been given."""

    def __init__(self, leads, Gain=1.0, odd_tick=-1):
        self.count, self.gain, self.odd_tick, self.memory = len(leads.injectors), Gain, odd_tick, 0

    def step(self, reading):
        beats = sum(beat.time_ms for beat in reading.beats)
        self.memory = (self.memory + float(reading.sensors.sum()) + beats) % 1
        level = self.gain * self.memory + (reading.tick == self.odd_tick)
        pulses = (Pulse(0, 15.0, 3.0, 12 * self.memory, (0,)),) if reading.tick % 7 == 0 else ()
        return Currents((level,) * self.count, pulses)


class FailingController(ConstantController):
    def __init__(self, leads, how="raise", at_tick=5):
        super().__init__(leads)
        self.how, self.at_tick = how, at_tick

    def step(self, reading):
        print("some output of its own")
        if reading.tick >= self.at_tick:
            if self.how == "raise":
                raise ValueError("out of \x1b range <value>")
            if self.how == "exit":
                os._exit(3)
            time.sleep(3600 if self.how == "hang" else 0.06)
        return self.currents


class RejectingController(ConstantController):
    def __init__(self, leads):
        raise ValueError(f"{len(leads.sensors)} sensors are too few")


class TrackingController:
    """High-gain feedback towards the oscillator's reference, which a delay makes unstable."""

    def __init__(self, leads, reference_file=""):
        import numpy as np

        from paceloop_protocol.reference import Reference

        self.reference = Reference.from_arrays(np.load(reference_file))

    def step(self, reading):
        return Currents.held([60 * (self.reference.at(reading.time_ms)[1] - reading.sensors[1])])
