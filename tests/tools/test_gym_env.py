"""The Gymnasium environment."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import paceloop
from paceloop_plant.scenario.loader import list_builtin_scenarios
from paceloop_tools.gym_env import ENV_ID, HeartEnv

FAULTS = [{"kind": "drop", "probability": 0.2}, {"kind": "latency", "jitter_ms": 7}]
MINIMAL_SCENARIO = "[tissue]\nrows = 4\ncols = 3\n[leads]\nsensors = 'all'\ninjectors = [[0, 0]]\n"
# The checker resets a dozen times, and each reset would run the heart for seconds first.
SHORT_START = {"start.free_run_ms": [20, 40]}


@pytest.mark.parametrize("scenario", ["reentry", "vdp", "av-block", "minimal.toml"])
def test_gymnasium_checker_passes(scenario, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "minimal.toml").write_text(MINIMAL_SCENARIO)
    env = gymnasium.make(ENV_ID, scenario=scenario, settings=SHORT_START, render_mode="rgb_array")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*symmetric and normalized")  # a pacing lead is 0 to 1
        check_env(env.unwrapped)


@pytest.mark.parametrize("scenario", list_builtin_scenarios())
def test_built_in_scenario_truncates_at_duration(scenario):
    env = HeartEnv(scenario, seconds=0.05, settings={"start.free_run_ms": [0, 0], "reset": []})
    steps = [env.step(env.action_space.high) for _ in range(5)]
    assert all(step[0] in env.observation_space and -np.inf < step[1] <= 0 for step in steps)
    assert [step[3] for step in steps] == [False] * 4 + [True]


def test_episode_equals_lockstep_run_with_faults(tmp_path):
    scenario = paceloop.load_scenario("reentry", {"fault": FAULTS})
    env = HeartEnv(scenario, seconds=1)
    actions = np.random.default_rng(0).random((100, *env.action_space.shape), np.float32) / 4

    class ScriptedController:
        def __init__(self, leads):
            self.limit = leads.injectors.limit

        def step(self, reading):
            return paceloop.Currents.held(actions[reading.tick] * self.limit)

    run = paceloop.run(scenario, ScriptedController, 1, seed=7, out=tmp_path)
    first, _ = env.reset(seed=7)
    later, rewards, *_ = zip(*map(env.step, actions[:-1]), strict=True)
    assert run.summary["missed"] > 20
    np.testing.assert_array_equal(np.array([first, *later])[:, :-2], run.sensors)
    reference = run.log.reference
    squares = (run.field - reference.at(run.time_ms)[:, :, None]) ** 2
    errors = (squares.mean(axis=2) / reference.cycle.var(axis=0)).mean(axis=1)
    np.testing.assert_allclose(rewards, -errors[1:], rtol=1e-3)


def test_current_cost_lowers_reward():
    free, costly = (HeartEnv("vdp", current_cost=cost).step([-0.5])[1] for cost in (0, 3))
    assert free - costly == pytest.approx(1.5)


@pytest.mark.parametrize(("action", "message"), [([0, 0], "shape"), ([np.nan], "not finite")])
def test_invalid_action_raises(action, message):
    with pytest.raises(paceloop.InputError, match=message):
        HeartEnv("vdp").step(action)
