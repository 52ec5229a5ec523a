import tempfile
from pathlib import Path

import pytest

from paceloop_protocol.transport.endpoints import create_private_endpoint

from support.c_build import build_c_example


@pytest.fixture(scope="session")
def demand_pacer(tmp_path_factory):
    """The build directory of the C example, built without a model."""
    return build_c_example(tmp_path_factory.mktemp("c"))


@pytest.fixture
def endpoint():
    with tempfile.TemporaryDirectory() as directory:  # short enough for a socket's path
        yield create_private_endpoint(Path(directory))
