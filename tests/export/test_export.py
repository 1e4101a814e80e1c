import json
import sys
from pathlib import Path

import pytest
import torch
from support import TINY, TINY_ATARI, refused, run_process, script_path, snapshot, train
from torch import nn

from cleanrl_style import load
from cleanrl_style.commands.export import main as export

PICTURES = TINY_ATARI | {"env_id": "toy_envs:Pictures-v0", "mixed_precision": False}
SHORT = {"total_timesteps": 120}


def observations(policy, count):
    shape = (count, *policy.observations.shape)
    if policy.observations.is_image:
        return (torch.rand(shape) * torch.rand(count, 1, 1, 1) * 256).byte()
    return 3 * torch.randn(shape)


def played(policy, obs):
    torch.manual_seed(0)
    with torch.no_grad():
        return torch.from_numpy(policy.actions.decode(policy.agent.play(obs).numpy(), len(obs)))


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("dqn_atari", PICTURES | {"encoder": "impala"}),
        ("os_c51_atari", PICTURES | {"encoder": "small"}),
        ("qrdqn_atari", TINY),
        ("iqn_atari", TINY),
        ("rainbow_atari", TINY),
        ("pqn_atari", {"env_id": "toy_envs:Pictures-v0", "num_envs": 4, "eval_episodes": 0}),
        ("sac_ddm", TINY | {"env_id": "Reacher-v5"}),
        ("sac_gumbel", TINY),
        ("sac_discrete", TINY),
        ("sac_continuous", TINY | {"env_id": "Pendulum-v1"}),
    ],
)
def test_a_policy_plays_the_agents_actions_in_any_batch(script, flags):
    train(script, **flags | SHORT | {"mixed_precision": False})
    export(["run"])
    policy, exported = load("run"), torch.export.load("run/policy.pt2").module()
    for count in (1, 7, 300):
        obs = observations(policy, count)
        torch.manual_seed(0)
        torch.testing.assert_close(exported(obs), played(policy, obs))
    if policy.observations.is_image:
        with pytest.raises(RuntimeError, match="dtype"):
            exported(obs.float())
    else:
        torch.manual_seed(0)
        torch.testing.assert_close(exported(obs.double()), played(policy, obs))


def test_a_snapshot_plays_in_a_process_without_this_package():
    train("dqn_atari", **TINY, snapshot_frequency=200, learning_rate=0.1)
    export(["run", "--step", "2e2", "--out", "new/folder"])
    obs = observations(policy := load("run", step=200), 500)
    torch.save(obs, "obs.pt")
    program = """
import sys
sys.modules.update(dict.fromkeys(["cleanrl_style", "envpool", "gymnasium"]))
import torch
about = {"about.json": ""}
policy = torch.export.load("new/folder/policy-step-200.pt2", extra_files=about).module()
torch.manual_seed(0)
torch.save((policy(torch.load("obs.pt")), about["about.json"]), "result.pt")
"""
    process = run_process([sys.executable, "-c", program])
    assert process.returncode == 0, process.stdout
    actions, about = torch.load("result.pt")
    assert actions.equal(played(policy, obs)) and not actions.equal(played(load("run"), obs))
    assert {"env_id": "CartPole-v1", "step": 200}.items() <= json.loads(about).items()


@pytest.mark.parametrize(
    ("play", "cause"),
    [
        ("return self.act(obs, 0.5 if obs.sum() > 0 else 0.0)", "cannot trace"),
        ("return self.act(obs, float(random.random() < 1e-9))", "cannot trace|generator"),
        ("CALLS.append(1); return self.act(obs, float(len(CALLS) > 10**6))", "keeps state"),
        ("return (self.act(obs, 0) + int(torch.compiler.is_compiling())) % 2", "other actions"),
    ],
)
def test_a_fork_that_would_play_otherwise_is_refused(play, cause):
    source = script_path("dqn_atari").read_text()
    source = source.replace("return self.act(obs, EVALUATION_EPSILON)", play)
    Path("fork.py").write_text(f"import random\nCALLS = []\n{source}")
    train("fork.py", **TINY | SHORT)
    before = snapshot("run")
    with refused(cause):
        export(["run"])
    assert snapshot("run") == before


def test_a_bad_destination_is_refused_and_nothing_is_lost():
    train("dqn_atari", **TINY | SHORT)
    before = snapshot("run")
    for out, cause in [
        ("run/model.pt", "replaces only"),
        ("policy.onnx", "must end in .pt2"),
        ("run/config.json/policy.pt2", "cannot write"),
        ("x" * 300, "cannot write"),
    ]:
        with refused(cause):
            export(["run", "--out", out])
    assert snapshot("run") == before


@pytest.mark.parametrize(("script", "hidden"), [("dqn_atari", ()), ("c51_atari", (16,))])
def test_weights_load_into_cleanrls_nature_cnn(script, hidden):
    train(script, **TINY_ATARI | SHORT | {"hidden_sizes": hidden}, mixed_precision=False)
    export(["run", "--format", "nature-cnn", "--out", "weights.pt"])
    obs = observations(policy := load("run"), 5)
    expected = policy.agent.online(obs).flatten(1)
    network = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, stride=4), nn.ReLU(), nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        *([nn.Linear(512, 16), nn.ReLU()] if hidden else []),
        nn.Linear(16 if hidden else 512, expected.shape[1]),
    )
    network.load_state_dict(torch.load("weights.pt"))
    torch.testing.assert_close(network(obs / 255), expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (TINY, "on images"),
        (PICTURES | {"encoder": "small"}, "--encoder small"),
        (PICTURES | {"layer_norm": True}, "layer norm"),
    ],
)
def test_other_networks_are_no_nature_cnn(flags, cause):
    train("dqn_atari", **flags | SHORT)
    with refused(cause):
        export(["run", "--format", "nature-cnn"])
