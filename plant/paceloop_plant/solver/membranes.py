"""The data of a sheet's cells, other than the voltage, in the layout that each kernel needs."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.cells.builtin import luo_rudy_1991
from paceloop_plant.cells.expression import ONE, Expression, Source, create_input, evaluate
from paceloop_plant.solver import luo_rudy_kernel
from paceloop_plant.solver.generator.scheme import build_scheme
from paceloop_plant.solver.generator.sheet_kernel import SheetKernel
from paceloop_plant.solver.generator.vector_emitter import LANES
from paceloop_plant.solver.rate_tables import fit_tables
from paceloop_plant.solver.simd.float_vector import WIDTH
from paceloop_plant.solver.tissue import Tissue
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.runtime.aligned_arrays import copy_aligned


class KernelPlan(NamedTuple):
    """What a generated kernel needs besides the tissue and the step."""

    slow_every: int  # fast steps per slow step
    trajectory: Floats  # (states, samples) of one beat
    # The lattice's wave speed over a finer one's, less 1. None without physical units or a wave.
    velocity_error: float | None = None


class Membrane(ABC):
    """A kernel with its constant data. The caller owns the mutable float32 array `cells`."""

    tables: Floats
    constants: Floats
    initial_mv: float
    address = 0  # of a generated kernel
    slow_every = luo_rudy_kernel.SLOW_EVERY

    def __init__(self, tissue: Tissue) -> None:
        self._tissue = tissue
        self.padded_size = -(-tissue.rows * tissue.cols // WIDTH) * WIDTH
        self.halo = -(-(tissue.cols + 1) // WIDTH) * WIDTH

    @abstractmethod
    def create_cells(self) -> Floats:
        """Return `cells`, with the parameters filled in."""

    @abstractmethod
    def reset_cells(self, cells: Floats, indices: Ints) -> None:
        """Set the cells at the flat `indices` to their initial state."""

    @abstractmethod
    def get_state(self, cells: Floats, position: int) -> Floats:
        """Return a view of the model's state `position`, from 1, that flattens to cell order."""

    def _pad_map(self, value: Any, mode: Any = "constant") -> Floats:
        flat = np.broadcast_to(value, (self._tissue.rows, self._tissue.cols)).ravel()
        padded: Floats = np.pad(flat, (0, self.padded_size - len(flat)), mode)
        return padded


