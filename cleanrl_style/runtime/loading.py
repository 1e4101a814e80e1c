"""Bring a run's agent back from its folder, which is only read. This runs the script's copy."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import own_randomness
from cleanrl_style.optim import Target
from cleanrl_style.runtime import agents, settings
from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.folder import RunFolder, read_tensors
from cleanrl_style.runtime.state import State
from cleanrl_style.runtime.training import Training
from cleanrl_style.runtime.values import whole_number
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import make_envs

Array = TypeVar("Array", Tensor, NDArray[Any])


class Policy:
    """A trained agent in evaluation mode. Call it on a batch of observations."""

    def __init__(
        self,
        code: Code,
        args: BaseArgs,
        agent_class: type[BaseAgent],
        model: dict[str, Any],
        device: torch.device,
    ) -> None:
        self.code, self.args, self.device = code, args, device
        # Seeded as in training, so that whatever the agent drew and never changed is the same.
        with (
            own_randomness(args.seed, device),
            code.active(),
            closing(make_envs(args.task, 1, args.seed, actions=args.actions)) as envs,
        ):
            self.agent = agents.build(agent_class, args, envs, device).eval()
        self.observations, self.actions = envs.observations, envs.actions
        try:
            self.agent.load_state_dict(model)
        except RuntimeError as error:
            raise UserError(
                f"the model in {args.run_dir} does not fit its script: {error}"
            ) from None
        State(self.agent, "agent.").load(getattr(model, "attributes", {"helpers": {}}), device)

    def __call__(self, obs: Array) -> Array:
        """From the environment's observations to its actions, as a tensor if given one."""
        given = obs.numpy(force=True) if isinstance(obs, Tensor) else obs
        batch = torch.from_numpy(self.observations.read(given)).to(self.device)
        with torch.no_grad(), self.code.active():
            chosen = self.agent.play(batch).numpy(force=True)
        actions = self.actions.decode(chosen, len(batch))
        return torch.from_numpy(actions).to(obs.device) if isinstance(obs, Tensor) else actions


class Saved:
    """A run's folder with one of its models: the latest, that of a step, or a snapshot's file."""

    def __init__(self, path: str | os.PathLike[str], step: int | None = None) -> None:
        place = RunFolder(Path(path)).path
        is_file = place.suffix == ".pt" and place.name != "checkpoint.pt"
        self.folder = RunFolder(
            place.parents[place.parent.name == "snapshots"] if is_file else place
        )
        self.config = self.folder.read_config()
        self.model = read_tensors(place) if is_file else self._model_at(step)
        if getattr(self.model, "run_id", self.config["run_id"]) != self.config["run_id"]:
            raise UserError(f"the model in {self.folder.path} is another run's")

    def script(self) -> tuple[Code, type[BaseAgent], BaseArgs]:
        code = Code.stored(self.folder, self.config)
        script = code.load()
        with code.active():
            return code, script.Agent, script.Args(run_dir=str(self.folder.path))

    def _model_at(self, step: int | None) -> dict[str, Any]:
        folder = self.folder
        if step is None:
            return self._latest_model()
        step = int(whole_number(str(step)))
        kept = {
            int(path.stem[5:]): path for path in sorted(folder.snapshots.glob("step-*[0-9].pt"))
        }
        # A snapshot is taken at the end of the turn in which its step falls.
        for found in range(step, step + self.config["args"]["num_envs"]):
            if found in kept:
                return read_tensors(kept[found])
        if getattr(latest := self._latest_model(), "step", None) == step:
            return latest
        steps = (
            f"those of steps {', '.join(map(str, kept))}"
            if kept
            else "none: see --snapshot-frequency"
        )
        raise UserError(f"{folder.path} has no snapshot of step {step}. It has {steps}")

    def _latest_model(self) -> dict[str, Any]:
        if self.folder.model.exists():
            return read_tensors(self.folder.model)
        if not self.folder.checkpoint.exists():
            raise UserError(f"{self.folder.path} has no model yet: its first checkpoint writes one")
        checkpoint = self.folder.read_checkpoint()  # with --no-save-model
        state = {**checkpoint["agent"], "values": checkpoint.get("agent_values", {})}
        run_id = checkpoint.get("run_id", self.config["run_id"])
        return agents.model(state["model"], state, checkpoint["counters"]["global_step"], run_id)


def load(
    run_dir: str | os.PathLike[str], step: int | None = None, device: str | torch.device = "cpu"
) -> Policy:
    """A run's latest model, or its snapshot of `step`. This runs the script's copy."""
    saved = Saved(run_dir, step)
    code, agent_class, args = saved.script()
    return Policy(code, args, agent_class, saved.model, torch.device(device))


def start_from(training: Training[Any]) -> dict[str, Any]:
    """Give a new run the weights of `--init-from`, and say whose they are. No code of its runs."""
    args, agent = training.args, training.agent
    assert args.init_from
    saved = Saved(args.init_from)
    if name := agents.misfit(agent, saved.model):
        raise UserError(
            f"--init-from {args.init_from} holds another network: they differ in {name}. "
            "Give the same --preset, sizes and set of actions"
        )
    agent.load_state_dict({**saved.model, **_buffers_set_by_flags(training, saved)})
    for target in agents.helpers(agent).values():
        if isinstance(target, Target):
            target.sync()
            target.syncs = 0
    return {"run_id": saved.config["run_id"], "step": getattr(saved.model, "step", None)}


def _buffers_set_by_flags(training: Training[Any], saved: Saved) -> dict[str, Tensor]:
    """Such as the atoms, which must follow this run's --v-max and not the other's."""
    args, theirs, cpu = training.args, saved.config["args"], torch.device("cpu")
    cls, buffers = type(args), []
    ours = {name: getattr(args, name) for name in settings.flag_names(cls)}
    ours["run_dir"] = ""
    own_task = {"env_id", "protocol", "env_options", "env_rules", "run_dir"}
    for names in (["seed"], ours.keys() & theirs.keys() - own_task):
        probe = cls(**ours | {name: theirs[name] for name in names})
        with own_randomness(probe.seed, training.device):
            built = agents.build(type(training.agent), probe, training.envs.inner, cpu)
        buffers.append(dict(built.named_buffers()))
    changed = [name for name, b in buffers[0].items() if not b.equal(buffers[1].get(name, b))]
    return {name: w for name, w in training.agent.state_dict().items() if name in changed}
