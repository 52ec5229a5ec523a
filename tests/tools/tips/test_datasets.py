"""Labelled sequences of the systems and of the heart."""

import numpy as np
import pytest

from paceloop_protocol.errors import InputError
from paceloop_tools.tips.datasets.factory import open_source
from paceloop_tools.tips.datasets.sequence import TIPLESS_SCENES, RandomStream, create_rng


@pytest.mark.parametrize("name", ["cgle", "bar", "fhn"])
def test_two_cores_give_opposite_chiralities(name):
    sequence = open_source(name).generate_sequence("pair", np.random.default_rng(0), 3, 3)
    assert [sorted(tips.chirality) for tips in sequence.labels] == [[-1, 1]] * 3


@pytest.mark.parametrize("name", ["cgle-turbulent", "bar-breakup"])
def test_tip_count_varies_in_turbulence(name):
    sequence = open_source(name).generate_sequence("single", np.random.default_rng(0), 10, 10)
    counts = [len(tips) for tips in sequence.labels]
    assert 3 <= min(counts) < max(counts)


@pytest.mark.parametrize("scene", ["spirals", *TIPLESS_SCENES])
def test_heart_has_tips_only_in_spiral_scene(scene):
    sequence = open_source("spiral").generate_sequence(scene, np.random.default_rng(0), 4, 1)
    assert [len(tips) > 0 for tips in sequence.labels] == [scene == "spirals"] * 4


def test_random_streams_are_distinct():
    draws = [create_rng(seed, stream, 0).random() for seed in range(5) for stream in RandomStream]
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["barkley"], "barkley is not a system"),
        (["vdp"], "has no .tissue."),
        (["healthy"], "tissue.cols = 8"),
        (["fhn", {"tissue.rows": 4}], "settings = tissue.rows"),
        (["spiral", None, "jacobian"], "labels = jacobian"),
    ],
)
def test_unusable_source_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        open_source(*arguments)
