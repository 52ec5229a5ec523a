"""A ReservoirPy echo state network that steers `vdp` onto its reference.

It is an inverse model: from the present and the next state it learns the current between them,
and in the loop the reference stands in for the next state.

    paceloop record vdp --seconds 60 --runs 2 --out logs
    paceloop export logs/run-0000 --to npz --out vdp.npz
    paceloop run vdp --controller examples/reservoirpy_controller.py:Esn --param data=vdp.npz
"""

import numpy as np
from reservoirpy.nodes import Reservoir, Ridge

from paceloop import Currents, Leads, Reading, Reference


class Esn:
    def __init__(self, leads: Leads, data: str, units: int = 100) -> None:
        run = np.load(data)
        sensors, currents = run["sensors"].astype(float), run["currents"].astype(float)
        self.reservoir = Reservoir(units, sr=0.5, input_scaling=0.05, input_connectivity=1, seed=0)
        states = self.reservoir.run(np.hstack([sensors[:-1], sensors[1:, :2]]))
        self.readout = Ridge(ridge=1e-6).fit(states, currents[:-1], warmup=50)
        self.reference, self.tick_ms = Reference.from_arrays(run), leads.tick_ms

    def step(self, reading: Reading) -> Currents:
        goal = self.reference.at(reading.time_ms + self.tick_ms)
        state = self.reservoir.step(np.concatenate([reading.sensors, goal], dtype=float))
        return Currents.held(self.readout.step(state))
