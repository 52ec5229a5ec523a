"""Any scenario as a Gymnasium environment. Importing this registers `paceloop/Heart-v0`."""

import math
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from paceloop_plant.loop.link_faults import LinkFaults
from paceloop_plant.rig import Rig
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Currents
from paceloop_protocol.runtime.jit import compile_kernel
from paceloop_protocol.status import TickStatus, classify_answer
from paceloop_tools.api.arguments import AnyScenario, Values, normalize_arguments, resolve_scenario
from paceloop_tools.visualization.colormap import PALETTE, to_colour_indices

ENV_ID = "paceloop/Heart-v0"
_EXCITED_MV = -60.0
_IMAGE_SIDE_PX = 256
_NO_TARGET = np.zeros(0, np.float32)

Vector = NDArray[np.float32]


class HeartEnv(gymnasium.Env[Vector, Vector]):
    """One step is one tick of a lockstep run, with the scenario's faults.

    Observation: the sensors in their own unit, then the cosine and sine of the reference's phase.
    Action: the current that each injector holds for the tick, as a fraction of its limit.
    Reward: minus the error over every cell, minus `current_cost` × the mean absolute action.
    The error is the mean square against the reference, over the reference's variance; if the goal
    is "quiet", the fraction of excited cells; with no goal, 0.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012

    @normalize_arguments
    def __init__(
        self,
        scenario: AnyScenario = "reentry",
        seconds: float = 10.0,
        settings: Values = None,
        current_cost: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        self.scenario = resolve_scenario(scenario, settings)
        self._tick_count, self._current_cost = self.scenario.loop.count_ticks(seconds), current_cost
        self._create_rig(0)
        self.leads, reference = self.rig.leads, self.rig.reference
        sensors, injectors = self.leads.sensors, self.leads.injectors
        self.observation_space = _create_box([*sensors.low, -1, -1], [*sensors.high, 1, 1])
        self.action_space = _create_box(injectors.low / injectors.limit, np.ones(len(injectors)))
        self.metadata = self.metadata | {"render_fps": round(self.leads.rate_hz)}
        self.render_mode = render_mode
        self._limit, self._is_goal_quiet = injectors.limit, self.scenario.goal == "quiet"
        self._period_ms = reference.period_ms if reference else math.inf
        cycle = reference.cycle if reference else _NO_TARGET[None]
        self._weights = 1 / cycle.var(axis=0, dtype=float) / len(self.rig.plant.field)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Start an episode with the plant that `paceloop.run` creates for the same `seed`."""
        super().reset(seed=seed)
        self._create_rig(int(self.np_random.integers(2**63)) if seed is None else seed)
        observation, _, info = self._compute_observation()
        return observation, info

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        """Apply `action` for one tick. Raise `InputError` for a wrong shape, NaN or infinity."""
        rig, fractions = self.rig, np.asarray(action)
        if fractions.shape != self._limit.shape:
            raise InputError(f"the action has the shape {fractions.shape}, not {self._limit.shape}")
        currents = Currents(tuple((fractions * self._limit).tolist()))
        if not math.isfinite(sum(currents.amplitudes)):
            raise InputError(f"the action {fractions} is not finite")
        faults = self._link.sample_faults(rig.reading.time_ms)
        status = classify_answer(faults.delay_ms, self.leads.budget_ms, faults.override_status)
        if status == TickStatus.APPLIED:
            rig.step(currents, faults.delay_ms)
        else:
            rig.step_without_command(status)
        observation, error, info = self._compute_observation()
        if self._current_cost and len(fractions):
            error += self._current_cost * sum(map(abs, fractions.tolist())) / len(fractions)
        return observation, -error, False, rig.tick >= self._tick_count, info

    def render(self) -> Any:
        """Return the field as an RGB image, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        plant, field_range = self.rig.plant, self.rig.capabilities.field_range
        colours = PALETTE[to_colour_indices(plant.field.reshape(plant.shape), *field_range)]
        zoom = max(_IMAGE_SIDE_PX // max(plant.shape), 1)
        return colours.repeat(zoom, 0).repeat(zoom, 1)

    def _create_rig(self, seed: int) -> None:
        self.rig, self._link = Rig(self.scenario, seed), LinkFaults(self.scenario, seed)

    def _compute_observation(self) -> tuple[Vector, float, dict[str, Any]]:
        reading, field, reference = self.rig.reading, self.rig.plant.field, self.rig.reference
        observation = np.empty(len(reading.sensors) + 2, np.float32)
        phase = reading.time_ms / self._period_ms % 1
        target = reference.at(float(reading.time_ms)) if reference else _NO_TARGET
        error = _fill_observation(observation, reading.sensors, phase, field, target, self._weights)
        if self._is_goal_quiet:
            error = np.count_nonzero(field > _EXCITED_MV) / len(field)
        return observation, error, {"time_ms": reading.time_ms, "beats": reading.beats}


def _create_box(low: Any, high: Any) -> Any:
    return gymnasium.spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


@compile_kernel()
def _fill_observation(
    observation: Any, sensors: Any, phase: float, field: Any, target: Any, weights: Any
) -> float:
    """Fill `observation`; return the weighted square error, with a `target` per row of cells."""
    for sensor in range(len(sensors)):
        observation[sensor] = sensors[sensor]
    observation[-2], observation[-1] = math.cos(2 * math.pi * phase), math.sin(2 * math.pi * phase)
    error, width = 0.0, len(field) // max(len(target), 1)
    for channel in range(len(target)):
        for cell in range(channel * width, (channel + 1) * width):
            error += weights[channel] * (field[cell] - target[channel]) ** 2
    return error


gymnasium.register(ENV_ID, f"{__name__}:{HeartEnv.__name__}")
