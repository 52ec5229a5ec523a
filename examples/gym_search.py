"""Search for a linear policy in the Gymnasium environment, by the cross-entropy method.

python examples/gym_search.py
"""

import gymnasium
import numpy as np


def compute_mean_reward(env: gymnasium.Env, weights: np.ndarray, seed: int) -> float:
    """Return the mean reward of the linear policy `weights` over the episode `seed`."""
    observation, _ = env.reset(seed=seed)
    rewards, truncated = [], False
    while not truncated:
        action = np.tanh(weights @ observation)
        observation, reward, _, truncated, _ = env.step(action)
        rewards.append(reward)
    return float(np.mean(rewards))


def search_policy(
    env: gymnasium.Env, iteration_count: int = 8, sample_count: int = 20
) -> np.ndarray:
    """Return policy weights, refitting a Gaussian to the best 5 samples of each iteration."""
    rng = np.random.default_rng(0)
    shape = env.action_space.shape + env.observation_space.shape
    mean, std = np.zeros(shape), np.full(shape, 0.5)
    for seed in range(iteration_count):
        samples = rng.normal(mean, std, (sample_count, *shape))
        elite = samples[
            np.argsort([compute_mean_reward(env, weights, seed) for weights in samples])[-5:]
        ]
        mean, std = elite.mean(axis=0), elite.std(axis=0) + 0.02
    return mean


if __name__ == "__main__":
    env = gymnasium.make("paceloop_tools.gym_env:paceloop/Heart-v0", scenario="vdp", seconds=2)
    weights = search_policy(env)
    for name, policy in (("no current", 0 * weights), ("the policy", weights)):
        print(f"{name}: {compute_mean_reward(env, policy, seed=100):.3f} per step, on a new seed")
