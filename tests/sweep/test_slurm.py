"""Sweeps on a real one-node Slurm, which these tests start on 127.0.0.1 and stop again.

They need root and Debian's slurmctld, slurmd, slurm-client and munge, and run with TEST_SLURM=1.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import TINY, argv, assert_same_run, refused, script_path, started, train

from cleanrl_style.commands.sweep import main
from cleanrl_style.runtime.folder import read_json
from cleanrl_style.sweep import slurm as sweep_slurm
from cleanrl_style.sweep.slurm_job import queue

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_SLURM"), reason="set TEST_SLURM=1")

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
JobRequeue=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=grace Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=300
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""

# DQN, but it idles at each step that a file `pause-STEP` names, and seed 13 crashes.
PAUSE = """\
        assert args.seed != 13, "unlucky"
        while os.path.exists(f"pause-{run.step}") and not run._stop.signal:
            open(f"paused-{run.step}-{args.seed}", "w").close(), time.sleep(0.1)
        envs.send("""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, queue()
        time.sleep(0.5)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home.chmod(0o755)
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = [a.getsockname()[1], b.getsockname()[1]]
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIG.format(host=host, home=home, ports=ports))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setattr(sweep_slurm, "POLL_SECONDS", 1)

        def daemon(*words):
            process = stack.enter_context(subprocess.Popen(words))
            stack.callback(process.terminate)

        slurm("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        daemon("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        until((home / "munge.socket").exists)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
        yield


@pytest.fixture(autouse=True)
def _fork_and_empty_queue():
    source = script_path("dqn_atari").read_text().replace("        envs.send(", PAUSE)
    Path("fork.py").write_text(source.replace("import torch\n", "import os, time, torch\n"))
    yield
    slurm("scancel", "--me")
    until(lambda: not queue())


def sweep(*words, **flags):
    main(["fork.py", *argv(**TINY | flags, sweep_dir="my sweep"), "--slurm", *words])


def folder(seed=1):
    return next(Path("my sweep").glob(f"*seed={seed}"))


def job(seed=1):
    return read_json(folder(seed) / "slurm.json")["job"]


def start_again_soon(job_id):
    """Slurm delays a requeued job. With no delay at all, slurmd rejects its credential."""
    until(lambda: queue()[job_id].startswith("PENDING"))
    slurm("scontrol", "update", f"JobId={job_id}", "StartTime=now+3")


def preempt():
    slurm("sbatch", "--partition=high", "--cpus-per-task=2", "--mem=1M", "--wrap=true")


def test_an_array_is_preempted_times_out_and_ends_with_the_same_bits(capsys):
    for step in (120, 240):
        Path(f"pause-{step}").touch()
    sweep("--no-wait", seed=(1, 13))
    ours = job()
    assert job(13) == ours.replace("_0", "_1")
    until(lambda: Path("paused-120-1").exists() and job(13) not in queue())
    sweep("--no-wait")
    assert "1 already in Slurm's queue" in capsys.readouterr().out
    assert list(queue()) == [ours]

    preempt()
    until(lambda: "Stopped at step 124" in (folder() / "output.log").read_text())
    Path("pause-120").unlink()
    start_again_soon(ours)
    until(Path("paused-240-1").exists)
    slurm("scontrol", "update", f"JobId={ours}", "TimeLimit=2")  # so Slurm soon sends its warning
    until(lambda: "Stopped at step 244" in (folder() / "output.log").read_text())
    Path("pause-240").unlink()
    start_again_soon(ours)
    slurm("scontrol", "update", f"JobId={ours}", "TimeLimit=60")

    with refused("1 of 2 runs failed"):
        sweep(seed=(1, 13))
    assert "AssertionError: unlucky" in capsys.readouterr().out
    assert job() == ours
    assert "Resuming from step 244" in (folder() / "output.log").read_text()
    train("fork.py", "unbroken", **TINY)
    assert_same_run(folder(), "unbroken")


def test_grace_time_requeues_and_scancel_does_not():
    for step in (120, 240):
        Path(f"pause-{step}").touch()
    sweep("partition=grace", "--no-wait")
    until(Path("paused-120-1").exists)
    preempt()
    start_again_soon(job())
    Path("pause-120").unlink()
    until(Path("paused-240-1").exists)
    slurm("scancel", "--me", "--name=my-sweep")
    until(lambda: not queue())
    assert "Stopped at step 244" in (folder() / "output.log").read_text()


def test_ctrl_c_leaves_jobs_queued_and_a_larger_total_follows_them():
    words = [sys.executable, "-m", "cleanrl_style", "sweep", "fork.py", *argv(**TINY)]
    with started([*words, "--sweep-dir", "my sweep", "--slurm", "hold"]) as process:
        next(line for line in process.stdout if "1 PENDING (JobHeldUser)" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 128 + signal.SIGINT
    slurm("scontrol", "release", job())
    sweep(total_timesteps=800)
    assert read_json(folder() / "result.json")["global_step"] == 800


def test_what_sbatch_refuses_is_named():
    with refused("(?i)invalid partition"):
        sweep("partition=none")
