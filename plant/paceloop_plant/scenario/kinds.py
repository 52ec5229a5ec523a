"""The registry of plant kinds, and the capabilities that callers query instead of the kind."""

from typing import Literal, NamedTuple

Goal = Literal["rhythm", "quiet", "none"]

VOLTAGE_RANGE_MV = (-90.0, 50.0)
DEFAULT_FIELD_RANGE = (-8.0, 8.0)


class Capabilities(NamedTuple):
    """What a plant supports. `Scenario`, `Rig` and `RunLog` each have a `capabilities`."""

    has_tissue: bool = False  # the field is the voltage of `Scenario.tissue`; leads have positions
    has_chambers: bool = False  # leads are named atrium and ventricle, and sense beats
    is_responsive: bool = True  # currents affect it; with chambers, it also logs activations
    field_range: tuple[float, float] = DEFAULT_FIELD_RANGE  # for colour scales

    @property
    def has_cell_leads(self) -> bool:
        """Whether `leads.sensors` and `leads.injectors` select the cells of the leads."""
        return self.has_tissue and not self.has_chambers


class PlantKind(NamedTuple):
    """A registry entry. The model is imported only to build a plant, because numba loads slowly."""

    model: str  # "module:Class" of a `PlantModel`, relative to `paceloop_plant.models`
    capabilities: Capabilities
    goal: Goal = "none"  # the default of `score.goal`
    lead_counts: tuple[int, int] | None = None  # sensors and injectors; None if `[leads]` sets them


_TISSUE = Capabilities(has_tissue=True, field_range=VOLTAGE_RANGE_MV)

# By the scenario table that selects the kind. The first table that a scenario has applies.
PLANT_KINDS = {
    "atrium": PlantKind("two_chamber.model:TwoChamberModel", _TISSUE._replace(has_chambers=True)),
    "tissue": PlantKind("sheet.model:SheetModel", _TISSUE, "rhythm"),
    "oscillator": PlantKind("van_der_pol:VanDerPol", Capabilities(), "rhythm", (3, 1)),
    "recording": PlantKind(
        "playback.model:PlaybackModel",
        Capabilities(has_chambers=True, is_responsive=False),
        lead_counts=(2, 2),
    ),
    "event_heart": PlantKind(
        "event_heart.model:EventHeartModel",
        Capabilities(has_chambers=True, field_range=VOLTAGE_RANGE_MV),
    ),
    "plant": PlantKind("user:UserModel", Capabilities()),  # completed by `PlantDeclaration`
}
