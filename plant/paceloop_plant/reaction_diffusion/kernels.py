"""Forward Euler with a five-point Laplacian and no-flux edges.

A state is float32, (fields, rows + 2, cols + 2): each field has a halo one cell wide.
"""

from enum import IntEnum

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from paceloop_protocol.runtime.jit import compile_kernel

Cells = NDArray[np.float32]


class Equations(IntEnum):
    """The systems of equations. The docstring of each kernel states them."""

    GINZBURG_LANDAU = 0
    BAR = 1
    FITZHUGH_NAGUMO = 2
    CHIMERA = 3


_FIELD_AND_CONSTANT_COUNTS = {
    Equations.GINZBURG_LANDAU: (2, 2),
    Equations.BAR: (2, 1),
    Equations.FITZHUGH_NAGUMO: (2, 0),
    Equations.CHIMERA: (3, 0),
}


def advance_state(
    equations: Equations, constants: Cells, old: Cells, new: Cells, dx: float, dt: float, steps: int
) -> tuple[Cells, Cells]:
    """Integrate the state `old` for `steps` steps of `dt`, on a grid of spacing `dx`.

    `new` is a scratch array. Returns the two arrays: the new state, then the scratch. The kernels
    check no bounds, so this raises ValueError if an array has the wrong shape, dtype or layout.
    """
    field_count, constant_count = _FIELD_AND_CONSTANT_COUNTS[equations]
    if old.ndim != 3 or min(old.shape[1:]) < 3:
        raise ValueError(f"old has shape {old.shape}, not (fields, rows + 2, cols + 2)")
    shape = (field_count, *old.shape[1:])
    for name, array, expected in (
        ("constants", constants, (constant_count,)),
        ("old", old, shape),
        ("new", new, shape),
    ):
        if array.shape != expected or array.dtype != f32 or not array.flags.c_contiguous:
            raise ValueError(
                f"{name} is {array.dtype} {array.shape}, not contiguous float32 {expected}"
            )
    return _advance_state(int(equations), constants, old, new, dx, dt, steps)


@compile_kernel(inline="always")
def _compute_laplacian(field: Cells, row: int, col: int) -> np.float32:
    neighbour_sum = (
        field[row - 1, col] + field[row + 1, col] + field[row, col - 1] + field[row, col + 1]
    )
    return f32(neighbour_sum - f32(4) * field[row, col])


@compile_kernel(fastmath=True)
def _step_ginzburg_landau(old: Cells, new: Cells, dt: f32, inv_dx2: f32, b: f32, c: f32) -> None:
    """A' = A + (1 + ib)∇²A − (1 + ic)|A|²A, with A = u − iv, so that v lags u."""
    us, vs = old[0], old[1]
    for row in range(1, us.shape[0] - 1):
        for inner in range(us.shape[1] - 2):
            col = inner + 1
            u, v = us[row, col], vs[row, col]
            lap_u = inv_dx2 * _compute_laplacian(us, row, col)
            lap_v = inv_dx2 * _compute_laplacian(vs, row, col)
            power = u * u + v * v
            new[0, row, col] = u + dt * (u + lap_u + b * lap_v - power * (u + c * v))
            new[1, row, col] = v + dt * (v + lap_v - b * lap_u - power * (v - c * u))


@compile_kernel(fastmath=True)
def _step_bar(old: Cells, new: Cells, dt: f32, inv_dx2: f32, epsilon: f32) -> None:
    """u' = ∇²u − u(u − 1)(u − (v + 0.07)/0.84)/ε, v' = g(u) − v."""
    us, vs, one, tiny = old[0], old[1], f32(1), f32(1e-15)
    for row in range(1, us.shape[0] - 1):
        for inner in range(us.shape[1] - 2):
            col = inner + 1
            u, v = us[row, col], vs[row, col]
            reaction = u * (u - one) * (u - (v + f32(0.07)) / f32(0.84)) / epsilon
            deficit = min(u - one, f32(0))
            g = f32(0) if u < f32(1 / 3) else one - f32(6.75) * u * deficit * deficit
            u += dt * (inv_dx2 * _compute_laplacian(us, row, col) - reaction)
            v += dt * (g - v)
            # Resting tissue would decay into denormal numbers, which are slow.
            new[0, row, col] = u if abs(u) > tiny else f32(0)
            new[1, row, col] = v if abs(v) > tiny else f32(0)


@compile_kernel(fastmath=True)
def _step_fitzhugh_nagumo(old: Cells, new: Cells, dt: f32, inv_dx2: f32) -> None:
    """u' = ∇²u + (u − u³/3 − v)/0.3, v' = 0.3(u + 0.7 − 0.5v)."""
    us, vs = old[0], old[1]
    for row in range(1, us.shape[0] - 1):
        for inner in range(us.shape[1] - 2):
            col = inner + 1
            u, v = us[row, col], vs[row, col]
            reaction = (u - u * u * u / f32(3) - v) / f32(0.3)
            new[0, row, col] = u + dt * (inv_dx2 * _compute_laplacian(us, row, col) + reaction)
            new[1, row, col] = v + dt * f32(0.3) * (u + f32(0.7) - f32(0.5) * v)


@compile_kernel(fastmath=True)
def _step_chimera(old: Cells, new: Cells, dt: f32, inv_dx2: f32) -> None:
    """u' = 0.62(3.8u − 4u³/3 − 3v − 3.5w), v' = 0.62(u − v), w' = 0.124(u − w) + 0.5∇²w."""
    us, vs, ws = old[0], old[1], old[2]
    for row in range(1, us.shape[0] - 1):
        for inner in range(us.shape[1] - 2):
            col = inner + 1
            u, v, w = us[row, col], vs[row, col], ws[row, col]
            reaction = f32(3.8) * u - f32(4 / 3) * u * u * u - f32(3) * v - f32(3.5) * w
            diffusion = f32(0.5) * inv_dx2 * _compute_laplacian(ws, row, col)
            new[0, row, col] = u + dt * f32(0.62) * reaction
            new[1, row, col] = v + dt * f32(0.62) * (u - v)
            new[2, row, col] = w + dt * (f32(0.124) * (u - w) + diffusion)


@compile_kernel()
def _copy_edges_to_halo(state: Cells) -> None:
    for field in state:
        for col in range(field.shape[1]):
            field[0, col], field[-1, col] = field[1, col], field[-2, col]
        for row in range(field.shape[0]):
            field[row, 0], field[row, -1] = field[row, 1], field[row, -2]


@compile_kernel()
def _advance_state(
    equations: int, constants: Cells, old: Cells, new: Cells, dx: float, dt: float, steps: int
) -> tuple[Cells, Cells]:
    step, inv_dx2 = f32(dt), f32(1 / dx**2)
    for _ in range(steps):
        _copy_edges_to_halo(old)
        if equations == Equations.GINZBURG_LANDAU:
            _step_ginzburg_landau(old, new, step, inv_dx2, constants[0], constants[1])
        elif equations == Equations.BAR:
            _step_bar(old, new, step, inv_dx2, constants[0])
        elif equations == Equations.FITZHUGH_NAGUMO:
            _step_fitzhugh_nagumo(old, new, step, inv_dx2)
        else:
            _step_chimera(old, new, step, inv_dx2)
        old, new = new, old
    return old, new
