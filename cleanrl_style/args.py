"""The flags that every agent has. A script adds its own, and gives all of them their values."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from gymnasium import Space

from cleanrl_style.wrappers.actions import Actions, Choice
from cleanrl_style.wrappers.make import MAX_ENVS
from cleanrl_style.wrappers.tasks import RULES, Protocol, Task

T = TypeVar("T")


class Rule(NamedTuple):
    """Put in a flag's `Annotated` type, it refuses other values before the run starts."""

    expected: str
    holds: Callable[[Any], bool]


def between(low: int, high: int) -> Rule:
    return Rule(f"from {low} to {high}", lambda value: low <= value <= high)


def one_of(names: Collection[str]) -> Rule:
    return Rule(f"one of {', '.join(names)}", lambda value: value in names)


ABOVE_ZERO = Rule("above 0", lambda value: value > 0)
NOT_NEGATIVE = Rule("0 or more", lambda value: value >= 0)
Count = Annotated[int, Rule("1 or more", lambda value: value >= 1)]
Whole = Annotated[int, NOT_NEGATIVE]
Positive = Annotated[float, ABOVE_ZERO]
Share = Annotated[float, between(0, 1)]
Rate = Annotated[float, Rule("above 0 and at most 1", lambda value: 0 < value <= 1)]
Several = Annotated[int, between(2, 10_000)]
SEED_RULE = between(0, 2**32 - 1)
Threads = Annotated[int, between(0, 1024)]
Encoder = Literal["nature", "padded", "small", "impala"]
Initialization = Literal["pytorch", "xavier", "fan-in"]

PRESET_COLUMNS = ("paper on images", "paper on vectors", "quick on images", "quick on vectors")


def preset(paper_atari: T, paper_vectors: T, quick_atari: T, quick_vectors: T) -> T:
    """A default that follows `--preset` and the kind of observation."""
    columns = (paper_atari, paper_vectors, quick_atari, quick_vectors)
    return field(default=paper_atari, metadata={"presets": columns})


# What Dopamine's Atari agents share (Castro et al., 2018).
DOPAMINE: dict[str, Any] = {
    "protocol": "sticky",
    "encoder": "padded",
    "initialization": "fan-in",
    "learning_starts": 20_000,
    "target_network_frequency": 8_000,
    "exploration_steps": 250_000,
}


def operational(default: T) -> T:
    """A flag that is no hyperparameter: it may change when a run resumes."""
    return field(default=default, metadata={"operational": True})


# The first flag of each group in --help.
GROUP_STARTS = {
    "env_id": "The run",
    "total_timesteps": "Learning",
    "buffer_size": "Replay",
    "encoder": "Networks",
    "eval_episodes": "Evaluating and saving",
    "log_frequency": "Logging and video",
    "cuda": "Hardware",
}


class _Resolving(type):
    def __call__(cls: Any, **given: Any) -> Any:
        """`Args(...)` fills in what is left out exactly as the command line does."""
        from cleanrl_style.runtime.settings import resolve

        return type.__call__(cls, **resolve(cls, given))


