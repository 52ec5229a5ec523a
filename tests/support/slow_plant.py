"""A plant that overruns every real-time tick, without using CPU time."""

import time

import paceloop


class SlowPlant(paceloop.Plant):
    sensors = injectors = paceloop.LeadGroup("", (-1,), (1,))
    steps_per_tick = 1

    def read_sensors(self):
        return [0.0]

    def step(self, currents, step_ms):
        time.sleep(4 * step_ms / 1000)
