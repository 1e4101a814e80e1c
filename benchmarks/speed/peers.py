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


def tianshou_agent(method: str, envs: Any) -> Any:
    """With the sizes of our `paper` preset."""
    from tianshou import algorithm
    from tianshou.algorithm.modelfree import c51, iqn, qrdqn
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.env.atari import atari_network as nets
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import ImplicitQuantileNetwork

    outputs = {"action_shape": int(envs.action_space.n)}
    screen = {"c": 4, "h": 84, "w": 84, **outputs}
    acting = {"action_space": envs.action_space, "eps_training": 0.01}
    learning = {"optim": AdamOptimizerFactory(lr=2.5e-4), "target_update_freq": 2500}
    if method == "rainbow":
        policy = c51.C51Policy(model=nets.RainbowNet(**screen), **acting)
        return algorithm.RainbowDQN(policy=policy, n_step_return_horizon=3, **learning)
    if method == "qrdqn":
        policy = qrdqn.QRDQNPolicy(model=nets.QRDQNet(**screen), **acting)
        return algorithm.QRDQN(policy=policy, **learning)
    if method == "iqn":
        trunk = nets.DQNet(**screen, features_only=True)
        net = ImplicitQuantileNetwork(preprocess_net=trunk, hidden_sizes=[512], **outputs)
        policy = iqn.IQNPolicy(model=net, online_sample_size=64, target_sample_size=64, **acting)
        return algorithm.IQN(policy=policy, **learning)
    if len(shape := envs.observation_space.shape) == 3:
        policy = c51.C51Policy(model=nets.C51Net(**screen), **acting)
    else:
        net = Net(state_shape=shape, hidden_sizes=(120, 84), softmax=True, num_atoms=101, **outputs)
        policy = c51.C51Policy(model=net, num_atoms=101, v_min=-100, v_max=100, **acting)
    return algorithm.C51(policy=policy, **learning)


def tianshou(
    method: str, env_id: str, batch_size: int, train_frequency: int, report: Report
) -> None:
    import envpool
    import torch
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
    from tianshou.utils.torch_utils import policy_within_training_step

    atari = env_id.endswith("-v5")
    num_envs = 4 * train_frequency
    options = {"episodic_life": True, "reward_clip": True} if atari else {}
    envs = envpool.make_gymnasium(env_id, num_envs=num_envs, **options)
    agent = tianshou_agent(method, envs).to("cuda" if torch.cuda.is_available() else "cpu")
    storage = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4} if atari else {}
    if method == "rainbow":
        replay = PrioritizedVectorReplayBuffer(
            BUFFER_SIZE, num_envs, alpha=0.5, beta=0.4, **storage
        )
    else:
        replay = VectorReplayBuffer(BUFFER_SIZE, num_envs, **storage)
    collector = Collector(agent, envs, replay, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=LEARNING_STARTS)
    while True:
        with policy_within_training_step(agent.policy):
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
    **{
        f"tianshou-{method}": partial(tianshou, method, "Breakout-v5", 32, 4)
        for method in ("c51", "rainbow", "qrdqn", "iqn")
    },
    "tianshou-cartpole": partial(tianshou, "c51", "CartPole-v1", 128, 10),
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
