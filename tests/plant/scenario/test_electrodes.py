"""Electrodes, populations and the time scale."""

import numpy as np
import pytest

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import change_scenario, load_scenario, save_scenario
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Currents, Pulse

SHEET = {"tissue": {"rows": 12, "cols": 12}}


def create_rig(settings, seed=0):
    return Rig(load_scenario(SHEET, settings), seed)


def find_driven_cells(rig, injector=0):
    """Return the voltage rise of each cell at the end of a short pulse."""
    before = rig.plant.field.copy()
    currents = np.zeros((1, len(rig.leads.injectors)), np.float32)
    currents[0, injector] = 100
    rig.plant.advance(currents)
    return (rig.plant.field - before).reshape(rig.plant.shape)


def test_array_has_a_sensor_at_the_centre_of_each_electrode():
    rig = create_rig({"leads.array": {"rows": 2, "cols": 3, "size": 3}})
    expected = ((3, 2), (3, 6), (3, 10), (9, 2), (9, 6), (9, 10))
    assert rig.leads.sensors.positions == rig.leads.injectors.positions == expected
    driven = np.argwhere(find_driven_cells(rig, 4) > 2).tolist()
    assert driven == [[row, col] for row in (8, 9, 10) for col in (5, 6, 7)]


def test_charge_counts_every_cell_and_both_phases():
    injectors = [[0, 0], {"rows": [4, 5], "cols": [4, 6]}]
    rig = create_rig({"leads.injectors": injectors, "leads.negative_limit": 10})
    pulses = Pulse(0, 5, 2), Pulse(1, 10, 3), Pulse(1, -50, 3, 3)  # the last is clamped to -10
    delivery = rig.step(Currents((0.0, 0.0), pulses))
    assert rig.charge == pytest.approx(5 * 2 + 6 * (10 * 3 + 10 * 3))
    assert delivery.currents[1] == pytest.approx(0, abs=1e-6)


def test_negative_current_hyperpolarises_and_the_tissue_recovers():
    rig = create_rig({"leads.injectors": [{"rows": [0, 11]}], "leads.negative_limit": 60})
    for _ in range(5):
        rig.step(Currents.held([-60]))
    assert rig.plant.field.max() < -110
    for _ in range(30):
        rig.step(Currents.held([0]))
    assert -110 < rig.plant.field.min() < -70


def test_field_electrode_is_one_channel_with_seeded_sites_of_varied_gain():
    settings = {"leads.injectors": [{"sites": 10, "size": 1}]}
    first, repeated, other = (find_driven_cells(create_rig(settings, s)) for s in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first > 1, other > 1)
    assert 7 <= (first > 1).sum() <= 10
    assert first[first > 1].std() > 0.5
    rig = create_rig(settings, 1)
    rig.step(Currents((0.0,), (Pulse(0, 10, 1),)))
    assert rig.charge == pytest.approx(10 * first[first > 1].sum() / 5, rel=0.05)


def test_time_scale_is_slow_motion():
    def list_beats_ms(scale):
        rig, beats_ms = Rig(load_scenario("reentry", {"tissue.time_scale": scale}), 0, False), []
        while rig.reading.time_ms < 400 * scale:
            rig.step(Currents.off(rig.leads.injectors))
            beats_ms += [beat.time_ms for beat in rig.reading.beats]
        return np.array(beats_ms), rig.step_ms, rig.reference.period_ms

    for normal, slow in zip(list_beats_ms(1), list_beats_ms(2), strict=True):
        assert slow == pytest.approx(2 * normal)


def test_draws_are_uniform_independent_and_absent_from_leads():
    ranges = {"tissue.time_scale": [1, 2], "tissue.potassium": [3, 6], "leads.sensors": [[0, 0]]}
    scenario = load_scenario(SHEET, ranges)
    assert scenario.draw_tissue_values(0) == {"time_scale": 1.5, "potassium": 4.5}
    draws = np.array([[*scenario.draw_tissue_values(seed).values()] for seed in range(1, 200)])
    assert np.allclose([draws.min(axis=0), draws.max(axis=0)], [[1, 3], [2, 6]], atol=0.1)
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.2
    first, second = Rig(scenario, 1), Rig(scenario, 2)
    assert first.leads == second.leads
    assert first.step_ms == pytest.approx(0.05 * draws[0, 0], rel=0.01)


def test_ranges_and_electrodes_survive_saving_and_a_setting_replaces_a_range(tmp_path):
    injectors = [[0, 0], {"rows": [1, 2]}, {"sites": 4}]
    scenario = load_scenario("fibrillation-array", {"leads.injectors": injectors})
    save_scenario(scenario, tmp_path / "saved.toml")
    saved = load_scenario(tmp_path / "saved.toml")
    assert (saved.leads, saved.tissue_ranges) == (scenario.leads, {"time_scale": (1.1, 1.7)})
    assert change_scenario(saved, {"tissue.time_scale": 2}).draw_member(5).time_scale == 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"tissue.time_scale": [2, 1]}, r"tissue.time_scale should be a range \[low, high\]"),
        ({"tissue.time_scale": [1, 11]}, "time_scale = 11 should be less than or equal to 10"),
        ({"tissue.potassium": [0, 5]}, "potassium = 0.0 is outside 0.1 to 100"),
        ({"tissue.rows": [8, 12]}, "tissue.rows = .* cannot vary"),
        ({"leads.array": {"rows": 5, "cols": 2, "size": 3}}, "do not fit the 12 x 12 sheet"),
        ({"leads.array": {"rows": 2, "cols": 2, "size": 2}}, "leads.array.size = 2 should be odd"),
        ({"leads.injectors": [{"rows": [3, 12]}]}, r"leads.injectors\[0\].rows = .* is outside"),
        ({"leads.injectors": [{"sites": 0}]}, r"leads.injectors\[0\].sites = 0 should be"),
        ({"leads.injectors": [{"sites": 600}] * 2}, "total to over 1024"),
        ({"leads.injectors": [3]}, r"leads.injectors\[0\] = 3 should be a list of two"),
        ({"score.demand": True}, "score.demand needs score.goal = 'rhythm'"),
    ],
)
def test_invalid_key_is_refused_by_name(settings, expected):
    with pytest.raises(InputError, match=expected):
        load_scenario(SHEET, settings)


def test_array_that_inherited_lists_would_hide_is_refused():
    with pytest.raises(InputError, match=r"set leads.sensors = \[\]"):
        load_scenario("fibrillation", {"leads.array": {"rows": 2, "cols": 2}})
