"""Each scenario has the rhythm of its name, and the tissue and leads behave as described."""

import re
from itertools import product

import numpy as np
import pytest

from paceloop_plant.models.sheet.tissue_builder import build_tissue
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError


def test_sinus_beats_75_times_a_minute_and_every_beat_is_sensed_once(run):
    result = run("sinus", seconds=10)
    assert result.scores["cycle_ms"] == pytest.approx(800, abs=25)
    assert 5 < result.scores["cycle_sd_ms"] < 50
    assert not {"nrmse", "restored"} & result.scores.keys()
    for label, chamber in (("AS", "atrium"), ("VS", "ventricle")):
        senses_ms, beats_ms = result.markers.get_times_ms(label), result.get_activations(chamber)
        assert senses_ms[senses_ms > 300][:11] == pytest.approx(
            beats_ms[beats_ms > 300][:11], abs=35
        )

    def measure_action_potential_ms(chamber):
        beat_ms, recovered_ms = (
            result.get_activations(chamber)[3],
            result.get_activations(chamber, "recovered"),
        )
        return recovered_ms[recovered_ms > beat_ms][0] - beat_ms

    assert (
        120
        < measure_action_potential_ms("atrium")
        < 220
        < measure_action_potential_ms("ventricle")
        < 350
    )


