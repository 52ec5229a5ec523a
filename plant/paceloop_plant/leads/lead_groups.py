"""The sensors and injectors that a heart's chamber leads announce to the controller."""

from paceloop_plant.leads.sensing_lead import ELECTROGRAM_RANGE_MV
from paceloop_plant.scenario.kinds import VOLTAGE_RANGE_MV
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.leads import LeadGroup


def build_lead_groups(scenario: Scenario) -> tuple[LeadGroup, LeadGroup]:
    """Return the sensors and the injectors of the implanted leads of `scenario`."""
    leads = scenario.leads.get_implanted_leads()
    names, positions = tuple(leads), tuple(lead.at for lead in leads.values() if lead.at)
    ranges = [
        VOLTAGE_RANGE_MV if lead.signal == "membrane" else ELECTROGRAM_RANGE_MV
        for lead in leads.values()
    ]
    low, high = (tuple(span[end] for span in ranges) for end in (0, 1))
    unit = scenario.leads.unit
    limits = tuple(lead.limit_v if unit == "V" else lead.limit for lead in leads.values())
    return (
        LeadGroup("mV", low, high, positions, names),
        LeadGroup(unit, (0.0,) * len(leads), limits, positions, names),
    )


def list_current_gains(scenario: Scenario) -> list[float]:
    """Return the current in µA/cm² that one unit of each injector of `scenario` drives."""
    leads = scenario.leads.get_implanted_leads().values()
    return [1 / lead.volts_per_current if scenario.leads.unit == "V" else 1.0 for lead in leads]
