"""The checks between the tables of a heart with chambers. Each raises ValueError."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from paceloop_plant.scenario.fault_schema import SensingFault
from paceloop_plant.scenario.toml_validation import Table
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE

_Scenario: TypeAlias = Any  # `schema.Scenario`, whose validator calls this module


def iter_site_positions(scenario: _Scenario) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the dotted key and the cell of each node, scripted beat and lead that has a cell."""
    return ((key, cell) for key, cell in _iter_position_keys(scenario) if cell)


def check_chambers(scenario: _Scenario) -> None:
    """Check that the nodes, script, leads and faults of `scenario` suit its kind of plant."""
    leads, has_chambers = scenario.leads, scenario.capabilities.has_chambers
    if scenario.score.goal in ("rhythm", "quiet") and has_chambers:
        raise ValueError(f"score.goal = {scenario.score.goal!r} does not apply to chambers")
    if scenario.activity and not has_chambers:
        raise ValueError("activity needs a heart with chambers, such as sinus")
    if scenario.loop.clock_start_ms and scenario.goal == "rhythm":
        detail = "does not apply to score.goal = 'rhythm', whose reference is timed from 0"
        raise ValueError(f"loop.clock_start_ms {detail}")
    if not (scenario.atrium or scenario.event_heart):
        keys = list(_get_site_tables(scenario))
        keys += [
            f"fault[{index}].kind = {fault.kind!r}"
            for index, fault in enumerate(scenario.fault)
            if isinstance(fault, SensingFault)
        ]
        keys += ["leads.sensing"] * (leads.sensing != "plant") + ["leads.unit"] * (
            leads.unit == "V"
        )
        if keys:
            detail = "needs a heart with an [atrium], such as sinus, or an [event_heart]"
            raise ValueError(f"{keys[0]} {detail}")
        return
    if scenario.atrium:
        _check_tissue_heart(scenario, scenario.atrium.rows)
    elif first := next(iter_site_positions(scenario), None):
        raise ValueError(f"{first[0]} does not apply to [event_heart], which has no cells")
    if not (implanted := leads.get_implanted_leads()):
        raise ValueError("leads.atrium.implanted and leads.ventricle.implanted are both false")
    if leads.sensors != [] or leads.injectors or leads.limit:
        detail = "do not apply with an [atrium]; use leads.atrium and leads.ventricle"
        raise ValueError(f"leads.sensors, leads.injectors and leads.limit {detail}")
    for index, event in enumerate(scenario.script):
        if event.kind != "beat" and event.chamber not in implanted:
            detail = f"needs a lead, and leads.{event.chamber}.implanted is false"
            raise ValueError(f"script[{index}].kind = {event.kind!r} {detail}")


def _check_tissue_heart(scenario: _Scenario, rows: int) -> None:
    tissue, leads = scenario.tissue, scenario.leads
    if not tissue or tissue.wrap:
        raise ValueError("atrium needs [tissue] without wrap")
    if rows >= tissue.rows:
        raise ValueError(f"atrium.rows = {rows} leaves none of {tissue.rows} for the ventricle")
    if not (leads.atrium and leads.ventricle):
        raise ValueError(f"leads.{VENTRICLE if leads.atrium else ATRIUM}.at is missing")
    tables = _get_site_tables(scenario)
    for key, cell in _iter_position_keys(scenario):
        if not cell:
            if key.startswith("script"):
                continue
            raise ValueError(f"{key} is missing")
        tissue.check_cell(key, *cell)
        is_atrial = ATRIUM in key or key == "sinus.at"
        if key.startswith(("premature", "script")):
            chamber = getattr(tables[key.removesuffix(".at")], "chamber", None)
            is_atrial = chamber == ATRIUM if chamber else cell[0] < rows
        if is_atrial != (cell[0] < rows):
            span = f"atrium (rows 0-{rows - 1})" if is_atrial else f"ventricle (row {rows} on)"
            raise ValueError(f"{key} = {list(cell)} is outside the {span}")


def _get_site_tables(scenario: _Scenario) -> dict[str, Table]:
    tables = {key: getattr(scenario, key) for key in ("sinus", "escape", "av_node")}
    for key in ("premature", "script"):
        tables |= {f"{key}[{index}]": table for index, table in enumerate(getattr(scenario, key))}
    tables |= {f"leads.{key}": getattr(scenario.leads, key) for key in CHAMBERS}
    return {name: table for name, table in tables.items() if table}


def _iter_position_keys(scenario: _Scenario) -> Iterator[tuple[str, tuple[int, int] | None]]:
    for name, table in _get_site_tables(scenario).items():
        for key, value in table:
            if key == "at" or key.endswith("_at"):
                yield f"{name}.{key}", value
            elif key == "branches":
                yield from ((f"{name}.{key}[{index}]", cell) for index, cell in enumerate(value))
