"""Derivation of the data that version 1 logs do not record."""

import re
from typing import Any

import pyarrow as pa

from paceloop_plant.log.schema import EVENT_FIELD_NAMES, get_arrow_schema
from paceloop_plant.scenario.kinds import PLANT_KINDS, Capabilities
from paceloop_protocol.leads import CHAMBERS, Leads

# The `detail` texts that version 1 wrote, by event kind.
_SUBJECT = r"the (?P<role>\w+) controller (?P<controller>.*?) "
_DETAIL_PATTERNS = {
    "joined": r"(?P<controller>.*) as (?P<role>\w+)",
    "left": _SUBJECT + r"left(: .*)?",
    "lost": _SUBJECT + r"((?P<cause>disconnect)ed|gave no answer for .*)",
    "replaced": _SUBJECT + r"gave way to .*",
    "promoted": r"the (?P<role>\w+) (?P<controller>.*) from tick \d+",
}


def derive_capabilities(leads: Leads) -> Capabilities:
    """Return the capabilities of a version 1 plant, whose four kinds differ in their `leads`."""
    if set(leads.sensors.names) & set(CHAMBERS):
        return PLANT_KINDS["atrium" if leads.sheet else "recording"].capabilities
    return PLANT_KINDS["tissue" if leads.sheet else "oscillator"].capabilities


def add_event_fields(batch: Any) -> Any:
    """Return a version 1 `batch` of events with `EVENT_FIELD_NAMES` parsed from its `detail`."""
    rows = batch.to_pylist()
    for row in rows:
        pattern = _DETAIL_PATTERNS.get(row["kind"])
        if pattern and (match := re.fullmatch(pattern, row["detail"], re.DOTALL)):
            row |= {name: match.groupdict().get(name) for name in EVENT_FIELD_NAMES}
            if row["kind"] == "lost":
                row["cause"] = row["cause"] or "watchdog"
    return pa.RecordBatch.from_pylist(rows, get_arrow_schema("events"))
