"""What keeps the GPU path right. The first two tests need no GPU."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from baseline_flags import BASELINES, tiny
from fake_streams import FakeCapture
from support import (
    TINY,
    TINY_ATARI,
    VALUE_AGENTS,
    assert_same_bits,
    assert_same_run,
    load_script,
    needs_gpu,
    parse_args,
    read_checkpoint,
    read_model,
    series,
    train,
    train_until,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from cleanrl_style.compute.branches import Branches
from cleanrl_style.compute.graph_guards import Watch
from cleanrl_style.networks import of_action
from cleanrl_style.optim import Target
from cleanrl_style.replay import Layout, Replay
from cleanrl_style.runtime import agents, launch
from cleanrl_style.runtime.state import State
from cleanrl_style.wrappers.make import make_envs

CUDA, META = torch.device("cuda"), torch.device("meta")
AGENTS = [*VALUE_AGENTS, "sac_ddm", "sac_gumbel", "sac_discrete", "sac_continuous"]
IMAGES = TINY_ATARI | {"hidden_sizes": (16,)}
CASES = [
    ("os_c51_atari", IMAGES),
    ("c51_atari", IMAGES | {"encoder": "small", "layer_norm": True}),
    ("dqn_atari", TINY),
    ("sac_ddm", TINY | {"env_id": "Reacher-v5"}),
    ("sac_gumbel", IMAGES),
    ("sac_discrete", TINY),
    ("sac_discrete", TINY | {"actor_gradient": "reinforce"}),
    ("sac_continuous", TINY | {"env_id": "Reacher-v5"}),
]
BASELINE_CASES = [(script, tiny(script, IMAGES)) for script in BASELINES]

NO_META_KERNEL = {
    torch.ops.aten._fused_adam_.tensor_lr: lambda *_, **__: None,
    torch.ops.aten._fused_adamw_.tensor_lr: lambda *_, **__: None,
    torch.ops.aten._standard_gamma.default: torch.empty_like,
}


class OneDevice(TorchDispatchMode):
    """Fails on any operation that takes or makes a tensor off the meta device."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = NO_META_KERNEL.get(operation, operation)(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        assert all(tensor.is_meta for tensor in tensors), operation
        self.operations.append(operation)
        return result


def set_up(script, flags, device):
    args = parse_args(script, **flags)
    envs = make_envs(args.task, 4, 0, actions=args.actions)
    torch.manual_seed(0)
    agent = agents.build(load_script(script).Agent, args, envs, device)
    replay = Replay(envs, Layout(envs, 64, 1, agent.extra_shape), 0.9, device)
    generator = np.random.default_rng(0)
    for _ in range(16):
        extra = torch.rand(4, *agent.extra_shape).softmax(-1)
        replay.add(envs.step(envs.actions.random(generator, 4)), extra)
    return agent, replay


def turn(script, agent, replay):
    batch = replay.sample(8)
    epsilon = [] if script.startswith("sac") else [torch.full((), 0.5, device=replay.device)]
    outputs = agent.act(batch.obs, *epsilon), agent.update(batch)
    for helper in agents.helpers(agent).values():
        if isinstance(helper, Target):
            helper.sync(0.5)
    return outputs


@pytest.mark.parametrize(("script", "flags"), CASES)
def test_a_turn_reads_no_value_and_stays_on_its_device(script, flags):
    """A meta tensor has no values, so `.item()`, a branch or a data-dependent shape raises."""
    agent, replay = set_up(script, flags, META)
    state = tree_leaves((agent.state_dict(keep_vars=True), helper_states(agent)))
    with OneDevice() as first:
        turn(script, agent, replay)
    watch = Watch(agent, agent.update)
    with OneDevice() as second:
        turn(script, agent, replay)
    assert watch.obstacle() is None
    assert first.operations == second.operations
    assert any("_fused_adam" in str(operation) for operation in first.operations)
    # A graph holds addresses, so state must be changed in place.
    after = tree_leaves((agent.state_dict(keep_vars=True), helper_states(agent)))
    assert all(a is b for a, b in zip(state, after, strict=True) if torch.is_tensor(a))


@pytest.mark.parametrize(("script", "flags"), CASES)
def test_an_update_ends_the_same_in_the_least_likely_order_of_its_branches(script, flags):
    agent, replay = set_up(script, flags, torch.device("cpu"))
    batch, before = replay.sample(8), deepcopy(training_state(agent))
    torch.manual_seed(1)
    expected = deepcopy((tree_map(torch.detach, agent.update(batch)), training_state(agent)))
    load_training_state(agent, before)
    torch.manual_seed(1)
    with FakeCapture() as capture, Branches():
        logs = agent.update(batch)
    load_training_state(agent, before)
    assert capture.replay_latest_first() > 0
    assert_same_bits((logs, training_state(agent)), expected)


def training_state(agent):
    return agent.state_dict(), State(agent, "").save()["helpers"]


def load_training_state(agent, state):
    agent.load_state_dict(state[0])
    State(agent, "").load({"helpers": state[1]}, torch.device("cpu"))


def helper_states(agent):
    helpers = agents.helpers(agent).values()
    return [
        h if torch.is_tensor(h) else h.state_dict() for h in helpers if not isinstance(h, Target)
    ]


@needs_gpu
@pytest.mark.parametrize(("script", "flags"), CASES + BASELINE_CASES)
def test_graphed_training_equals_eager_training(script, flags, capsys):
    flags = tiny(script, flags | {"cuda": True, "train_frequency": 8, "anneal_lr": True})
    train(script, "eager", **flags, cuda_graphs=False)
    train(script, "graphed", **flags, cuda_graphs=True)
    assert "without a CUDA graph" not in "".join(capsys.readouterr())
    assert_same_run("eager", "graphed")


