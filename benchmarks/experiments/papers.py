"""The two papers' tasks and methods, at a CPU's scale and at the papers' own."""

from typing import Literal

from benchmarks.experiments.recorded import Cell

Scale = Literal["pilot", "cpu", "paper"]

# One setting for all, with 1-step returns. The scripts' own quick presets differ.
ONE_STEP_ON_CPU = (
    "--n-step 1 --buffer-size 100000 --batch-size 32 --train-frequency 12 "
    "--target-network-frequency 240 --gamma 0.97 --learning-rate 1e-3 --exploration-fraction 0.1"
)
ONE_STEP_LENGTHS = {"pilot": 150_000, "cpu": 300_000}
ONE_STEP_METHODS = {
    "DQN": "dqn_atari",
    "C51": "c51_atari",
    "C51, 4 atoms": "c51_atari --n-atoms 4",
    "OS-C51": "os_c51_atari",
    "OS-C51, 4 atoms": "os_c51_atari --n-atoms 4",
    "Rainbow": "rainbow_atari --n-step 1",
    "One-step Rainbow": "rainbow_atari --n-step 1 --one-step",
}
SOFT_METHODS = {
    "Beta(0.1, 1)": "sac_ddm --beta-a 0.1 --beta-b 1",
    "Beta(1, 1)": "sac_ddm --beta-a 1 --beta-b 1",
    "Beta(0.1, 0.1)": "sac_ddm --beta-a 0.1 --beta-b 0.1",
    "No mixing": "sac_ddm --no-mixing",
    "Gumbel": "sac_gumbel",
    "REINFORCE": "sac_discrete --actor-gradient reinforce",
    "Exact sum": "sac_discrete",
    "SAC": "sac_continuous",
}

BEAM_RIDER, BREAKOUT, PONG = GAMES = ("BeamRider-v5", "Breakout-v5", "Pong-v5")
CARTPOLE, LANDER = "CartPole-v1", "LunarLander-v3"
WALKER, DISCRETE_WALKER = "BipedalWalker-v3", "BipedalWalkerDiscrete-v3"
REACHER, SWIMMER, PATIENT_SWIMMER = "Reacher-v5", "Swimmer-v5, γ 0.99", "Swimmer-v5, γ 0.999"
DISCRETE_TASKS = (CARTPOLE, LANDER, DISCRETE_WALKER)
SIX_TASKS = (*DISCRETE_TASKS, WALKER, REACHER, SWIMMER)
# Fewer steps than the quick preset's, to fit a CPU's budget.
SHORTENED = {DISCRETE_WALKER: 640_000, SWIMMER: 480_000}
# Continuous SAC's tuned values, so that tuning does not favour the claim. DDM's own differ.
SWIMMER_FLAGS = "--n-step 10 --tau 0.2"

# Chosen from the pilot's spread before any of these seeds ran. Do not add seeds to get a verdict.
SEED_COUNTS = {
    **dict.fromkeys(GAMES, 4),
    **dict.fromkeys((CARTPOLE, REACHER, DISCRETE_WALKER, SWIMMER), 10),
    LANDER: 20,
    WALKER: 6,
    PATIENT_SWIMMER: 5,
}
FIRST_SEED = 11  # tuning and the pilot used lower ones

# Results of seeds 1 to 3 guided these scripts' quick presets, so those seeds cannot judge them.
GUIDED = {
    PONG: ("c51_atari", "dqn_atari", "iqn_atari", "sac_ddm", "sac_gumbel", "sac_discrete"),
    CARTPOLE: ("dqn_atari",),
}


def fresh_seeds(script: str, task: str, count: int = 3) -> tuple[int, ...]:
    first = 4 if script in GUIDED.get(task, ()) else 1
    return tuple(range(first, first + count))


def cell(method: str, task: str, scale: Scale) -> Cell:
    script, *flags = (ONE_STEP_METHODS | SOFT_METHODS)[method].split()
    flags += ["--env-id", task.replace(", γ", " --gamma")]
    seeds = tuple(range(FIRST_SEED, FIRST_SEED + SEED_COUNTS[task]))
    evaluation = [] if task in GAMES else ["--eval-episodes 100"]
    match scale:
        case "pilot":
            flags += _short_run(method, task, scale)
            seeds = fresh_seeds(script, task, 5 if task in (CARTPOLE, REACHER) else 3)
        case "cpu":
            # Compiling pays even in short runs, as all seeds share the one program.
            flags += [*_short_run(method, task, scale), *evaluation, "--compile"]
            flags += [SWIMMER_FLAGS] if task in (SWIMMER, PATIENT_SWIMMER) else []
        case "paper":
            flags += evaluation
    return Cell(method, task, script, " ".join(flags), seeds)


def _short_run(method: str, task: str, scale: Scale) -> list[str]:
    flags = ["--preset quick"]
    if task in SHORTENED:
        flags += [f"--total-timesteps {SHORTENED[task]}"]
    if method in ONE_STEP_METHODS:
        flags += [ONE_STEP_ON_CPU, f"--total-timesteps {ONE_STEP_LENGTHS[scale]}"]
    return flags
