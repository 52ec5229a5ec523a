from concurrent.futures import Executor, Future

import pytest

from paceloop_plant.scenario.loader import load_scenario
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.inverse_model.data_collection import record_runs


class InlinePool(Executor):
    """An executor that runs each job in the calling process."""

    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future


@pytest.fixture(scope="session")
def pool():
    return InlinePool()


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, pool):
    """Return a function that records a directory of runs."""

    def record_logs(name, seconds, settings=None, runs=None, seed=0):
        directory = tmp_path_factory.mktemp("logs")
        record_runs(
            load_scenario(name, settings), seconds, directory, seed=seed, pool=pool, runs=runs
        )
        return directory

    return record_logs


@pytest.fixture(scope="session")
def vdp_logs(recorded):
    return recorded("vdp", 50)


@pytest.fixture(scope="session")
def vdp(vdp_logs):
    return Dataset.open([vdp_logs])


@pytest.fixture(scope="session")
def scarred(recorded):
    """A dataset of `scarred` at 100 Hz, with a sensor at every cell."""
    return Dataset.open([recorded("scarred", 40, {"leads.sensors": "all"})])
