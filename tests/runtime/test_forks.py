"""A copied and edited script is as good as ours."""

from pathlib import Path

from support import (
    TINY,
    assert_same_run,
    command,
    fork,
    read_checkpoint,
    read_config,
    refused,
    run_process,
    script_path,
    series,
    train,
    train_until,
)


def test_a_copy_trains_beside_the_users_own_modules():
    script = fork()
    for name in ("wrappers", "agents"):
        Path(f"elsewhere/{name}.py").write_text("raise SystemExit('the wrong module')")
    process = run_process(command(script, **TINY))
    assert process.returncode == 0, process.stdout
    assert read_config("run")["args"]["exp_name"] == "mine"
    train("dqn_atari", "ours", **TINY)
    assert_same_run("ours", "run")


ADDITIONS = """
import random

import numpy as np


@dataclass(kw_only=True)
class Args(Args):
    noise: Share = 0.5


class Agent(Agent):
    def __init__(self, args, envs):
        super().__init__(args, envs)
        self.noise, self.total = args.noise, torch.zeros(())
        self.bonus = torch.nn.Parameter(torch.ones(()))
        self.plain_adam = torch.optim.Adam([self.bonus], 0.01)

    def update(self, batch):
        self.total += self.noise * (random.random() + np.random.rand())
        self.plain_adam.zero_grad()
        (self.bonus - self.total).square().backward()
        self.plain_adam.step()
        logs = super().update(batch._replace(reward=batch.reward + self.bonus.detach()))
        return {**logs, "charts/bonus": self.bonus}


def main("""


def test_a_forks_own_flags_state_and_random_draws_resume():
    script = fork(("\ndef main(", ADDITIONS))
    train(script, "unbroken", **TINY)
    for step in (150, 250):
        train_until(step, script, **TINY)
    with refused("--noise was 0.5"):
        train(script, **TINY, noise=0.1)
    train(script, **TINY)
    assert series("run", "charts/bonus") == series("unbroken", "charts/bonus") != []
    assert series("run", "losses/loss") == series("unbroken", "losses/loss")


def test_annealing_reaches_a_forks_torch_optimizer():
    run = train(fork(("\ndef main(", ADDITIONS)), **TINY, anneal_lr=True)
    assert abs(run.agent.plain_adam.param_groups[0]["lr"] - 0.01 * 4 / 200) < 1e-12


def test_a_fork_of_the_loop_alone_is_its_own_script():
    source = script_path("dqn_atari").read_text()
    imports = "from cleanrl_style.agents.dqn_atari import *\n"
    Path("loop.py").write_text(imports + source[source.index("def main(") :])
    train("loop.py", **TINY)
    assert read_config("run")["script"] == "loop.py"


def test_a_fork_that_does_not_use_our_replay_still_gets_its_learning_steps():
    edits = ("replay.add(envs.recv())", "envs.recv()"), ("run.log(agent.update(", "(lambda: (")
    train_until(200, script := fork(*edits), **TINY)
    train(script, **TINY)
    assert series("run", "charts/target_syncs")[-1] == 6


def test_state_that_would_not_load_is_refused_at_its_first_checkpoint():
    edit = "self.adam.state_dict = lambda: {'mean': __import__('numpy').zeros(2)}"
    script = fork(("\n    @torch.no_grad()", f"        {edit}\n\n    @torch.no_grad()"))
    with refused(r"agent.adam.state_dict\(\) may hold only"):
        train(script, **TINY, checkpoint_frequency=8)
    assert not Path("run/checkpoint.pt").exists()


def test_an_edit_in_mid_run_keeps_both_versions():
    train_until(200, script := fork(), **TINY)
    first = Path(script).read_text()
    train(fork(("F.mse_loss", "F.huber_loss")), **TINY)
    assert Path("run/mine.py.until-step-200").read_text() == first
    assert Path("run/mine.py").read_text() == Path(script).read_text() != first


def test_an_edit_that_the_checkpoint_does_not_fit_is_refused():
    train_until(200, fork(), **TINY)
    with refused("does not fit this script"):
        train(fork(("\ndef main(", ADDITIONS)), **TINY)
    assert read_checkpoint("run")["counters"]["global_step"] == 200


def test_a_loop_that_skips_a_step_is_stopped():
    with refused("each turn of the loop"):
        train(fork(("replay.add(envs.recv())", "pass")), **TINY)
