"""Memory and update speed as OS-C51's million-step buffer fills, and then wraps around.

Real Breakout steps are added over and over, which takes seconds where playing would take an hour.
"""

import itertools
import time

import psutil

from benchmarks import markdown
from cleanrl_style.agents.os_c51_atari import Agent, Args
from cleanrl_style.flags import parse
from cleanrl_style.run import Run

UPDATES = 100


def main() -> None:
    run = Run(args := parse(Args), Agent)
    steps = []
    for _ in range(200):
        run.envs.send(run.agent.act(run.envs.obs, 1.0))
        steps.append(run.envs.recv())
    steps = steps[-20:]  # by now, lives end as often as they do in random play
    added, endless = 0, itertools.cycle(steps)
    print(markdown.table(["Steps added", "Transitions held", "Process GB", "ms an update"]))
    for share in (0.1, 1.1, 2):
        while added < share * args.buffer_size:
            step = next(endless)
            run.envs.inner.obs, run.envs.inner.lengths[:] = step.obs, 0  # as if it had just come
            run.replay.add(step)
            added += args.num_envs
        start = time.perf_counter()
        for _ in range(UPDATES):
            run.agent.update(run.replay.sample(args.batch_size))
        milliseconds = (time.perf_counter() - start) / UPDATES * 1000
        gigabytes = psutil.Process().memory_info().rss / 1e9
        cells = f"{added:,}", f"{len(run.replay):,}", f"{gigabytes:.2f}", f"{milliseconds:.1f}"
        print(markdown.row(cells))


if __name__ == "__main__":
    main()
