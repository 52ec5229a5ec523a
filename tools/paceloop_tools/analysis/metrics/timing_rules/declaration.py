"""The mode and the settings that a scenario declares in its `[score]` table."""

from paceloop_controller.pacemakers.settings import Settings, resolve_settings
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError


def resolve_declared_settings(scenario: Scenario) -> Settings | None:
    """Return the settings that `scenario` declares, or None if it declares no mode.

    Raise `InputError` if they are invalid, or if the plant cannot exercise that mode.
    """
    score = scenario.score
    if score.mode is None:
        if score.settings:
            raise InputError("score.settings needs score.mode, such as 'ddd'")
        return None
    try:
        settings = resolve_settings(score.mode, score.settings)
    except InputError as error:
        raise InputError("score: ", *error.parts) from None
    prefix = f"score.mode = {settings.mode!r} needs"
    if not scenario.capabilities.has_chambers:
        raise InputError(f"{prefix} a heart with chambers, such as av-block")
    for chamber in settings.paced_chambers + settings.sensed_chambers:
        if not scenario.recording and chamber not in scenario.leads.get_implanted_leads():
            raise InputError(f"{prefix} a lead in the {chamber}")
    if scenario.leads.sensing == "controller" and settings.sensed_chambers:
        raise InputError(f"{prefix} the plant's senses, and leads.sensing = 'controller' has none")
    return settings
