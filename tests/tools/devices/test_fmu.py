"""FMI co-simulation units as controllers."""

import numpy as np
import pytest

import paceloop
from paceloop_controller.registry import load_controller

from support.cli import run_cli, run_cli_json
from support.fmu_build import compile_library, write_fmu

pytestmark = pytest.mark.slow  # needs a C compiler


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fmu")
    return {version: compile_library(directory, version) for version in (2, 3)}


@pytest.fixture
def build_fmu(libraries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build_fmu(version=2, **options):
        return write_fmu(tmp_path / "pacer.fmu", libraries[version], version, **options)

    return build_fmu


def get_pace_times_ms(scenario, controller, seconds=6, **options):
    pulses = paceloop.run(scenario, controller, seconds, seed=1, **options).pulses
    return pulses["time_ms"][pulses["fate"] == "delivered"]


@pytest.mark.parametrize(("version", "rate_hz"), [(2, 100), (3, 100), (3, 30)])
def test_paces_match_built_in_vvi(build_fmu, version, rate_hz):
    settings = {"loop.rate_hz": rate_hz, "av_node.forward": False}
    expected = get_pace_times_ms("pvc", "vvi", 10, settings=settings)
    actual = get_pace_times_ms("pvc", build_fmu(version), 10, settings=settings)
    assert len(expected) > 4
    assert np.ptp(np.diff(expected)) > 100  # premature beats have moved some paces
    np.testing.assert_allclose(actual, expected, atol=3)


def test_intrinsic_rhythm_inhibits_pacing(build_fmu):
    assert len(get_pace_times_ms("sinus", build_fmu(), 4)) == 0
    assert len(get_pace_times_ms("sinus", build_fmu(), 4, params={"escape_ms": 500})) > 4


def test_beat_before_predicted_pace_cancels_it_unless_refractory(build_fmu):
    leads = paceloop.run("av-block", "none", 0.1).leads
    sensors, ventricle = np.zeros(2, np.float32), leads.sensors.names.index("ventricle")

    def collect_pulses(refractory_ms):
        params = {"escape_ms": 52, "refractory_ms": refractory_ms}
        controller = load_controller(build_fmu(), params)(leads)
        readings = [paceloop.Reading(tick, tick * 10.0, sensors) for tick in range(6)]
        readings[5] = readings[5]._replace(beats=(paceloop.Beat(ventricle, 47.5),))
        return [
            (reading.time_ms + pulse.offset_ms, pulse.cancel_on)
            for reading in readings
            for pulse in controller.step(reading).pulses
        ]

    assert collect_pulses(0) == [(52, (ventricle,))]
    assert collect_pulses(100) == [(52, ())]
    assert collect_pulses(50) == [(52, (ventricle,))] * 2  # cancelled by the beat, and sent again


def test_unit_without_state_functions_has_constant_delay(build_fmu, caplog):
    first_ms = get_pace_times_ms("av-block", build_fmu(), 2)[0]
    times_ms = get_pace_times_ms("av-block", build_fmu(can_roll_back=False), 4)[:3]
    np.testing.assert_allclose(times_ms - first_ms, [15, 1015, 2015], atol=0.05)
    assert "delayed by 15 ms" in caplog.text


def test_ports_map_analogue_variables(build_fmu):
    ports = {"ventricle_signal": "y_signal", "ventricle_current": "a_current"}
    params = {"ports": ports, "gain": -0.5, "ventricle_sense": False}
    run = paceloop.run("vdp", build_fmu(3), 0.5, params=params)
    np.testing.assert_allclose(run.currents[1:, 0], -0.5 * run.sensors[1:, 1], rtol=1e-6)


def test_command_isolates_unit_and_leaves_no_files(build_fmu, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    arguments = "av-block", "--controller", build_fmu(), "--seconds", 3
    summary = run_cli_json("run", *arguments, "--lockstep")
    assert summary["cycle_ms"] == pytest.approx(1000, abs=2)
    run_cli("sweep", *arguments, "--param", "escape_ms=-1,900", "--out", "table.csv", status=1)
    aborted, completed = (tmp_path / "table.csv").read_text().splitlines()[1:]
    assert "signal 6" in aborted
    assert "passed" in completed
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "params", "expected"),
    [
        ({"kind": "ModelExchange"}, {}, "co-simulation unit"),
        ({"names": {"ventricle_sense": "VS"}}, {}, "the input VS matches none of"),
        ({"names": {"ventricle_pace": "VP", "ventricle_current": "I"}}, {}, "no output matches"),
        ({}, {"escape": 1}, "has no such parameter or input"),
        ({}, {"ports": {"VS": "ventricle_sense"}}, "must be a table whose keys"),
        ({}, {"ports": {"ventricle_signal": "ventricle_sense"}}, "only variable of its port"),
    ],
)
def test_invalid_unit_or_mapping_is_refused(build_fmu, options, params, expected):
    with pytest.raises(paceloop.InputError, match=expected):
        paceloop.run("av-block", build_fmu(**options), 1, params=params)


def test_unusable_file_is_refused(tmp_path):
    path = write_fmu(tmp_path / "pacer.fmu", None, 2)
    with pytest.raises(paceloop.InputError, match="has no binary for"):
        load_controller(path)
    path.write_text("text")
    with pytest.raises(paceloop.InputError, match="not a usable FMU"):
        load_controller(path)
