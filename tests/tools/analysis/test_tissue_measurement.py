"""Maps, restitution and the pseudo-ECG, against finely sampled frames and known velocities."""

import numpy as np
import pytest

import paceloop
from paceloop_plant.leads.electrogram import compute_pseudo_ecg_weights
from paceloop_plant.solver.cable import Cable
from paceloop_plant.solver.tissue import Tissue
from paceloop_tools.analysis.tissue_measurement import measure_activations
from paceloop_tools.verification.replay import tissue as tissue_replay

STIMULUS = {"rows": [0, 1], "start_ms": 30, "duration_ms": 2, "amplitude": 80}
STRIP = {
    "tissue": {"rows": 16, "cols": 2, "resistivity": 3, "time_scale": 1.5},
    "stimulus": [STIMULUS | {"extra_ms": [200, 130]}],
    "leads": {"sensors": [[8, 0]]},
    "score": {"goal": "none"},
}


def simulate_run(directory, scenario, seconds, **options):
    return paceloop.simulate(scenario, seconds=seconds, out=directory / "run", **options)


@pytest.fixture(scope="module")
def strip_run(tmp_path_factory):
    return simulate_run(tmp_path_factory.mktemp("strip"), STRIP, 0.8)


@pytest.fixture(scope="module")
def fine_run(tmp_path_factory):
    return simulate_run(tmp_path_factory.mktemp("fine"), STRIP, 0.8, frame_ms=0.07)  # every step


def find_crossings_ms(times_ms, values, level):
    indices = np.flatnonzero((values[:-1] < level) & (values[1:] >= level))
    return np.array([np.interp(level, values[i : i + 2], times_ms[i : i + 2]) for i in indices])


def test_maps_and_restitution_match_fine_frames(strip_run, fine_run):
    measurement = strip_run.measure_tissue()
    first, last = measurement.compute_maps(0), measurement.compute_maps()
    for row in range(3, 16):
        trace_mv = fine_run.field[:, row, 1]
        starts_ms = find_crossings_ms(fine_run.field_time_ms, trace_mv, -20)
        ends_ms = find_crossings_ms(fine_run.field_time_ms, -trace_mv, 70)
        assert len(starts_ms) == len(ends_ms) == 3
        for maps, beat in ((first, 0), (last, 2)):
            assert maps.activation_ms[row, 1] == pytest.approx(starts_ms[beat], abs=0.05)
            assert maps.apd_ms[row, 1] == pytest.approx((ends_ms - starts_ms)[beat], abs=0.05)
        curve = measurement.compute_restitution((row, 1))
        expected = np.array([starts_ms[1:] - ends_ms[:-1], (ends_ms - starts_ms)[1:]])
        assert np.array(curve[:2]) == pytest.approx(expected[:, ::-1], abs=0.05)
    assert measurement.velocity_unit == "cells/s"


def test_pseudo_ecg_matches_gradient_integral(strip_run, fine_run):
    measurement = strip_run.measure_tissue(electrode=(30, 0.5, 4))
    inverse_distances = 1 / (0.02 * np.sqrt((np.arange(16) - 30) ** 2 + 0.5**2 + 4**2))
    diffusivity = 1 / (2400 * 3) / 1.5
    integral = -diffusivity * np.diff(fine_run.field.sum(axis=2)) @ np.diff(inverse_distances)
    expected = np.interp(measurement.ecg_time_ms, fine_run.field_time_ms, integral)
    assert measurement.ecg == pytest.approx(expected, abs=1e-3 * expected.max())
    assert measurement.ecg[np.abs(measurement.ecg).argmax()] > 0  # the wave approaches


def test_pseudo_ecg_counts_oblique_fibres():
    diffusivities = {"diffusivity_cm2_per_ms": 1e-3, "diffusivity_across_cm2_per_ms": 4e-4}
    tissue = Tissue("lr91", 41, 41, fibre_angle_deg=30, **diffusivities)
    rows, cols = np.indices((41, 41))
    field = np.exp(-((rows - 20) ** 2 + (cols - 20) ** 2) / 30)
    lead_field = 1 / (0.02 * np.sqrt((rows - 45) ** 2 + (cols - 50) ** 2 + 100))
    fibre = np.array([np.sin(np.pi / 6), np.cos(np.pi / 6)])
    tensor = 4e-4 * np.eye(2) + 6e-4 * np.outer(fibre, fibre)
    expected = -np.einsum("irc,ij,jrc", np.gradient(field), tensor, np.gradient(lead_field))
    actual = compute_pseudo_ecg_weights(tissue, (45, 50, 10)) @ field.ravel()
    assert actual == pytest.approx(expected, rel=0.02)


