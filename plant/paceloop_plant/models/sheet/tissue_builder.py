"""The material of each cell: `[tissue]`, overridden by `[atrium]`, then by each `[[patch]]`."""

from typing import Any

import numpy as np

from paceloop_plant.cells.builtin.luo_rudy_1991 import CELL_TYPES, PARAMETER_NAMES
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.cell_schema import load_cell_model
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.scenario.tissue_schema import MAP_RANGES, Material
from paceloop_plant.solver.tissue import Tissue
from paceloop_protocol.array_types import Bools
from paceloop_protocol.errors import InputError

_SOLVER_KEYS = ("step_ms", "time_scale", "threads", "log_states")  # not properties of the tissue
_ACROSS_KEYS = {
    "resistivity": "resistivity_across",
    "diffusivity_cm2_per_ms": "diffusivity_across_cm2_per_ms",
}


def build_tissue(scenario: Scenario, seed: int = 0) -> Tissue:
    """Return the tissue of `scenario`. A `seed` other than 0 applies each patch's `vary`.

    Raises InputError if the cell model, or a value of `[atrium]`, is invalid.
    """
    try:
        return _apply_materials(scenario, seed)
    except ValueError as error:
        raise InputError(f"{scenario.name}: {error}") from None


def _apply_materials(scenario: Scenario, seed: int) -> Tissue:
    table, atrium = scenario.tissue, scenario.atrium
    assert table
    shape = table.rows, table.cols
    fields: dict[str, Any] = {key: value for key, value in table if key not in _SOLVER_KEYS}
    params = fields["params"] = dict(table.params or {})
    if not isinstance(table.cell, str):
        fields["cell"] = load_cell_model(table.cell)
    if table.fibre_angle_deg is None:
        fields["fibre_angle_deg"] = 0.0
    if cell_type := CELL_TYPES.get(fields["cell"]):  # its parameters are keys of their own too
        fields["potassium"] = cell_type.potassium if table.potassium is None else table.potassium
        fields |= {key: params.pop(key) for key in PARAMETER_NAMES[:-1] if key in params}
    rng = create_random_stream(seed, "patches")

    def apply_material(material: Material, mask: Bools, vary: float) -> None:
        values = {key: value for key in MAP_RANGES if (value := getattr(material, key)) is not None}
        for key, value in (values | table.resolve_params("", material.params or {})).items():
            is_key = key in values or (cell_type and key in MAP_RANGES)
            if seed and vary and key not in ("excitable", "fibre_angle_deg"):
                low, high = MAP_RANGES[key] if is_key else (-np.inf, np.inf)
                value = min(max(value * rng.uniform(1 - vary, 1 + vary), low), high)
            if not is_key:
                before = Tissue(**fields).get_parameter_values()[key]
                params[key] = np.where(mask, value, before)
                continue
            for along, across in _ACROSS_KEYS.items():
                if key == across and fields[across] is None:
                    fields[across] = fields[along]
                if key == along and fields[across] is not None:
                    fields[across] = np.where(mask, value, fields[across])
            before = getattr(cell_type, key) if fields[key] is None else fields[key]
            fields[key] = np.where(mask, value, before)

    if atrium:
        table.check_material("atrium.", atrium)
        apply_material(atrium, np.indices(shape)[0] < atrium.rows, 0.0)
    for patch in scenario.patch:
        apply_material(patch, patch.create_mask(*shape), patch.vary)
    return Tissue(**fields, cut_above_row=atrium.rows if atrium else None)
