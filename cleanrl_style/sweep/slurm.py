"""Run a sweep as Slurm job arrays. Outcomes are read from the runs' folders, never from pickles."""

import math
import os
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock
from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError
from submitit.helpers import clean_env

from cleanrl_style.runtime.folder import read_json, write_json
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.sweep.local import CUDA_MEMORY
from cleanrl_style.sweep.plan import PROCESS_MEMORY, SweepRun, safe_text
from cleanrl_style.sweep.slurm_job import Job, queue
from cleanrl_style.sweep.status import Status, has_ended
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import has_images

ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001
MAX_REQUEUES = 50  # ends a job whose time limit is too short to get anywhere
POLL_SECONDS = 15
RESERVED = ("array", "signal", "output", "error", "nodes", "ntasks", "ntasks_per_node")
# How to reach the cluster, and defaults such as SBATCH_ACCOUNT. No job sets these for itself.
USERS_OWN = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")


def run_on_slurm(
    runs: list[SweepRun], directory: Path, words: Sequence[str], jobs: int, wait: bool
) -> None:
    options = sbatch_options(words)
    if not shutil.which("sbatch"):
        raise UserError("--slurm needs sbatch, which is not on the PATH")
    if re.search(r"[%\\'\n]", str(directory)):
        raise UserError(f"Slurm cannot write to {directory}: choose a path without % \\ or '")
    while runs:
        _submit_missing(runs, directory, options, jobs)
        # Queued earlier with other flags, such as fewer steps, these need a second job.
        outdated = [run for run in runs if job_record(run)["words"] != run.words]
        if not wait:
            if outdated:
                say(f"{len(outdated)} are queued with earlier flags: repeat this when they end")
            return
        _wait(runs, directory)
        runs = [run for run in outdated if not has_ended(run)]


def sbatch_options(words: Sequence[str]) -> dict[str, Any]:
    # submitit does not see this time, so it counts each requeue that it makes as a timeout.
    options: dict[str, Any] = {"time": "4:00:00", "requeue": True}
    for word in words:
        if not (match := re.fullmatch(r"([a-z][a-z_-]*)(?:=(.+))?", word)):
            raise UserError(f"--slurm takes sbatch's options as NAME=VALUE, not {word!r}")
        if (name := match[1].replace("-", "_")) in RESERVED:
            raise UserError(f"--slurm {match[1]} is set by the sweep")
        options[name] = match[2] or True
    if not re.fullmatch(r"[1-9][0-9]*", str(options.get("cpus_per_task", 1))):
        raise UserError("--slurm cpus-per-task must be a whole number, 1 or more")
    return options


def job_record(run: SweepRun) -> dict[str, Any]:
    """The run's latest job: its id, flags and log."""
    return read_json(path) if (path := _record_path(run)).exists() else {}


def _record_path(run: SweepRun) -> Path:
    return run.folder.path / "slurm.json"


def _submit_missing(
    runs: list[SweepRun], directory: Path, options: dict[str, Any], jobs: int
) -> None:
    # Neither a second sweep nor Ctrl-C may come between a submission and its record.
    with FileLock(directory / ".lock"), closing(StopRequest()) as request:
        try:
            queued = queue()
        except subprocess.CalledProcessError as error:
            raise UserError(f"squeue failed: {error.stderr.strip()}") from None
        missing = [run for run in runs if job_record(run).get("job") not in queued]
        if len(missing) < len(runs):
            say(f"{len(runs) - len(missing)} already in Slurm's queue")
        arrays = defaultdict(list)  # an array's jobs all ask for the same
        for run in missing:
            arrays[_needs(run, options)].append(run)
        for (cpus, gigabytes), alike in arrays.items():
            for first in range(0, len(alike), ARRAY_SIZE):
                executor = SlurmExecutor(directory / "slurm", max_num_timeout=MAX_REQUEUES)
                executor.update_parameters(
                    job_name=safe_text(directory.name),
                    ntasks_per_node=1,
                    cpus_per_task=cpus,
                    srun_args=[f"--cpus-per-task={cpus}"],  # Slurm 22.05's srun does not inherit it
                    mem=None
                    if any(name.startswith("mem") for name in options)
                    else f"{gigabytes}G",
                    array_parallelism=jobs or ARRAY_SIZE,
                    stderr_to_stdout=True,
                    additional_parameters=options,
                )
                _submit(executor, alike[first : first + ARRAY_SIZE], cpus)
        if request.signal:
            _leave(directory, request)


def _needs(run: SweepRun, options: dict[str, Any]) -> tuple[int, int]:
    cpus = options.get("cpus_per_task") or run.args.num_threads
    memory = PROCESS_MEMORY + CUDA_MEMORY + run.replay_bytes
    return int(cpus or (4 if has_images(run.args.task) else 1)), math.ceil(memory / 2**30)


def _submit(executor: SlurmExecutor, runs: list[SweepRun], cpus: int) -> None:
    tasks = [Job(run.command(run.args.num_threads or cpus), run.log) for run in runs]
    try:
        with _outside_any_job():
            submitted = executor.submit_array(tasks)
    except FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from None
    for run, job in zip(runs, submitted, strict=True):
        run.folder.path.mkdir(exist_ok=True)
        record = {"job": job.job_id, "words": run.words, "log": job.paths.stdout}
        write_json(_record_path(run), record)
    say(f"submitted {len(runs)} run(s) as job {submitted[0].job_id.partition('_')[0]}")


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Under salloc or in a job, sbatch would hand that job's memory and cores to the new ones."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(USERS_OWN)}
    with clean_env(["CUDA_VISIBLE_DEVICES"] if "SLURM_JOB_ID" in os.environ else []):
        os.environ.update(kept)
        yield


def _wait(runs: list[SweepRun], directory: Path) -> None:
    jobs, shown = {run: job_record(run)["job"] for run in runs}, ""
    with closing(StopRequest()) as request, closing(Status(runs)) as status:
        while not request.signal:
            try:
                queued = queue()
                for run in [run for run, job in jobs.items() if job not in queued]:
                    del jobs[run]
                    if job_record(run)["words"] == run.words or has_ended(run):
                        status.ended(run)
                if not jobs:
                    return
                states = Counter(queued[job] for job in jobs.values())
                line = ", ".join(f"{n} {state}" for state, n in sorted(states.items()))
                if running := [run for run, job in jobs.items() if queued[job] == "RUNNING"]:
                    status.show(running)
            except subprocess.CalledProcessError as error:  # a busy controller times out
                line = f"squeue failed, and will be asked again: {error.stderr.strip()}"
            if line != shown:
                say(shown := line)
            deadline = time.monotonic() + POLL_SECONDS
            while time.monotonic() < deadline and not request.signal:
                time.sleep(0.1)
        _leave(directory, request)


def _leave(directory: Path, request: StopRequest) -> NoReturn:
    say(f"The jobs go on. To stop them: scancel --me --name={safe_text(directory.name)}")
    request.exit()