@dataclass(kw_only=True)
class BaseArgs(metaclass=_Resolving):
    """The flags of every agent, with a replay buffer or without."""

    quick_tasks: ClassVar[dict[str, dict[str, Any]]] = {}
    """What `--preset quick` changes for particular environment ids."""

    dopamine: ClassVar[dict[str, Any]] = {}
    """What `--preset dopamine` changes from `paper`. Without it, a script has no such preset."""

    left_out: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """No flag: the values that were filled in, and not given."""

    env_id: str = "Breakout-v5"
    """an EnvPool id, or module:MyEnv-v0 for a Gymnasium environment"""
    preset: Literal["paper", "quick", "dopamine"] = "paper"
    """settings for full-length runs, ones that learn in minutes on a CPU, or Dopamine's"""
    protocol: Protocol | None = None
    """Atari only. classic (the default): no-op starts, episodic lives. sticky: sticky actions"""
    env_options: tuple[str, ...] = ()
    """KEY=VALUE for EnvPool or Gymnasium, such as full_action_space=true mode=1"""
    env_rules: int = RULES
    """which release's rules the environments follow; a stored run keeps its own"""
    seed: Annotated[int, SEED_RULE] = 1
    """seeds the networks, exploration, sampling and every environment"""
    exp_name: str = operational("")
    """names the run (default: the script's name)"""
    run_dir: str = operational("")
    """the run's folder; the same one again resumes (default: a new one under runs/)"""
    init_from: str | None = None
    """start from the weights in this run's folder, or in one of its snapshots"""

    total_timesteps: Count
    """agent steps, summed over environments; a larger value extends a run"""
    num_envs: Annotated[int, between(0, MAX_ENVS)]
    """environments stepped together; 0 suits the cores"""
    gamma: Share
    """the discount factor"""
    anneal_lr: bool = False
    """lower the networks' learning rates linearly to 0 over the second half of the run"""
    max_grad_norm: Annotated[float | None, NOT_NEGATIVE] = None
    """scale each optimizer's gradient down to this norm; 0 does not clip"""
    weight_decay: Annotated[float | None, NOT_NEGATIVE] = None
    """decoupled, as in AdamW"""
    adam_eps: Annotated[float | None, ABOVE_ZERO] = None
    """Adam's epsilon, in place of the script's own"""
    encoder: Encoder = "nature"
    """for images: the Nature CNN, it with padding, a small one that sees motion, or IMPALA's"""
    initialization: Initialization = "pytorch"
    """the first weights: PyTorch's, or with zero biases Xavier's or Dopamine's by fan-in"""
    hidden_sizes: Annotated[tuple[int, ...], between(1, 16_384)] = (256, 256)
    """widths of the fully connected layers"""
    layer_norm: bool = False
    """normalize the hidden layers of value networks"""

    eval_episodes: Annotated[int, between(0, 100_000)] = operational(10)
    """whole episodes in each evaluation; 0 skips the final one"""
    eval_frequency: Whole = operational(0)
    """steps per evaluation during training, which it does not change; 0 makes none"""
    snapshot_frequency: Whole = operational(0)
    """steps per model kept in snapshots/; 0 keeps none"""
    checkpoint_frequency: Count = operational(100_000)
    """steps per checkpoint; one is also written every two minutes"""
    save_model: bool = operational(True)
    """write model.pt with each checkpoint and at the end"""
    log_frequency: Count = operational(1000)
    """steps per row of losses and speed"""
    track: bool = operational(False)
    """log to Weights & Biases"""
    wandb_project_name: str = operational(os.environ.get("WANDB_PROJECT", "cleanrl-style"))
    """the W&B project"""
    wandb_entity: str | None = operational(None)
    """the W&B team or user"""
    wandb_group: str | None = operational(None)
    """the W&B group, which holds runs that belong together"""
    tensorboard: bool = operational(False)
    """write TensorBoard's files in the run's folder"""
    capture_video: bool = operational(False)
    """film an episode now and then, and at the end; it changes no result"""
    video_frequency: Whole = operational(0)
    """steps per video; 0 makes four in the run"""
    video_steps: Count = operational(3000)
    """the most steps in a video, at 30 a second"""

    cuda: bool = operational(True)
    """use a GPU when there is one"""
    compile: bool = operational(True)
    """on a CPU, compile the update. By default, only in runs long enough to repay that"""
    cuda_graphs: bool = operational(True)
    """on a GPU, replay acting, sampling and updates from CUDA graphs"""
    light_host: bool = operational(False)
    """on a GPU, store each turn in one copy and reset games in the background; not yet tried"""
    torch_deterministic: bool = operational(True)
    """on a GPU, use only kernels that repeat bit for bit (a CPU always does)"""
    mixed_precision: bool = operational(True)
    """run wide layers in bfloat16 where the processor has it natively"""
    num_threads: Threads = operational(0)
    """CPU threads; 0 suits the free cores and the network"""

    @property
    def task(self) -> Task:
        return Task(self.env_id, self.protocol, options=self.env_options, rules=self.env_rules)

    def actions(self, space: Space[Any]) -> Actions:
        """How this agent sees an action space."""
        return Choice(space)


@dataclass(kw_only=True)
class RunArgs(BaseArgs):
    """The flags of an agent that learns from a replay buffer."""

    buffer_size: Count
    """transitions kept for replay"""
    learning_starts: Whole
    """steps before the first update"""
    train_frequency: Count
    """steps per update"""
    target_network_frequency: Count
    """steps per target-network sync"""
    batch_size: Annotated[int, between(1, 65_536)]
    """transitions per update"""
    n_step: Annotated[int, between(1, 1000)]
    """rewards summed before bootstrapping; the papers use 1"""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