@needs_gpu
@pytest.mark.parametrize("script", [*AGENTS, *BASELINES[:3]])
def test_so_does_training_at_the_papers_sizes(script):
    """Kernels that take a while, and so would show a race between a graph's branches."""
    env_id = "Swimmer-v5" if script in ("sac_ddm", "sac_continuous") else "Breakout-v5"
    flags = {"env_id": env_id, "total_timesteps": 512, "learning_starts": 256, "num_envs": 4}
    flags |= {"buffer_size": 1000, "eval_episodes": 0, "target_network_frequency": 20}
    train(script, "eager", **flags, cuda_graphs=False)
    train(script, "graphed", **flags, cuda_graphs=True)
    assert_same_run("eager", "graphed")


@needs_gpu
@pytest.mark.parametrize(("script", "flags"), [CASES[0], CASES[3], *BASELINE_CASES[::3]])
def test_a_light_host_changes_no_result(script, flags):
    flags = tiny(script, flags | {"cuda": True, "train_frequency": 8})
    train(script, "usual", **flags)
    train(script, "light", **flags, light_host=True)
    assert_same_run("usual", "light")


@needs_gpu
@pytest.mark.parametrize("shape", [(5, 3), (5, 3, 7), (5, 3, 2, 4)])
def test_a_gpu_picks_the_same_actions_values(shape):
    outputs, action = torch.randn(shape), torch.tensor([2, 0, 1, 1, 2])
    outputs[0, 0] = -torch.inf
    assert_same_bits(of_action(outputs.cuda(), action.cuda()).cpu(), of_action(outputs, action))


@needs_gpu
@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_a_gpus_updates_are_a_cpus(script, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    flags = IMAGES | {"mixed_precision": False, "cuda_graphs": True}
    (on_cpu, replay), (on_gpu, _) = (
        set_up(script, flags, torch.device(d)) for d in ("cpu", "cuda")
    )
    load_training_state(on_gpu, training_state(on_cpu))
    for _ in range(8):
        batch = replay.sample(8)
        logs = on_gpu.update(batch._make(column.cuda() for column in batch))
        torch.testing.assert_close(
            logs, on_cpu.update(batch), rtol=0.02, atol=1e-4, check_device=False
        )


@needs_gpu
@pytest.mark.parametrize("script", ["os_c51_atari", "dqn_atari", "sac_ddm"])
def test_low_precision_stays_close_to_float32(script):
    losses = []
    for mixed in (True, False):
        agent, replay = set_up(script, IMAGES | {"mixed_precision": mixed}, CUDA)
        losses.append(turn(script, agent, replay)[1]["losses/loss"].item())
    assert losses[0] == pytest.approx(losses[1], rel=0.05, abs=1e-4)


@needs_gpu
@pytest.mark.parametrize(("script", "flags"), [CASES[0], CASES[3], *BASELINE_CASES])
def test_a_graphed_run_resumes_to_the_same_bits(script, flags):
    flags = tiny(script, flags | {"cuda": True, "cuda_graphs": True, "train_frequency": 8})
    train(script, "whole", **flags)
    train_until(250, script, "pieces", **flags)
    train(script, "pieces", **flags)
    assert_same_run("whole", "pieces")


@needs_gpu
@pytest.mark.parametrize("light_host", [False, True])
@pytest.mark.parametrize("env_id", ["Breakout-v5", "Reacher-v5"])
def test_a_gpus_buffer_holds_what_a_cpus_does_after_the_same_actions(env_id, light_host):
    """Its copies do not wait, and so could read memory that has since been used again."""
    flags = {"env_id": env_id, "num_envs": 16, "total_timesteps": 2048, "buffer_size": 1500}
    flags |= {"learning_starts": 256, "train_frequency": 4, "eval_episodes": 0}
    run = train("sac_ddm", **flags, light_host=light_host)
    envs = make_envs(run.args.task, 16, run.args.seed, actions=run.args.actions)
    replay = Replay(envs, Layout(envs, 1500, 1, (0,)), run.args.gamma, torch.device("cpu"))
    for action in read_checkpoint("run")["envs"]["actions"].numpy():
        replay.add(envs.step(action))
    ids = torch.tensor(replay.ids)
    assert_same_bits(run.replay.fetch(ids)[:5], replay.fetch(ids)[:5])


@needs_gpu
def test_a_gpus_run_evaluates_with_no_word_of_graphs(capsys):
    train("dqn_atari", **TINY | {"cuda": True, "cuda_graphs": True, "eval_episodes": 12})
    assert len(series("run", "eval/episodic_return")) == 12
    assert "CUDA graph" not in capsys.readouterr().out


@needs_gpu
def test_a_run_moves_between_gpu_and_cpu():
    train_until(200, "sac_ddm", **TINY | {"cuda": True})
    train_until(300, "sac_ddm", **TINY)
    run = train("sac_ddm", **TINY | {"cuda": True})
    assert series("run", "charts/updates")[-1] == 300 // 8
    assert_same_bits(read_model("run"), agents.weights(run.agent))
    assert all(tensor.device.type == "cpu" for tensor in read_model("run").values())


@needs_gpu
def test_a_buffer_too_large_for_the_gpu_stays_on_the_host(monkeypatch):
    monkeypatch.setattr(launch, "GPU_WORKING_MEMORY", 2**60)
    run = train("sac_ddm", **IMAGES | {"cuda": True, "cuda_graphs": True})
    assert not run.replay.frames.is_cuda
    assert all(column.is_cuda for column in run.replay.sample(4))
