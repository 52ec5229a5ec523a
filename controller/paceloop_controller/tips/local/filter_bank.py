"""Features of a pixel: Gaussian derivatives, rotated to align with the local gradient."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from paceloop_controller.tips.local.preprocess import MARGIN_PX, NormalizedFrame
from paceloop_protocol.array_types import Floats, Ints

Complexes = NDArray[np.complex64]  # a direction is col + i·row
_MIRROR_RESPONSE_INDEX = 3  # the first response of harmonic 2; reflection negates its imag
_NOISE_FLOOR = 1e-3


@dataclass(frozen=True)
class GaussianDerivativeFilters:
    """The derivatives of a Gaussian up to `order`, in polar (Laguerre-Gauss) form.

    Rotating the image by φ multiplies a response of harmonic m by exp(imφ).
    """

    spacing_px: int  # between samples: 1 reads the sharp frame, more the blurred one
    half_width: int  # in samples
    order: int

    @cached_property
    def harmonics(self) -> list[int]:
        """The m of each response. The second response is the gradient."""
        return [m for order in range(self.order + 1) for m in range(order % 2, order + 1, 2)]

    @cached_property
    def _filters(self) -> Floats:
        steps = np.arange(-self.half_width, self.half_width + 1)
        sigma = (self.half_width + 0.5) / np.sqrt(2 * self.order + 4)
        z = (steps + 1j * steps[:, None]).ravel() / sigma
        square, harmonics = np.abs(z) ** 2, np.array(self.harmonics)
        filters = np.zeros((len(z), len(harmonics)), np.complex64)
        for m in range(self.order + 1):
            powers = np.arange(np.count_nonzero(harmonics == m))
            raw = (z**m * np.exp(-square / 2))[:, None] * square[:, None] ** powers
            orthonormal, triangular = np.linalg.qr(raw)
            filters[:, harmonics == m] = orthonormal * np.sign(triangular.diagonal().real)
        return filters.view(np.float32)

    def compute_responses(self, normalized: NormalizedFrame, pixels: Ints) -> Complexes:
        """Return the complex responses (pixels, harmonics) of `normalized` at `pixels`."""
        image = normalized.sharp if self.spacing_px == 1 else normalized.blurred
        corner, width = MARGIN_PX - self.spacing_px * self.half_width, 2 * self.half_width + 1
        patches = as_strided(
            image[corner:, corner:],
            (*normalized.mask.tissue.shape, width, width),
            (*image.strides, *(stride * self.spacing_px for stride in image.strides)),
        )[pixels[:, 0], pixels[:, 1]]
        return np.asarray(patches.reshape(-1, width * width) @ self._filters).view(np.complex64)


class LocalOrientation(NamedTuple):
    """The rotation and reflection that were applied to each pixel's neighbourhood."""

    gradient_direction: Complexes  # of length 1
    mirror_sign: Floats  # -1 where mirrored, else 1

    def to_local(self, directions: Complexes) -> Floats:
        """Return `directions` as components (pixels, 2), along and across the gradient."""
        rotated = directions * self.gradient_direction.conj()
        return np.column_stack([rotated.real, rotated.imag * self.mirror_sign])

    def to_frame(self, components: Floats) -> Complexes:
        """Return the frame directions of local `components`: the inverse of `to_local`."""
        return np.asarray(
            (components[:, 0] + 1j * (components[:, 1] * self.mirror_sign))
            * self.gradient_direction
        )


@dataclass(frozen=True)
class FeatureExtractor:
    """Concatenates the responses of `filter_banks` with the noise level and the edge vector."""

    filter_banks: tuple[GaussianDerivativeFilters, ...]

    @cached_property
    def _harmonics(self) -> Ints:
        return np.array([m for bank in self.filter_banks for m in bank.harmonics] + [0, 0, 1])

    @property
    def feature_count(self) -> int:
        """The number of real features per pixel."""
        return 2 * len(self._harmonics)

    def extract_features(
        self, normalized: NormalizedFrame, pixels: Ints
    ) -> tuple[Floats, LocalOrientation]:
        """Return the features (pixels, feature_count) at `pixels`, and their orientation.

        The features are invariant to rotation and reflection of `normalized`.
        """
        edge = normalized.mask.edge[pixels[:, 0], pixels[:, 1], None]
        noise = np.full_like(edge, np.log(normalized.noise + _NOISE_FLOOR))
        parts = [bank.compute_responses(normalized, pixels) for bank in self.filter_banks]
        responses = np.concatenate([*parts, noise, np.abs(edge), edge], axis=1)
        gradient = responses[:, 1] + np.float32(1e-12)
        direction = gradient / np.abs(gradient)
        rotations = np.ones((self._harmonics.max() + 1, len(pixels)), np.complex64)
        inverse_rotation = direction.conj()
        for m in range(1, len(rotations)):
            np.multiply(rotations[m - 1], inverse_rotation, out=rotations[m])
        responses *= rotations[self._harmonics].T
        mirror_sign = np.copysign(np.float32(1), responses[:, _MIRROR_RESPONSE_INDEX].imag)
        responses.imag *= mirror_sign[:, None]
        return responses.view(np.float32), LocalOrientation(direction, mirror_sign)


SCREENING_EXTRACTOR = FeatureExtractor((GaussianDerivativeFilters(3, 5, 7),))
CLEAN_EXTRACTOR = FeatureExtractor(
    (GaussianDerivativeFilters(1, 5, 8), GaussianDerivativeFilters(3, 6, 8))
)
NOISY_EXTRACTOR = FeatureExtractor(
    (GaussianDerivativeFilters(1, 7, 7), GaussianDerivativeFilters(3, 8, 9))
)  # wider, to average noise
