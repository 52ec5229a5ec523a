"""The four designs of the thesis. Sections, tables and equations refer to it."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from paceloop_controller.network.network import Block
from paceloop_controller.network.reservoir import CascadeReservoir
from paceloop_plant.scenario.toml_validation import Index
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.errors import InputError
from paceloop_tools.training.designs.base import (
    Count,
    Design,
    Fraction,
    FractionRange,
    Scale,
    Washout,
)
from paceloop_tools.training.objectives import Objective
from paceloop_tools.training.regression.ridge import NormalEquations
from paceloop_tools.training.reservoir_factory import scale_to_spectral_radius

_PENALTY = 0.4  # an input l cells away is divided by (l + 1) times this: equation 3.7


class Plain(Design):
    """One random reservoir on all inputs: section 2.4 and Table A.5."""

    searched: ClassVar = Design.searched | {"spectral_radius": (0.3, 0.6), "delay_ticks": (1 / 3,)}

    leak: FractionRange = (0.4, 0.7)
    delay_ticks: Count = 3
    washout: Washout = 100

    def blocks(self, task: Objective, rng: np.random.Generator) -> list[Block]:
        """Return one block. Raises `InputError` if it is too large."""
        self.check_size(self.units, task.input_count)
        weights = self.input_scale * rng.uniform(-1, 1, (task.input_count, self.units))
        return [Block(self.general_reservoir(weights, rng))]


class Local(Design):
    """One reservoir per injector, on the cells within `reach`: section 3.2.2 and Table A.3."""

    searched: ClassVar = Design.searched | {"reach": (0.1, 0.3), "spectral_radius": (0.0, 2.0)}
    needs_sheet: ClassVar = True
    needs_every_cell: ClassVar = True

    spectral_radius: Scale = 0.3
    connectivity: Fraction = 0.85
    input_scale: Scale = 0.5
    reach: Index = 18  # in cells

    def blocks(self, task: Objective, rng: np.random.Generator) -> list[Block]:
        """Return one block per injector. Raises `InputError` if one has no sensor in `reach`."""
        leads, (rows, _) = task.leads, task.data.get_sheet_shape()
        sensors, blocks = np.array(leads.sensors.positions), []
        for injector in leads.injectors.positions:
            outward = _compute_grid_distances([injector], sensors, rows, leads.wrap)[0]
            inward = _compute_grid_distances(sensors, [injector], rows, leads.wrap)[:, 0]
            distances = np.minimum(outward, inward)
            if not len(near := np.flatnonzero(distances <= self.reach)):
                raise InputError(f"reach = {self.reach} includes no sensor near {list(injector)}")
            self.check_size(self.units, 2 * len(near), len(leads.injectors))
            scales = np.tile(self.input_scale / ((distances[near] + 1) * _PENALTY), 2)
            weights = scales[:, None] * rng.standard_normal((len(scales), self.units))
            columns = np.concatenate([near, len(sensors) + near])
            blocks.append(Block(self.general_reservoir(weights, rng), columns))
        return blocks


class PrincipalComponents(NamedTuple):
    """The mean of each channel, the principal axes, and the variance along each axis."""

    mean: Floats
    axes: Floats  # (channels, components), by decreasing variance
    variances: Floats


class Pca(Design):
    """A reservoir on principal components: section 3.2.3 and Table A.4.

    The projection is linear, so it is folded into the input weights and the bias.
    """

    needs_sheet: ClassVar = True
    needs_every_cell: ClassVar = True

    units: Count = 1200
    spectral_radius: Scale = 0.0
    connectivity: Fraction = 0.4
    input_scale: Scale = 0.08
    components: Count = 30

    def blocks(self, task: Objective, rng: np.random.Generator) -> list[Block]:
        """Return one block. Raises `InputError` if it is too large or the sensors are constant."""
        self.check_size(self.units, task.input_count)
        sensors = len(task.leads.sensors)
        readings = (inputs[:, :sensors] for run in task.iter_runs() for inputs, _ in run)
        mean, axes, variances = compute_principal_components(readings, sensors, self.components)
        projection = axes * (2 * variances / variances[0])  # equation 3.9
        draws = rng.normal(0, self.input_scale, (2, len(variances), self.units))
        weights = np.concatenate(projection @ draws)  # for the sensors, then for the goals
        return [Block(self.general_reservoir(weights, rng, -np.tile(mean, 2) @ weights))]


def compute_principal_components(
    chunks: Iterable[Floats], channels: int, count: int
) -> PrincipalComponents:
    """Return the first `count` components, in one pass over `chunks` (samples, `channels`).

    The largest entry of each axis is positive. Raises `InputError` if the variance is zero.
    """
    sums = NormalEquations(channels, 1)
    for chunk in chunks:
        sums.add(chunk, np.ones((len(chunk), 1)))
    samples = max(sums.sample_count, 1)
    mean = sums.moments[:, 0] / samples
    variances, axes = np.linalg.eigh(sums.gram / samples - np.outer(mean, mean), "L")
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    if variances[0] <= 1e-12:
        raise InputError("the runs are too short, or their sensors never change")
    signs = np.sign(axes[abs(axes).argmax(axis=0), np.arange(len(variances))])
    return PrincipalComponents(mean, axes * signs, variances)


class FullState(Design):
    """A sheet-shaped reservoir that drives a general one: section 3.2.1 and Table A.2.

    The sheet's units come first, cell by cell. A cell's first unit represents its voltage.
    """

    searched: ClassVar = Design.searched | {"heart_input_mean": (5.0,)}
    needs_sheet: ClassVar = True

    units: Count = 700
    spectral_radius: Scale = 0.5  # of indices of the two reservoirs
    connectivity: Fraction = 0.2
    leak: FractionRange = (0.01, 0.8)
    input_scale: Scale = 0.2
    units_per_cell: Count = 8
    reach: Index = 15  # in cells, of the links between voltages
    positive_mean: Scale = 1.0
    positive_sd: Scale = 0.5
    within_cell_sd: Scale = 0.8
    voltage_leak: Fraction = 0.87
    gate_leak: FractionRange = (0.7, 0.9)
    heart_input_mean: Scale = 0.2
    heart_input_sd: Scale = 0.05
    coupling_sd: Scale = 0.2  # from the sheet's units to the general ones

    def blocks(self, task: Objective, rng: np.random.Generator) -> list[Block]:
        """Return one block that holds both reservoirs. Raises `InputError` if it is too large."""
        (rows, cols), inputs = task.data.get_sheet_shape(), task.input_count
        heart_units = rows * cols * self.units_per_cell
        self.check_size(units := heart_units + self.units, inputs)
        general = self.general_reservoir(rng.normal(0, self.input_scale, (inputs, self.units)), rng)
        assert general.leak is not None

        weights = np.zeros((units, units), np.float32)
        links = self.build_heart_weights(rows, cols, task.leads.wrap, rng)
        if (scaled := scale_to_spectral_radius(links, self.spectral_radius)) is not None:
            weights[:heart_units, :heart_units] = scaled
        weights[:heart_units, heart_units:] = rng.normal(
            0, self.coupling_sd, (heart_units, self.units)
        )
        if general.weights is not None:
            weights[heart_units:, heart_units:] = general.weights

        input_weights = np.zeros((inputs, units), np.float32)
        input_weights[:, heart_units:] = general.input_weights
        for sensor, (row, col) in enumerate(task.leads.sensors.positions):
            weight = abs(rng.normal(self.heart_input_mean, self.heart_input_sd))
            input_weights[sensor, (row * cols + col) * self.units_per_cell] = weight

        leak = rng.uniform(*self.gate_leak, heart_units).astype(np.float32)
        leak[:: self.units_per_cell] = self.voltage_leak
        leak = np.concatenate([leak, general.leak])
        return [Block(CascadeReservoir(input_weights, weights, leak, sparse_units=heart_units))]

    def build_heart_weights(
        self, rows: int, cols: int, wrap: bool, rng: np.random.Generator
    ) -> Floats:
        """Return the unscaled weight from each unit (row) to each unit (column) of the sheet."""
        cells, size = rows * cols, self.units_per_cell

        def sample_positive(*shape: int) -> Floats:
            return abs(rng.normal(self.positive_mean, self.positive_sd, shape))

        links, indices = np.zeros((cells, size, cells, size), np.float32), np.arange(cells)
        positions = np.argwhere(np.ones((rows, cols)))
        distances = _compute_grid_distances(positions, positions, rows, wrap)
        in_reach = distances <= self.reach
        links[:, 0, :, 0] = sample_positive(cells, cells) * in_reach / (distances + 1)
        links[indices, :, indices, :] = rng.normal(0, self.within_cell_sd, (cells, size, size))
        square = links.reshape(cells * size, cells * size)
        np.fill_diagonal(square, sample_positive(cells * size))
        return square


def _compute_grid_distances(sources: ArrayLike, targets: ArrayLike, rows: int, wrap: bool) -> Ints:
    """Return the Manhattan distance from each [row, col] of `sources` to each of `targets`.

    With `wrap`, the last of the `rows` rows connects to the first, in that direction only.
    """
    row_steps, col_steps = np.moveaxis(np.asarray(targets) - np.asarray(sources)[:, None], -1, 0)
    vertical = np.minimum(abs(row_steps), rows + row_steps) if wrap else abs(row_steps)
    return np.asarray(vertical + abs(col_steps))
