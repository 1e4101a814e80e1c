"""Train one peer until it is stopped: `python benchmarks/speed/peers.py NAME --run-dir DIR`.

It imports nothing of ours, so the peers may live in an environment of their own.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Report = Callable[[int], object]  # takes the steps so far
BUFFER_SIZE, LEARNING_STARTS = 20_000, 1000


def tianshou(env_id: str, batch_size: int, train_frequency: int, report: Report) -> None:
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
    while True:
        with policy_within_training_step(policy):
            collector.collect(n_step=num_envs)
            for _ in range(num_envs // train_frequency):
                agent.update(replay, batch_size)
        report(collector.collect_step)


def sb3_dqn(report: Report) -> None:
    import ale_py
    import gymnasium
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gymnasium.register_envs(ale_py)
    envs = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=16), 4)
    greedy = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    _learn(DQN, "CnnPolicy", envs, report, train_freq=1, gradient_steps=4, **greedy)


def sb3_sac(report: Report) -> None:
    from stable_baselines3 import SAC

    _learn(SAC, "MlpPolicy", "Swimmer-v5", report)


def sbx_sac(report: Report) -> None:
    from sbx import SAC

    _learn(SAC, "MlpPolicy", "Swimmer-v5", report)


def _learn(algorithm: Any, policy: str, envs: Any, report: Report, **options: Any) -> None:
    model = algorithm(
        policy, envs, buffer_size=BUFFER_SIZE, learning_starts=LEARNING_STARTS, **options
    )

    def go_on(*_: object) -> bool:
        report(model.num_timesteps)
        return True

    model.learn(10**9, callback=go_on)


PEERS: dict[str, Callable[[Report], None]] = {
    "tianshou-c51": partial(tianshou, "Breakout-v5", 32, 4),
    "tianshou-cartpole": partial(tianshou, "CartPole-v1", 128, 10),
    "sb3-dqn": sb3_dqn,
    "sb3-sac": sb3_sac,
    "sbx-sac": sbx_sac,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("--run-dir", type=Path, required=True)
    args = parser.parse_args()
    with (args.run_dir / "metrics.jsonl").open("w", buffering=1) as log:
        PEERS[args.name](lambda step: log.write(json.dumps({"global_step": step}) + "\n"))
