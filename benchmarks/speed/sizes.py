"""Each agent's speed at both ends of what users vary, under `--preset paper`."""

from dataclasses import dataclass
from typing import Annotated

from benchmarks import markdown
from benchmarks.speed.timing import steps_per_second
from cleanrl_style.args import Positive, one_of
from cleanrl_style.flags import parse_flags

VALUE = ("os_c51_atari", "c51_atari", "dqn_atari")
BASELINES = ("rainbow_atari", "qrdqn_atari", "iqn_atari", "pqn_atari")
BUCKETS = ("sac_ddm", "sac_gumbel")
DISCRETE = (*BUCKETS, "sac_discrete")
# What varies: its flag, the small and the large value, and the scripts on each task.
AXES: dict[str, tuple[tuple[str, str, str], dict[str, tuple[str, ...]]]] = {
    "envs": (
        ("--num-envs", "1", "64"),
        {
            "--env-id Breakout-v5": VALUE + DISCRETE,
            "--env-id CartPole-v1": VALUE + DISCRETE,
            "--env-id Reacher-v5": ("sac_continuous",),
        },
    ),
    "atoms": (
        ("--n-atoms", "4", "201"),
        {"--env-id Breakout-v5": VALUE[:2], "--env-id CartPole-v1": VALUE[:2]},
    ),
    "actions": (("--env-id", "Freeway-v5", "Boxing-v5"), {"": ("os_c51_atari", "sac_ddm")}),
    "baselines": (("--num-envs", "1", "64"), {"--env-id CartPole-v1": BASELINES}),
    "priorities": (("--buffer-size", "2e4", "1e6"), {"--env-id CartPole-v1": BASELINES[:1]}),
    "encoders": (("--encoder", "small", "impala"), {"--env-id Breakout-v5": VALUE[:1]}),
    "bodies": (("--env-id", "Reacher-v5", "Humanoid-v5"), {"": (*BUCKETS, "sac_continuous")}),
}


@dataclass
class Options:
    only: Annotated[tuple[str, ...], one_of(AXES)] = tuple(AXES)
    """what to vary"""
    seconds: Positive = 2
    """of each timing"""


def main(options: Options) -> None:
    print(markdown.table(["Script", "Flags", "Steps/s at the first", "At the second"]))
    for (flag, *ends), tasks in (AXES[name] for name in options.only):
        for task, scripts in tasks.items():
            for script in scripts:
                speeds = [
                    f"{steps_per_second(script, [*task.split(), flag, end], options.seconds):,.0f}"
                    for end in ends
                ]
                flags = f"{task} {flag} {{{','.join(ends)}}}".strip()
                print(markdown.row([f"`{script}`", f"`{flags}`", *speeds]), flush=True)


if __name__ == "__main__":
    main(parse_flags(Options, description=__doc__))
