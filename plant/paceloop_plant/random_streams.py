"""Independent random streams from one seed."""

import zlib

import numpy as np


def create_random_stream(seed: int, purpose: str) -> np.random.Generator:
    """Each purpose has its own stream, so that adding a fault never changes the heart."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
