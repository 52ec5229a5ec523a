from dataclasses import replace

import numpy as np
import pytest

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.model_file import ModelFile
from paceloop_controller.registry import load_model
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import Pulse

GROUP = LeadGroup("uA/cm2", (0.0,), (150.0,), ((3, 3),), ("ventricle",))
LEADS = Leads(GROUP, GROUP, 100.0, 5.0, (40, 8))
MODEL = OpenLoopModel(LEADS, 1000.0, (Pulse(0, 150.0, 0.4),))


def test_flipped_bit_is_refused_or_changes_nothing(tmp_path):
    path = tmp_path / "model.npz"
    original = ModelFile("blind", {}, {"first": np.arange(3.0), "second": np.ones(2)})
    original.save(path)
    content, refusal_count = path.read_bytes(), 0
    for index in range(len(content)):
        corrupt = bytearray(content)
        corrupt[index] ^= 1 if index % 2 == 0 else 64
        path.write_bytes(corrupt)
        try:
            loaded = ModelFile.load(path)
        except InputError as error:
            refusal_count += "model.npz" in str(error)
        else:
            np.testing.assert_equal(vars(loaded), vars(original))
    assert refusal_count > len(content) / 2


def test_directory_that_hides_an_entry_is_refused(tmp_path):
    path = tmp_path / "model.npz"
    ModelFile("blind", {}, {"optional": np.ones(2)}).save(path)
    content = bytearray(path.read_bytes())
    content[content.find(b"PK\1\2") + 32] = 128  # the first entry's comment length
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a usable model file"):
        ModelFile.load(path)


@pytest.mark.parametrize(
    ("pulse", "message"), [(Pulse(1, 1.0, 1.0), "injector 1"), (Pulse(0, 1.0, 0.0), "width_ms = 0")]
)
def test_blind_model_with_invalid_pulse_is_refused(pulse, message, tmp_path):
    replace(MODEL, cycle=(pulse,)).to_file().save(tmp_path / "model.npz")
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sheet": (48, 48)}, r"sheet is \(40, 8\) against \(48, 48\)"),
        ({"injectors": replace(GROUP, high=(150.0, 150.0))}, "number of injectors is 1 against 2"),
        ({"wrap": True}, "wrap is False against True"),
        ({"injectors": replace(GROUP, names=("atrium",))}, "ventricle against atrium"),
    ],
)
def test_model_refuses_other_leads_sheet_or_chamber(changes, message, tmp_path):
    MODEL.to_file().save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    model.create_controller(LEADS)
    with pytest.raises(InputError, match=message):
        model.create_controller(replace(LEADS, **changes))