class LuoRudyMembrane(Membrane):
    """The data of `luo_rudy_kernel`."""

    def __init__(self, tissue: Tissue, step_ms: float) -> None:
        super().__init__(tissue)
        self._type = luo_rudy_1991.CELL_TYPES[str(tissue.cell)]
        self.tables, self.initial_mv = copy_aligned(fit_tables(step_ms)), self._type.start_mv
        e_na = self._type.compute_reversals_mv(self._type.potassium)[0]
        self.constants = np.array([step_ms, e_na, tissue.df_rate])

    def create_cells(self) -> Floats:
        """Return `cells`. Padding cells keep zeros, so they are passive."""

        def get_parameter(name: str) -> Any:
            value = getattr(tissue, name)
            return getattr(self._type, name) if value is None else value

        tissue, kernel = self._tissue, luo_rudy_kernel
        _, e_k, e_k1 = self._type.compute_reversals_mv(get_parameter("potassium"))
        scale = luo_rudy_1991.compute_potassium_scale(get_parameter("potassium"))
        fields = {
            kernel.G_NA: get_parameter("g_na") * tissue.get_excitable_mask(),
            kernel.G_SI: get_parameter("g_si") * tissue.get_excitable_mask(),
            kernel.G_K: get_parameter("g_k") * scale,
            kernel.G_K1: self._type.g_k1 * scale,
            kernel.E_K: e_k,
            kernel.E_K1: e_k1,
            kernel.X_RATE: get_parameter("x_rate"),
            **dict(enumerate(tissue.compute_couplings(), kernel.UP)),
        }
        cells = np.zeros((self.padded_size // WIDTH, kernel.FIELDS, WIDTH), np.float32)
        for field, value in fields.items():
            cells[:, field] = self._pad_map(value).reshape(-1, WIDTH)
        return cells.ravel()

    def reset_cells(self, cells: Floats, indices: Ints) -> None:
        """Set the cells at the flat `indices` to their initial state."""
        values = [*self._type.compute_initial_gates().values(), luo_rudy_1991.START_CALCIUM_MM]
        for position, value in enumerate(values, 1):
            self.get_state(cells, position)[np.divmod(indices, WIDTH)] = value

    def get_state(self, cells: Floats, position: int) -> Floats:
        """Return a (blocks, WIDTH) view of the state `position`."""
        return cells.reshape(-1, luo_rudy_kernel.FIELDS, WIDTH)[:, position - 1]


class GeneratedMembrane(Membrane):
    """The kernel that is generated from the equations of `tissue.model`."""

    def __init__(self, tissue: Tissue, step_ms: float, plan: KernelPlan) -> None:
        super().__init__(tissue)
        model, values = tissue.model, tissue.get_parameter_values()
        scalars = {name: np.ravel(x)[0] for name, x in values.items() if np.ptp(x) == 0}
        self._maps: dict[Expression, Any] = {
            create_input(Source.PARAMETER, position): values[name]
            for position, name in enumerate(model.parameters)
            if name not in scalars
        }
        states = [create_input(Source.STATE, position) for position in range(len(model.states))]
        trajectory: dict[Expression, Any] = dict(zip(states, plan.trajectory, strict=True))
        trajectory |= {variable: np.median(value) for variable, value in self._maps.items()}
        change_factor = ONE
        if not (mask := tissue.get_excitable_mask()).all():  # scar keeps its initial voltage
            change_factor = create_input(Source.PARAMETER, len(model.parameters))
            self._maps[change_factor] = mask
        derivatives = model.bind_parameters(scalars)
        scheme = build_scheme(derivatives, trajectory, step_ms, plan.slow_every, change_factor)
        self._links = tissue.compute_links()
        self._kernel = kernel = SheetKernel(scheme, len(self._links), states)
        self.tables, self.address = kernel.tables, kernel.function.address
        self.constants, self.slow_every = np.array([step_ms]), plan.slow_every
        self.initial_mv, *initial_values = model.states.values()
        self._initial_values = dict(zip(states[1:], initial_values, strict=True))

    def create_cells(self) -> Floats:
        """Return `cells`, as `SheetKernel` describes it."""
        links = [np.pad(self._pad_map(link), self.halo) for link in self._links]
        variables = np.zeros(sum(map(len, self._kernel.sections)) * self.padded_size)
        cells = np.concatenate([variables, *links], dtype=np.float32)
        constants = self._kernel.scheme.constants
        values = evaluate(list(constants.values()), self._maps)
        for variable, value in zip(constants, values, strict=True):
            self._get_variable(cells, variable)[:] = self._pad_map(value, "edge").reshape(-1, LANES)
        return cells

    def reset_cells(self, cells: Floats, indices: Ints) -> None:
        """Set the cells at the flat `indices` to their initial state."""
        fields = [x for x in self._kernel.scheme.slow if x not in self._initial_values]
        for variable, value in (self._initial_values | dict.fromkeys(fields, 0.0)).items():
            self._get_variable(cells, variable)[np.divmod(indices, LANES)] = value

    def get_state(self, cells: Floats, position: int) -> Floats:
        """Return a (vectors, LANES) view of the state `position`."""
        return self._get_variable(cells, create_input(Source.STATE, position))

    def _get_variable(self, cells: Floats, variable: Expression) -> Floats:
        fast, slow = self._kernel.sections
        section, start = (fast, 0) if variable in fast else (slow, len(fast) * self.padded_size)
        data = cells[start : start + len(section) * self.padded_size]
        return data.reshape(-1, len(section), LANES)[:, section.index(variable)]
