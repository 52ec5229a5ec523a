import numpy as np
import pytest

from paceloop_controller.tips import load_finder
from paceloop_tools.tips.datasets.factory import open_source

from support.cli import run_cli_json


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The report of `tips learn` for a quick model of `fhn`. Tests that use it are marked slow."""
    out = tmp_path_factory.mktemp("tips") / "fhn.npz"
    return run_cli_json("tips", "learn", "fhn", "--quick", "--workers", 1, "--out", out)


@pytest.fixture(scope="session")
def finder(learned):
    return load_finder(learned["model"])


@pytest.fixture(scope="session")
def pair():
    """Eight labelled frames of two `fhn` spirals, from a held-out run."""
    return open_source("fhn").generate_sequence("pair", np.random.default_rng(101), 8, 1)
