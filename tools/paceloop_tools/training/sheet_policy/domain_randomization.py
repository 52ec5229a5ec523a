"""Random variations of a scenario, so that a policy does not overfit to one plant."""

import numpy as np

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.loader import change_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.scenario.tissue_schema import MAP_RANGES

_MAP_SD = 0.05
_NOISE_MV = 1.0


def perturb_tissue_maps(scenario: Scenario, sd: float, seed: int) -> Scenario:
    """Return `scenario` with each cell's resistivity and potassium scaled by N(1, `sd`)."""
    assert scenario.tissue
    tissue, rng = scenario.tissue, create_random_stream(seed, "maps")
    maps = {
        f"tissue.{key}": np.clip(
            value * rng.normal(1, sd, (tissue.rows, tissue.cols)), *MAP_RANGES[key]
        )
        for key in ("resistivity", "potassium")
        if (value := getattr(tissue, key)) is not None
    }
    return change_scenario(scenario, maps)


def randomize_scenario(scenario: Scenario, seed: int) -> Scenario:
    """Return `scenario`; for every fourth `seed`, with perturbed maps, noise and actuator delay."""
    if seed % 4 or not scenario.capabilities.has_tissue:
        return scenario
    delay_ms = create_random_stream(seed, "delay").uniform(0, scenario.loop.tick_ms / 2)
    changes = {
        "leads.noise_sd": max(scenario.leads.noise_sd, _NOISE_MV),
        "loop.actuator_delay_ms": max(scenario.loop.actuator_delay_ms, delay_ms),
    }
    if scenario.start.lasting_sd_ms:  # perturbed maps may sustain only a regular rhythm
        changes["start.lasting_sd_ms"] = 0.0
    return change_scenario(perturb_tissue_maps(scenario, _MAP_SD, seed), changes)
