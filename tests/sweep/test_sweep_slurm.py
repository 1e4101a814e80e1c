"""What a sweep asks of Slurm, with stand-ins for its commands. test_slurm.py has the real ones."""

import os
from pathlib import Path

import pytest
from support import refused

from cleanrl_style.commands.sweep import main
from cleanrl_style.sweep import slurm

COMMANDS = {
    "sbatch": 'echo >>ids; env >env; n=$(wc -l <ids); cp "$1" job$n; echo "Submitted batch job $n"',
    "squeue": "cat queue",
    "srun": "false",
}


@pytest.fixture(autouse=True)
def _stand_ins(tmp_path, monkeypatch):
    for name, body in COMMANDS.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    Path("queue").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def sweep(line):
    main(f"dqn_atari {line}".split())
    return [
        {row.removeprefix("#SBATCH --") for row in job.read_text().splitlines()}
        for job in sorted(Path().glob("job*"))
    ]


def test_an_array_for_each_size_of_run():
    pong, cartpole = sweep("--env-id Pong-v5 CartPole-v1 --seed 1 2 3 --jobs 2 --slurm --no-wait")
    assert pong >= {"array=0-2%2", "cpus-per-task=4", "mem=10G", "requeue", "time=4:00:00"}
    assert cartpole >= {"array=0-2%2", "cpus-per-task=1", "mem=3G", "signal=USR2@90"}


def test_the_users_options_win():
    options = "gres=gpu:a100:1 time=1-00 mem-per-cpu=2G cpus-per-task=6 exclusive"
    (job,) = sweep(f"--env-id CartPole-v1 --no-wait --slurm {options}")
    assert job >= {*options.split()}
    assert not any(row.startswith(("mem=", "time=4", "time=5")) for row in job)


def test_only_runs_that_left_the_queue_are_submitted_again(monkeypatch):
    monkeypatch.setattr(slurm, "ARRAY_SIZE", 3)
    line = "--env-id CartPole-v1 --seed 1 2 3 4 5 --slurm --no-wait"
    assert len(sweep(line)) == 2
    Path("queue").write_text("1_0|RUNNING (None)\n1_2|PENDING (BeginTime)\n2_1|COMPLETING (None)\n")
    assert "array=0-1%2" in sweep(line)[2]
    records = sorted(Path("runs/sweep").glob("*/slurm.json"))
    assert ['"job": "3_' in path.read_text() for path in records] == [0, 1, 0, 1, 0]


def test_an_allocations_variables_do_not_reach_the_new_jobs(monkeypatch):
    inherited = ["SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "CUDA_VISIBLE_DEVICES"]
    users = ["SLURM_CONF", "SBATCH_ACCOUNT"]
    for name in inherited + users:
        monkeypatch.setenv(name, "1")
    sweep("--env-id CartPole-v1 --slurm --no-wait")
    seen = {line.partition("=")[0] for line in Path("env").read_text().splitlines()}
    assert seen & {*inherited, *users} == {*users}
    assert os.environ["SLURM_JOB_ID"] == "1"


def test_a_job_that_ends_with_no_result_is_a_failure():
    with refused("1 of 1 runs failed"):
        sweep("--env-id CartPole-v1 --slurm")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--slurm array=1-3", "set by the sweep"),
        ("--slurm 4", "NAME=VALUE"),
        ("--slurm cpus-per-task=many", "whole number"),
        ("--slurm --sweep-dir 100%j", "without %"),
    ],
)
def test_bad_options_submit_nothing(words, message):
    with refused(message):
        sweep(f"--env-id CartPole-v1 {words}")
    assert not Path("ids").exists()


def test_nothing_is_submitted_while_the_queue_is_unknown():
    Path("queue").unlink()
    with refused("squeue failed: cat"):
        sweep("--env-id CartPole-v1 --slurm")
    assert not Path("ids").exists()
