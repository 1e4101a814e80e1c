"""One peer's steady steps per second: `python benchmarks/peers.py NAME SECONDS`.

It imports nothing of ours, so the peers may live in an environment of their own.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

Advance = Callable[[], int]  # trains a little, and returns the steps that it took
BUFFER_SIZE, LEARNING_STARTS = 20_000, 1000


def tianshou(env_id: str, batch_size: int, train_frequency: int) -> Advance:
    import envpool
    import torch
    from tianshou.algorithm import C51
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env.atari.atari_network import C51Net
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    atari = env_id.endswith("-v5")
    num_envs = 4 * train_frequency
    options = {"episodic_life": True, "reward_clip": True} if atari else {}
    envs = envpool.make_gymnasium(env_id, num_envs=num_envs, **options)
    n_actions = int(envs.action_space.n)
    if atari:
        net, atoms = C51Net(c=4, h=84, w=84, action_shape=n_actions, num_atoms=51), {}
        storage = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4}
    else:
        atoms, storage = {"num_atoms": 101, "v_min": -100, "v_max": 100}, {}
        shapes = {"state_shape": envs.observation_space.shape, "action_shape": n_actions}
        net = Net(**shapes, hidden_sizes=(120, 84), softmax=True, num_atoms=101)
    policy = C51Policy(model=net, action_space=envs.action_space, eps_training=0.01, **atoms)
    agent = C51(policy=policy, optim=AdamOptimizerFactory(lr=2.5e-4), target_update_freq=2500)
    agent.to("cuda" if torch.cuda.is_available() else "cpu")
    replay = VectorReplayBuffer(BUFFER_SIZE, buffer_num=num_envs, **storage)
    collector = Collector(agent, envs, replay, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=LEARNING_STARTS)

    def advance() -> int:
        with policy_within_training_step(policy):
            collector.collect(n_step=num_envs)
            for _ in range(num_envs // train_frequency):
                agent.update(replay, batch_size)
        return num_envs

    return advance


def sb3_dqn() -> Advance:
    import ale_py
    import gymnasium
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gymnasium.register_envs(ale_py)
    envs = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=16), 4)
    greedy = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    return _learning(DQN, "CnnPolicy", envs, train_freq=1, gradient_steps=4, **greedy)


def sb3_sac() -> Advance:
    from stable_baselines3 import SAC

    return _learning(SAC, "MlpPolicy", "Swimmer-v5")


def sbx_sac() -> Advance:
    from sbx import SAC

    return _learning(SAC, "MlpPolicy", "Swimmer-v5")


def _learning(algorithm: Any, policy: str, envs: Any, **options: Any) -> Advance:
    model = algorithm(
        policy, envs, buffer_size=BUFFER_SIZE, learning_starts=LEARNING_STARTS, **options
    )
    model.learn(LEARNING_STARTS)

    def advance() -> int:
        before = model.num_timesteps
        model.learn(160, reset_num_timesteps=False)
        return int(model.num_timesteps - before)

    return advance


PEERS: dict[str, Callable[[], Advance]] = {
    "tianshou-c51": lambda: tianshou("Breakout-v5", batch_size=32, train_frequency=4),
    "tianshou-cartpole": lambda: tianshou("CartPole-v1", batch_size=128, train_frequency=10),
    "sb3-dqn": sb3_dqn,
    "sb3-sac": sb3_sac,
    "sbx-sac": sbx_sac,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    advance = PEERS[sys.argv[1]]()
    advance()  # compiles, where the peer does
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < float(sys.argv[2]):
        steps += advance()
    print(steps / elapsed)