def test_velocity_matches_float64_cable(tmp_path):
    tissue = {"cell": "mitchell-schaeffer", "rows": 40, "cols": 1, "dx_cm": 0.025}
    scenario = STRIP | {
        "tissue": tissue | {"diffusivity_cm2_per_ms": 0.001},
        "stimulus": [STIMULUS | {"rows": [0, 5]}],
    }
    measurement = simulate_run(tmp_path, scenario, 0.06).measure_tissue()
    model = Tissue(**tissue).model
    cable = Cable(model, model.parameters, 0.001 / 0.025**2)
    expected = 3 * cable.segment_cells * 0.025 / cable.solve_reference()[0].conduction_ms * 1000
    maps = measurement.compute_maps()
    assert measurement.velocity_unit == "cm/s"
    assert maps.velocity[18:30] == pytest.approx(expected, rel=0.01)
    assert np.isnan(maps.apd_ms).all()  # the run ends before repolarisation


@pytest.mark.parametrize(("delays_ms", "expected"), [((3, 4), 200), ((0, 0), np.nan)])
def test_velocity_of_oblique_and_simultaneous_activation(delays_ms, expected):
    wave_ms = np.tensordot(delays_ms, np.indices((6, 5)), 1).ravel()
    upstrokes = np.tile(np.arange(30), 2), np.concatenate([wave_ms + 100.0, wave_ms])
    no_events = np.zeros(0, int), np.zeros(0)
    table = measure_activations(Tissue("lr91", 6, 5), upstrokes, no_events, 1, 30)
    assert table.velocity == pytest.approx(expected, nan_ok=True)


def test_time_span_selects_beats(strip_run):
    expected = strip_run.measure_tissue().compute_maps(300)
    measurement = strip_run.measure_tissue(300, 495)
    assert len(measurement.activations.cell) == 32
    np.testing.assert_allclose(measurement.compute_maps(), expected, atol=1e-6)
    assert 300 <= measurement.ecg_time_ms[0] < measurement.ecg_time_ms[-1] < 495


def test_paced_chambers_match_logged_beats(tmp_path):
    run = paceloop.run("av-block", "ddd", seconds=1.5, out=tmp_path / "run")
    table, logged = run.measure_tissue().activations, run.log.read_columns("activations")
    beats_ms = logged["time_ms"][np.asarray(logged["kind"]) == "beat"]
    assert len(run.pulses["time_ms"])
    assert np.abs(table.time_ms - beats_ms[:, None]).min(axis=1).max() < 1e-3


def test_sheet_without_wave_has_no_values(tmp_path):
    run = simulate_run(tmp_path, STRIP | {"stimulus": [STIMULUS | {"amplitude": 0}]}, 0.05)
    measurement = run.measure_tissue()
    assert np.isnan(measurement.compute_maps()).all()
    assert not len(measurement.compute_restitution().apd_ms)
    assert np.abs(measurement.ecg).max() < 1e-6
    page = paceloop.report(run, out=tmp_path / "page.html", maps=True).read_text("utf-8")
    assert "0 of 32 cells activated · no APD · no conduction velocity" in page


@pytest.mark.parametrize(
    "options",
    [{"start_ms": 800}, {"end_ms": 0}, {"repolarisation_mv": 90}, {"electrode": (1, 1, 0)}],
)
def test_invalid_argument_is_named(strip_run, options):
    with pytest.raises(paceloop.InputError, match=next(iter(options))):
        strip_run.measure_tissue(**options)


def test_unmeasurable_runs_are_refused(strip_run, tmp_path, monkeypatch):
    with pytest.raises(paceloop.InputError, match="no tissue"):
        simulate_run(tmp_path, "vdp", 0.1).measure_tissue()
    changed = paceloop.Run(strip_run)
    changed.log.scenario = paceloop.change_scenario(changed.log.scenario, {"tissue.resistivity": 4})
    with pytest.raises(paceloop.RunError, match="differs from the log"):
        changed.measure_tissue()
    monkeypatch.setattr(tissue_replay, "MAX_CROSSINGS", 10)
    with pytest.raises(paceloop.InputError, match="over 10 crossings"):
        strip_run.measure_tissue()
