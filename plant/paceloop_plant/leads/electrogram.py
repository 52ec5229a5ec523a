"""The bipolar electrogram of a lead, and the surface ECG.

    φ = K Σ over cells I_m (1 / r_tip − 1 / r_ring)

I_m is the current that flows into a cell from its neighbours. The ring lies straight above the
tip, so the pair favours no direction of a wave. The chambers adjoin only in the lattice, so the
other one counts for a small fraction. The ECG's electrodes are so far away that their lead field is
linear along its axis.
"""

import numpy as np

from paceloop_plant.solver.sheet import CELL_CM, Tissue
from paceloop_protocol.array_types import Floats

_TIP_HEIGHT, _RING_HEIGHT = 2.0, 5.0  # in cells
_SCALE = 1.6  # K: gives an R wave of about 10 mV in the built-in ventricle
# Each chamber has its own orientation in the chest: rows and columns, to the positive electrode.
_ATRIAL_AXIS, _VENTRICULAR_AXIS = (0.2, 0.4), (0.5, -1.0)  # the atrium is thinner
_ECG_SCALE = 0.0016  # gives an R wave of about 1 mV


def compute_electrogram_weights(
    tissue: Tissue, position: tuple[int, int], cell_gains: Floats
) -> Floats:
    """Return the weights whose dot product with the flat field is φ in mV at `position`.

    φ is positive as a wave approaches. `cell_gains` (rows, cols) scales each cell's contribution.
    """
    rows, cols = np.indices((tissue.rows, tissue.cols))
    distance = np.hypot(rows - position[0], cols - position[1])
    lead_field = 1 / np.hypot(distance, _TIP_HEIGHT) - 1 / np.hypot(distance, _RING_HEIGHT)
    return (_SCALE * cell_gains * _sum_neighbour_weights(tissue, lead_field)).ravel()


def compute_ecg_weights(tissue: Tissue) -> Floats:
    """Return the weights whose dot product with the flat field is the surface ECG in mV."""
    rows, cols = np.indices((tissue.rows, tissue.cols))
    atrial, ventricular = (a * rows + b * cols for a, b in (_ATRIAL_AXIS, _VENTRICULAR_AXIS))
    lead_field = np.where(rows < (tissue.cut_above_row or 0), atrial, ventricular)
    return _ECG_SCALE * _sum_neighbour_weights(tissue, lead_field).ravel()


def compute_pseudo_ecg_weights(tissue: Tissue, electrode: tuple[float, float, float]) -> Floats:
    """Return the weights whose dot product with the flat field is dx² Σ I_m / r, in mV·cm/ms.

    `electrode` is a row, a column and a positive height, all in cells.
    """
    row, col, height = electrode
    rows, cols = np.indices((tissue.rows, tissue.cols))
    lead_field = 1 / np.hypot(np.hypot(rows - row, cols - col), height)
    return (tissue.dx_cm or CELL_CM) * _sum_neighbour_weights(tissue, lead_field).ravel()


def _sum_neighbour_weights(tissue: Tissue, lead_field: Floats) -> Floats:
    weights = np.zeros(lead_field.shape)
    neighbours = ((-1, 0), (1, 0), (-1, 1), (1, 1))  # a shift and an axis, in coupling order
    for coupling, (shift, axis) in zip(tissue.compute_couplings(), neighbours, strict=True):
        weights += np.roll(coupling * lead_field, shift, axis) - coupling * lead_field
    for link, side in zip(tissue.compute_links()[2:], (-1, 1), strict=False):  # oblique fibres
        flux = link * (np.roll(lead_field, (1, -side), (0, 1)) - lead_field)
        weights += flux - np.roll(flux, (-1, side), (0, 1))
    return weights
