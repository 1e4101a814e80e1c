"""Run a sweep on this machine, as many runs at once as its cores, memory and GPUs hold."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import torch

from cleanrl_style.compute import claims
from cleanrl_style.compute.device import check_gpu, visible_gpus
from cleanrl_style.compute.hardware import cores, free_memory
from cleanrl_style.runtime import launch
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.sweep.plan import PROCESS_MEMORY, SweepRun
from cleanrl_style.sweep.processes import start, stop
from cleanrl_style.sweep.status import Status, has_ended, is_running
from cleanrl_style.wrappers.errors import UserError

CUDA_MEMORY = 1_500_000_000  # allowed for CUDA's libraries on the host
CUDA_CONTEXT = 600_000_000
GPU_MEMORY = CUDA_CONTEXT + launch.GPU_WORKING_MEMORY


class Share(NamedTuple):
    """What one run holds from its start to its end."""

    threads: int
    memory: int
    gpu: str | None = None
    gpu_memory: int = 0


@dataclass
class Machine:
    """Measured once, before any run starts: a new buffer takes its pages only as it fills."""

    cores: int
    memory: int
    gpus: dict[str, int]
    """Free bytes, by each GPU's name in CUDA_VISIBLE_DEVICES."""

    def place(self, run: SweepRun, threads: int, taken: list[Share]) -> Share | None:
        """The run's share, if it fits beside those taken."""
        share = Share(threads, PROCESS_MEMORY + run.replay_bytes)
        if run.args.cuda and self.gpus:
            fits = launch.fits_on_gpu(run.replay_bytes, max(self.gpus.values()) - CUDA_CONTEXT)
            needed = GPU_MEMORY + run.replay_bytes * fits
            held = {gpu: [s.gpu_memory for s in taken if s.gpu == gpu] for gpu in self.gpus}
            roomy = [gpu for gpu, free in self.gpus.items() if sum(held[gpu]) + needed <= free]
            if not roomy:
                return None
            emptiest = min(roomy, key=lambda gpu: len(held[gpu]))
            on_host = PROCESS_MEMORY + CUDA_MEMORY + run.replay_bytes * (not fits)
            share = Share(threads, on_host, emptiest, needed)
        after = [*taken, share]
        has_cores = not taken or sum(s.threads for s in after) <= self.cores
        return share if has_cores and sum(s.memory for s in after) <= self.memory else None

    def threads(self, runs: list[SweepRun], jobs: int) -> dict[SweepRun, int]:
        """A core each, and more only where fewer runs than cores can go at once."""
        together: list[Share] = []
        for run in sorted(runs, key=lambda run: run.replay_bytes):
            if run.args.cuda and self.gpus and max(self.gpus.values()) < GPU_MEMORY:
                raise UserError(
                    f"no GPU has the {GPU_MEMORY / 1e9} GB free that a run needs: see --no-cuda"
                )
            if not self.place(run, 1, []):
                raise UserError(
                    f"{run.name} does not fit in the free memory: its replay buffer alone takes "
                    f"{run.replay_bytes / 1e9:.1f} GB. Lower --buffer-size"
                )
            if len(together) < jobs and (share := self.place(run, 1, together)):
                together.append(share)
        each = self.cores // len(together)
        return {run: run.args.num_threads or self._useful_threads(run, each) for run in runs}

    def _useful_threads(self, run: SweepRun, each: int) -> int:
        if run.args.cuda and self.gpus:
            return each  # they step the environments
        threads = launch.threads_for(run.args, run.stored, torch.device("cpu"))
        return threads if run.stored else min(threads, each)  # a resumed run keeps its bits


def this_machine(cuda: bool) -> Machine:
    gpus = {}
    if cuda and visible_gpus():
        # In another process, as asking leaves a CUDA context on each GPU.
        ask = f"from {__name__} import free_on_gpus; print(free_on_gpus())"
        answer = subprocess.run([sys.executable, "-P", "-c", ask], stdout=subprocess.PIPE)
        if answer.returncode:
            raise UserError("a GPU cannot be used, as above. CUDA_VISIBLE_DEVICES chooses others")
        free = json.loads(answer.stdout)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else map(str, range(len(free)))
        gpus = dict(zip(names, free, strict=False))
    return Machine(cores(), free_memory(), gpus)


def free_on_gpus() -> list[int]:
    for index in range(visible_gpus()):
        check_gpu(index)
    return [torch.cuda.mem_get_info(index)[0] for index in range(visible_gpus())]


def run_here(runs: list[SweepRun], jobs: int) -> None:
    with closing(StopRequest()) as request, closing(Status(runs)) as status:
        while runs and not request.signal:
            runs = _await_others(runs, status, request)
            if runs and not request.signal:
                runs = _run(runs, jobs or len(runs), status, request)
        if request.signal:
            say("Stopped. The same command resumes.")
            request.exit()


def _await_others(runs: list[SweepRun], status: Status, request: StopRequest) -> list[SweepRun]:
    """Wait for runs that a killed sweep left alive, and return those that are still to do.

    What they hold of the machine is not known, so it is measured once they have ended.
    """
    runs, live = list(runs), [run for run in runs if is_running(run)]
    for run in live:
        say(f"running {run.name}, in another process: waiting for it")
    while live and not request.signal:
        time.sleep(1)
        status.show(live)
        for run in [run for run in live if not is_running(run)]:
            live.remove(run)
            if has_ended(run):
                runs.remove(run)
                status.ended(run)
    if live:
        say(f"{len(live)} run(s) that this command did not start go on.")
    return runs


def _run(runs: list[SweepRun], jobs: int, status: Status, request: StopRequest) -> list[SweepRun]:
    """Returns the runs that another process took meanwhile."""
    machine = this_machine(any(run.args.cuda for run in runs))
    waiting = machine.threads(runs, jobs)
    running: dict[subprocess.Popen[bytes], tuple[SweepRun, Share]] = {}
    elsewhere = []

    def start_what_fits() -> None:
        for run, threads in list(waiting.items()):
            taken = [share for _, share in running.values()]
            has_turn = len(running) < jobs and not request.signal
            if has_turn and (share := machine.place(run, threads, taken)):
                visible = {"CUDA_VISIBLE_DEVICES": share.gpu} if share.gpu else {}
                variables = {"OMP_NUM_THREADS": str(threads), claims.SETTLED: "1", **visible}
                del waiting[run]
                try:
                    running[start(run.command(threads), run.log, variables)] = run, share
                except OSError as error:
                    status.ended(run, f": {error}")
                    continue
                where = f", GPU {share.gpu}" if share.gpu else ""
                say(f"started {run.name}, {threads} thread(s){where}")

    try:
        start_what_fits()
        while running and not request.signal:
            time.sleep(0.1)
            ended = [child for child in running if child.poll() is not None]
            if ended and not request.signal:
                for child in ended:
                    run, _ = running.pop(child)
                    if is_running(run):
                        elsewhere.append(run)
                    else:
                        code = child.returncode
                        status.ended(run, f", exit status {code}" if code else "")
                start_what_fits()
            status.show(run for run, _ in running.values())
    finally:
        stop(list(running))
    return elsewhere
