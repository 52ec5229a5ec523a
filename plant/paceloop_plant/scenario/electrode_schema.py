"""The electrodes of a single sheet: cells, regions, field electrodes and arrays."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from paceloop_plant.scenario.tissue_schema import MAX_SIDE, Region, TissueTable
from paceloop_plant.scenario.toml_validation import IndexPair, Table

MAX_FIELD_SITES = 1024


class FieldElectrode(Table):
    """One injector that drives `sites` squares, whose positions and gains each seed draws."""

    sites: int = Field(ge=1, le=MAX_FIELD_SITES)
    size: int = Field(default=3, ge=1, le=16)  # the side of a site, in cells
    min_gain: float = Field(default=0.25, ge=0, le=1)  # gains are uniform from this to 1


def _get_injector_tag(value: Any) -> str:
    if not isinstance(value, dict | Table):
        return "cell injector"
    has_field_key = dict(value).keys() & FieldElectrode.model_fields.keys()
    return "field injector" if has_field_key else "region injector"


Injector = Annotated[
    Annotated[IndexPair, Tag("cell injector")]
    | Annotated[Region, Tag("region injector")]
    | Annotated[FieldElectrode, Tag("field injector")],
    Discriminator(_get_injector_tag),
]


class ElectrodeArray(Table):
    """`rows` by `cols` square electrodes, evenly spaced, each with a sensor at its centre."""

    rows: int = Field(ge=1, le=32)
    cols: int = Field(ge=1, le=32)
    size: int = Field(default=1, ge=1, le=MAX_SIDE)  # the side of an electrode, in cells

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.size % 2 == 0:
            raise ValueError(f"size = {self.size} should be odd, so that there is a centre cell")
        return self

    def list_centres(self, tissue: TissueTable) -> list[tuple[int, int]]:
        """Return the centre cell of each electrode on `tissue`, row by row."""
        rows, cols = (
            [(2 * index + 1) * side // (2 * count) for index in range(count)]
            for count, side in ((self.rows, tissue.rows), (self.cols, tissue.cols))
        )
        return [(row, col) for row in rows for col in cols]

    def list_regions(self, tissue: TissueTable) -> list[Region]:
        """Return the cells of each electrode on `tissue`, row by row."""
        radius = self.size // 2
        return [
            Region(rows=(row - radius, row + radius), cols=(col - radius, col + radius))
            for row, col in self.list_centres(tissue)
        ]
