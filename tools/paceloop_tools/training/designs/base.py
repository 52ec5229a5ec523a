"""The base class of designs: hyper-parameters, the general reservoir and the modifiers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from paceloop_controller.network.network import Block, Network
from paceloop_controller.network.reservoir import Reservoir
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.toml_validation import IndexPair, Table
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_tools.infrastructure.packed_weights import quantize_reservoir
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.flash_budget import select_unit_count
from paceloop_tools.training.objectives import OBJECTIVES, Objective
from paceloop_tools.training.reservoir_factory import create_reservoir

MAX_FEATURES = 10_000  # of one readout: its normal equations and their factor take 1.6 GB
MAX_WEIGHTS = 150_000_000  # of all the reservoirs: a model file of 600 MB


def _check_range_order(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("should be [lowest, highest]")
    return pair


def _check_objective(name: str) -> str:
    if name not in OBJECTIVES:
        raise ValueError(f"should be one of {', '.join(OBJECTIVES)}")
    return name


Fraction = Annotated[float, Field(gt=0, le=1)]
FractionRange = Annotated[
    tuple[Fraction, Fraction],
    BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else value),
    AfterValidator(_check_range_order),
]
Count = Annotated[int, Field(ge=1, le=MAX_FEATURES)]
Scale = Annotated[float, Field(ge=0, le=1000)]
Ridge = Annotated[float, Field(gt=0)]
Washout = Annotated[int, Field(ge=0, le=2000)]


class Design(Table):
    """A network topology. Each field is a hyper-parameter."""

    # For each hyper-parameter that the search varies, the factors applied to its value.
    searched: ClassVar[dict[str, tuple[float, ...]]] = {"input_scale": (0.25, 0.5, 2.0, 4.0)}
    needs_sheet: ClassVar[bool] = False
    needs_every_cell: ClassVar[bool] = False

    objective: Annotated[str, AfterValidator(_check_objective)] = "inverse"
    units: Count = 800
    spectral_radius: Scale = 0.95
    connectivity: Fraction = 0.45
    leak: FractionRange = (0.1, 0.9)
    input_scale: Scale = 0.09
    ridge: Ridge = 1e-6
    delay_ticks: Count = 1
    washout: Washout = 50
    squared: bool = False
    difference: bool = False
    quantized: bool = False  # round the reservoir to 8 bits before the readout is fitted
    sensors: list[IndexPair] | None = Field(default=None, min_length=1)  # None: all in the logs

    @abstractmethod
    def blocks(self, task: Objective, rng: np.random.Generator) -> list[Block]:
        """Return the untrained blocks for the inputs of `task`, with random values from `rng`.

        The outputs, one per injector, are divided among the blocks in order.
        """

    def create_task(self, data: Dataset) -> Objective:
        """Return the objective on `data`. Raises `InputError` if a required sensor is missing."""
        if self.needs_every_cell:
            data.require_every_cell()
        kept = data.select_sensors(self.sensors) if self.sensors else data
        return OBJECTIVES[self.objective](kept, self.delay_ticks, self.difference)

    def build_network(self, data: Dataset, seed: int) -> Network:
        """Return the untrained network for `data` and `seed`, with the modifiers applied."""
        return self.assemble_network(self.create_task(data), seed)

    def assemble_network(self, task: Objective, seed: int) -> Network:
        """Like `build_network`, for a `task` whose cached values are then reused."""
        task = replace(task, difference=False) if task.difference else task
        blocks = self.blocks(task, create_random_stream(seed, "reservoirs"))
        if not 1 <= len(blocks) <= task.output_count:
            raise InputError(f"the design has {len(blocks)} blocks for {task.output_count} outputs")
        if self.difference:
            rng = create_random_stream(seed, "difference")
            sensor_count = len(task.leads.sensors)
            blocks = [_add_difference_inputs(block, sensor_count, rng) for block in blocks]
        if self.quantized:
            blocks = list(map(quantize_reservoir, blocks))
        return Network([replace(block, squared=self.squared) for block in blocks])

    def limit_to_flash(self, task: Objective, seed: int, flash_bytes: int | None) -> Self:
        """Return this design, or with `flash_bytes` its largest quantised variant that fits."""
        if flash_bytes is None:
            return self
        extra_bytes = 4 * task.reference.cycle.size if task.reference else 0
        # A sparse readout takes 1.5 floats per weight, and 10 bytes for each constant output.
        output_count = min(task.output_count, math.ceil(1.5 * task.count_varying_outputs()))
        extra_bytes += 10 * task.output_count * (output_count < task.output_count)

        def create_blocks(units: int) -> Sequence[Block]:
            return self.model_copy(update={"units": units}).assemble_network(task, seed).blocks

        units = select_unit_count(
            create_blocks, self.units, output_count, flash_bytes, task.leads, extra_bytes
        )
        return self.model_copy(update={"units": units, "quantized": True})

    def general_reservoir(
        self, input_weights: Floats, random: np.random.Generator, bias: Floats | None = None
    ) -> Reservoir:
        """Return a random reservoir with `input_weights` (inputs, units) and a leak per unit."""
        return create_reservoir(
            input_weights,
            random,
            connectivity=self.connectivity,
            spectral_radius=self.spectral_radius,
            leak=self.leak,
            bias=bias,
            quantized=True,
        )

    def check_size(self, units: int, inputs: int, blocks: int = 1) -> None:
        """Raise `InputError` if `blocks` blocks of `units` and `inputs` exceed a memory limit."""
        features, weights = units * (1 + self.squared) + inputs + 1, units * (units + inputs)
        limits = {
            "features for one readout": (features, MAX_FEATURES),
            "weights": (blocks * weights, MAX_WEIGHTS),
        }
        for name, (size, limit) in limits.items():
            if size > limit:
                raise InputError(
                    f"units = {self.units} on these leads makes {size:,} {name}, and the limit is "
                    f"{limit:,}; use fewer units, fewer leads or a smaller sheet"
                )


def _add_difference_inputs(block: Block, sensors: int, rng: np.random.Generator) -> Block:
    """Give the reservoir goal − present as a third input, without widening the inputs.

    With e = g − s, s·A + g·B + e·C = s·(A + B) + e·(B + C), and the encoder puts e in place of
    g. C is B with its units shuffled, so it keeps the design's scaling of each input.
    """
    weights = block.reservoir.input_weights.copy()
    columns = np.arange(len(weights)) if block.columns is None else block.columns
    row_by_column = {column: row for row, column in enumerate(columns.tolist())}
    goal_rows = np.flatnonzero(columns >= sensors)
    present_rows = [
        row_by_column.get(column - sensors, -1) for column in columns[goal_rows].tolist()
    ]
    if -1 in present_rows:
        raise InputError("difference = true needs each goal's sensor among the same block's inputs")
    goal_weights = weights[goal_rows]
    driven_units = np.flatnonzero(goal_weights.any(axis=0))
    weights[present_rows] += goal_weights
    weights[np.ix_(goal_rows, driven_units)] += goal_weights[:, rng.permutation(driven_units)]
    return replace(block, reservoir=replace(block.reservoir, input_weights=weights))
