"""The trials of the reproduction, and the published results."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from paceloop_plant.scenario.loader import load_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_tools.training.designs import DESIGNS, Design, load_design

MODIFIERS = ("none", "squared", "difference")
HEART_DESIGNS = ("full-state", "local", "pca")
THESIS_RATE_HZ = 20
RATES_HZ = (THESIS_RATE_HZ, 50, 100)
# Table 4.1: the validation error with each modifier, then the closed-loop error.
PUBLISHED: dict[str, tuple[float | None, ...]] = {
    "full-state": (0.5781, 0.5343, 0.5469, 1.2576),
    "local": (0.1378, None, 0.1323, 1.4283),
    "pca": (0.2034, 0.1910, 0.2047, 1.3632),
    "plain": (0.0190, None, None, 0.090),
}


class ThesisTrial(NamedTuple):
    """One model to train, validate, and run in closed loop."""

    design: str
    units: int
    rate_hz: int
    modifier: str = "none"
    delay_ticks: int = 1

    @property
    def name(self) -> str:
        """A unique name, used for files."""
        return f"{self.design}-{self.units}-{self.rate_hz}hz-{self.modifier}-d{self.delay_ticks}"

    @property
    def plant(self) -> str:
        """The name of the scenario."""
        return "vdp" if self.design == "plain" else "scarred"

    @property
    def log_name(self) -> str:
        """The name of the training logs, shared by trials with the same plant and rate."""
        return f"{self.plant}-{self.rate_hz}hz"

    def load_scenario(self, every_cell: bool) -> Scenario:
        """Return the trial's scenario; with `every_cell`, a sheet has a sensor at each cell."""
        sensors = {"leads.sensors": "all"} if every_cell and self.plant == "scarred" else {}
        return load_scenario(self.plant, {"loop.rate_hz": self.rate_hz, **sensors})


@dataclass(frozen=True)
class ThesisPlan:
    """The defaults are the thesis's sizes, and 6,000 s of logs at 20 Hz."""

    seed: int = 0
    ticks: int = 120_000  # of logs, for each plant at each rate
    size_divisor: int = 1  # divides every reservoir's size
    size_factors: tuple[float, ...] = (1 / 8, 1 / 4, 1 / 2, 1, 2)
    closed_loop_runs: int = 3
    closed_loop_s: float = 10.0

    @classmethod
    def create_quick(cls, seed: int) -> "ThesisPlan":
        """Return a plan for `seed` with a twelfth of the data and a quarter of the units."""
        return cls(seed, 10_000, 4, (1 / 4, 1 / 2, 1), 1, 6.0)

    def list_table_trials(self) -> dict[str, list[ThesisTrial]]:
        """Return the trials of Table 4.1: for each design, one per modifier."""
        trials = map(self._create_default_trial, PUBLISHED)
        return {t.design: [t._replace(modifier=name) for name in MODIFIERS] for t in trials}

    def list_rate_trials(self) -> list[ThesisTrial]:
        """Return the trials at each rate with delay_ticks = 1, and for `pca` also with 50 ms."""
        return [
            self._create_default_trial(design)._replace(rate_hz=rate_hz, delay_ticks=delay)
            for design in HEART_DESIGNS
            for rate_hz in RATES_HZ
            for delay in sorted({1, round(rate_hz / THESIS_RATE_HZ)})
            if delay == 1 or design == "pca"
        ]

    def list_size_trials(self) -> list[ThesisTrial]:
        """Return the trials of `local` and `pca` at each of `size_factors`."""
        return [
            trial._replace(units=max(round(trial.units * factor), 1))
            for trial in map(self._create_default_trial, ("local", "pca"))
            for factor in self.size_factors
        ]

    def list_trials(self) -> list[ThesisTrial]:
        """Return every trial once. The smallest are last, so that the workers finish together."""
        table = [trial for row in self.list_table_trials().values() for trial in row]
        sizes = sorted(self.list_size_trials(), key=lambda trial: -trial.units)
        return list(dict.fromkeys(table + self.list_rate_trials() + sizes))

    def create_design(self, trial: ThesisTrial) -> Design:
        """Return the design of `trial`."""
        params: dict[str, Any] = {"units": trial.units, "delay_ticks": trial.delay_ticks}
        if trial.modifier != "none":
            params[trial.modifier] = True
        if (
            trial.design == "full-state"
        ):  # the logs hold every cell, but this design gets only eight
            params["sensors"] = trial.load_scenario(every_cell=False).leads.sensors
            units_per_cell = _get_design_default(trial.design, "units_per_cell")
            params["units_per_cell"] = max(units_per_cell // self.size_divisor, 1)
        return load_design(trial.design, params)

    def _create_default_trial(self, design: str) -> ThesisTrial:
        units, delay = (_get_design_default(design, key) for key in ("units", "delay_ticks"))
        rate_hz = 100 if design == "plain" else THESIS_RATE_HZ
        return ThesisTrial(design, max(units // self.size_divisor, 1), rate_hz, delay_ticks=delay)


def _get_design_default(design: str, key: str) -> int:
    return int(DESIGNS[design].model_fields[key].default)
