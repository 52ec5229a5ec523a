"""The cells that each injector of a single sheet drives."""

from typing import NamedTuple

import numpy as np

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.electrode_schema import FieldElectrode
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.scenario.tissue_schema import Region
from paceloop_protocol.array_types import Floats


class ElectrodeLayout(NamedTuple):
    """A site is a set of cells that receive one current. Only a field electrode has several."""

    sites: list[list[int]]  # flat cell indices
    gains: Floats | None  # (injectors, sites); None if each injector is one site with gain 1
    positions: list[tuple[int, int]]  # the centre of each injector
    cell_counts: Floats  # of each injector, weighted by gain


def build_electrode_layout(scenario: Scenario, seed: int) -> ElectrodeLayout:
    """Return the sites of the injectors of `scenario`. `seed` draws those of a field electrode."""
    assert scenario.tissue
    shape = rows, cols = scenario.tissue.rows, scenario.tissue.cols
    rng, injectors = create_random_stream(seed, "field electrode"), scenario.list_injectors()
    indices = np.arange(rows * cols).reshape(shape)
    sites: list[list[int]] = []
    owners: list[int] = []  # the injector of each site
    positions, site_gains = [], []
    for index, injector in enumerate(injectors):
        if isinstance(injector, FieldElectrode):
            size = injector.size
            corners = rng.integers(np.subtract(shape, size - 1), size=(injector.sites, 2))
            sites += [indices[r : r + size, c : c + size].ravel().tolist() for r, c in corners]
            site_gains += rng.uniform(injector.min_gain, 1, injector.sites).tolist()
            row, col = rows // 2, cols // 2
        else:
            region = injector if isinstance(injector, Region) else Region(cells=[injector])
            cells = np.flatnonzero(region.create_mask(*shape))
            sites.append(cells.tolist())
            site_gains.append(1.0)
            row, col = (int(axis.mean()) for axis in np.divmod(cells, cols))
        positions.append((row, col))
        owners += [index] * (len(sites) - len(owners))
    gains = np.zeros((len(injectors), len(sites)), np.float32)
    gains[owners, range(len(sites))] = site_gains
    has_field = any(isinstance(injector, FieldElectrode) for injector in injectors)
    cell_counts = gains @ np.array([len(cells) for cells in sites], float)
    return ElectrodeLayout(sites, gains if has_field else None, positions, cell_counts)