def test_seed_determines_rate_variability(run):
    first, again, other = (run("sinus", seconds=2, seed=s).markers.time_ms for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_bradycardia_arrest_and_block_rates(run):
    assert run("bradycardia").scores["cycle_ms"] > 1300
    assert run("sinus-arrest", seconds=8).scores["longest_pause_ms"] > 4000
    blocked = run("av-block").scores
    assert blocked["cycle_ms"] > 1500
    assert blocked["atrial_cycle_ms"] == pytest.approx(800, abs=40)


def test_in_wenckebach_the_delay_grows_until_a_beat_drops(run):
    marks = run("wenckebach", seconds=12).markers
    text = "".join(label[0] for label in marks.labels)
    groups = list(re.finditer("(?<=A)(AV){3,}(?=AA)", text))
    assert groups
    for group in groups:
        delays_ms = np.diff(marks.time_ms[slice(*group.span())])[::2]
        assert (np.diff(delays_ms) > 0).all()


def test_av_delay_grows_with_rate(run):
    def measure_delay_ms(rate_bpm):
        marks = run("sinus", seconds=2, settings={"sinus.rate_bpm": rate_bpm}).markers
        return (
            marks.get_times_ms("VS")[-1]
            - marks.get_times_ms("AS")[marks.get_times_ms("AS") < marks.get_times_ms("VS")[-1]][-1]
        )

    assert measure_delay_ms(150) > measure_delay_ms(75) + 15


def test_premature_beats_do_not_reset_atrium(run):
    result = run("pvc", seconds=8, settings={"premature.0.probability": 0.6})
    assert np.diff(result.get_activations("ventricle")).min() < 560
    assert np.diff(result.get_activations("atrium")).min() > 720


def test_av_node_limits_ventricular_rate_in_atrial_tachycardia(run):
    result = run("atrial-tachycardia", seconds=9)
    atrial, ventricular = (
        (result.get_activations(c) > 3000).sum() for c in ("atrium", "ventricle")
    )
    assert atrial == pytest.approx(20, abs=1)
    assert 8 <= ventricular < 17


@pytest.mark.parametrize(("resistivity", "g_si"), list(product((-1, 1), repeat=2)))
def test_vt_persists_at_parameter_extremes(run, resistivity, g_si):
    channel = load_scenario("vt").patch[0]
    corner = {
        "patch.0.resistivity": channel.resistivity * (1 + resistivity * channel.vary),
        "patch.0.g_si": channel.g_si * (1 + g_si * channel.vary),
    }
    assert run("vt", seed=0, settings=corner).scores["longest_pause_ms"] < 420


def test_vt_persists_only_with_its_channel(run):
    lasting = run("vt").scores
    assert lasting["cycle_ms"] < 420
    assert lasting["terminated"] is False
    ablated = run("vt", settings={"patch.3.cols": [2, 15]}).scores
    assert ablated["cycle_ms"] > 700


@pytest.mark.parametrize(
    ("share", "width_ms", "captures"),
    [(0.5, 0.4, True), (0.4, 0.4, False), (0.35, 1.0, True), (0.7, 0.2, False)],
)
def test_capture_threshold_falls_with_pulse_width(run, share, width_ms, captures):
    still = {"sinus.rate_bpm": 0, "escape.rate_bpm": 0}
    pulse = {"amplitude_share": share, "pulse_width_ms": width_ms}
    scores = run("av-block", "ddd", 2.5, settings=still, **pulse).scores
    assert scores["paces"] == scores["atrial_paces"] == 2
    assert scores["lost_captures"] == scores["atrial_lost_captures"] == (0 if captures else 2)


def test_lead_signal_selects_electrogram_or_membrane_voltage(run):
    def read_ventricle_mv(controller, **settings):
        named = {f"leads.ventricle.{key}": value for key, value in settings.items()}
        log = run("av-block", controller, 2, settings=named).log
        return log.read_columns("ticks", ["sensors"])["sensors"][:, 1]

    electrogram, membrane = read_ventricle_mv("none"), read_ventricle_mv("none", signal="membrane")
    assert abs(np.median(electrogram)) < 0.1
    assert 5 < np.abs(electrogram).max() < 20
    assert np.median(membrane) < -80 < -20 < membrane.max()
    artefact = read_ventricle_mv("voo", artefact_mv=60) - read_ventricle_mv("voo", artefact_mv=0)
    assert np.abs(artefact).argmax() == 101
    assert np.abs(artefact).max() > 10


def test_undersensing_and_oversensing(run):
    def count_paces(scenario, **fault):
        return run(scenario, "vvi", settings={"fault": [fault]}).scores["paces"]

    assert count_paces("sinus", kind="undersensing", sensors=[0]) == 0
    assert count_paces("sinus", kind="undersensing", sensors=[1]) == 5
    assert count_paces("av-block", kind="oversensing", per_s=10) == 0


def test_crosstalk_inhibits_the_ventricle_unless_it_is_blanked(run):
    settings = {"sinus.rate_bpm": 0, "escape.rate_bpm": 0, "fault": [{"kind": "crosstalk"}]}
    assert run("av-block", "ddd", 3.5, settings=settings, blanking_ms=0).scores["paces"] == 0
    assert run("av-block", "ddd", 3.5, settings=settings).scores["paces"] == 3


def test_rising_threshold_loses_capture_once_it_has_doubled(run):
    fault = {"kind": "rising-threshold", "factor": 3, "rise_ms": 7000}
    result = run("av-block", "voo", settings={"fault": [fault], "escape.rate_bpm": 0})
    assert result.get_activations("ventricle") == pytest.approx([1000, 2000, 3000, 4000], abs=60)
    assert result.scores["lost_captures"] == 1


def test_resistivity_by_direction_and_scar():
    scar = {"cells": [[20, 8]], "excitable": 0}
    tissue = build_tissue(
        load_scenario("sinus", {"tissue.resistivity_across": 22, "patch": [scar]})
    )
    up, down, left, right = couplings = tissue.compute_couplings()
    assert up[15, 5] == pytest.approx(4 * left[15, 5])
    assert not couplings[:, 20, 8].any()
    assert down[19, 8] == up[21, 8] == right[20, 7] == left[20, 9] == 0
    assert not up[8].any()  # between the chambers


@pytest.mark.parametrize(
    ("scenario", "settings", "message"),
    [
        ("sinus", {"sinus.at": [20, 1]}, "sinus.at = [20, 1] is outside the atrium"),
        ("sinus", {"leads.ventricle.at": [40, 1]}, "leads.ventricle.at = [40, 1] is outside"),
        ("sinus", {"atrium.rows": 32}, "atrium.rows = 32"),
        ("sinus", {"atrium.g_si": 7}, "atrium.g_si = 7"),
        ("vt", {"escape.at": [25, 5]}, "escape.at = [25, 5] is an inexcitable cell"),
        ("healthy", {"fault": [{"kind": "crosstalk"}]}, "needs a heart with an [atrium]"),
    ],
)
def test_inconsistent_chamber_scenario_is_refused(scenario, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Rig(load_scenario(scenario, settings))
