"""The controller with nothing installed but what `docs/devices.md` lists for a board."""

import subprocess
import sys

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario

from support.c_build import read_statuses, serve_plant_at
from support.cli import TIMEOUT_S
from support.models import create_pulse_model, save_model

BARE_COMMAND = """
import sys
from importlib.metadata import packages_distributions

for module, distributions in packages_distributions().items():
    if not {"paceloop", "numpy", "pyzmq", "msgpack"} & set(distributions):
        sys.modules.setdefault(module, None)
assert sys.modules["scipy"] is sys.modules["numba"] is sys.modules["typer"] is None

from paceloop_tools.entry import main

main()
"""


def test_network_runs_with_only_numpy_pyzmq_and_msgpack(endpoint, tmp_path):
    leads = Rig(load_scenario("reentry"), free_run=False).leads
    model = save_model(create_pulse_model(leads, units=300), tmp_path)  # would use the kernels
    command = [sys.executable, "-c", BARE_COMMAND, "controller", model, "--connect", endpoint]
    with serve_plant_at(endpoint, tmp_path / "run", "reentry") as finish:
        subprocess.run(command, check=True, timeout=TIMEOUT_S)
        log = finish()
    assert read_statuses(log) == ["applied"] * 50
    assert any(row["pulses"] for row in log.iter_rows("ticks"))


def test_other_command_reports_minimal_install():
    command = [sys.executable, "-c", BARE_COMMAND, "scenarios"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode == 2
    assert result.stderr.startswith("error: this install can run `paceloop controller` only")
