import pytest
import torch
from support import TINY, VALUE_AGENTS, each_turn, read_metrics, series, train

from cleanrl_style.exploration import epsilon_greedy, linear_schedule


@pytest.mark.parametrize(
    ("script", "num_envs", "learning_starts", "n_step"),
    [
        *((script, 7, 100, 1) for script in VALUE_AGENTS),
        ("dqn_atari", 1, 100, 1),
        ("dqn_atari", 16, 100, 1),
        ("dqn_atari", 16, 0, 3),
    ],
)
def test_updates_and_copies_do_not_depend_on_num_envs(script, num_envs, learning_starts, n_step):
    flags = {"num_envs": num_envs, "learning_starts": learning_starts, "n_step": n_step}
    periods = {"train_frequency": 4, "target_network_frequency": 100}
    run = train(script, **TINY | flags | periods | {"total_timesteps": learning_starts + 1120})
    last = read_metrics("run")[-1]
    assert last["global_step"] == learning_starts + 1120
    assert (last["charts/updates"], last["charts/target_syncs"]) == (280, 11)
    assert (run.agent.adam.steps == 280).all()


@pytest.mark.parametrize("num_envs", [1, 10])
def test_epsilon_follows_the_summed_steps(num_envs):
    flags = {"num_envs": num_envs, "log_frequency": 10, "total_timesteps": 100}
    train("dqn_atari", **TINY | flags, start_e=1, end_e=0.5, exploration_fraction=0.5)
    means_of_ten_steps = [0.955, 0.855, 0.755, 0.655, 0.555] + [0.5] * 5
    assert series("run", "charts/epsilon") == pytest.approx(means_of_ten_steps)


def test_a_schedule_of_no_length_is_at_its_end():
    assert linear_schedule(1, 0.1, duration=0, steps=torch.arange(2)).tolist() == pytest.approx(
        [0.1, 0.1]
    )


def test_each_row_explores_on_its_own():
    torch.manual_seed(0)
    q = torch.tensor([0.0, 0, 1, 0]).expand(20_000, -1)
    shares = epsilon_greedy(q, 0.4).bincount() / len(q)
    assert shares.tolist() == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.01)
    assert (epsilon_greedy(q, 0) == 2).all()


def test_the_rate_anneals_over_the_second_half():
    rates = {}
    with each_turn(lambda run: rates.update({run.step: run.agent.adam.rate.item()})):
        train("dqn_atari", **TINY, anneal_lr=True, learning_rate=0.01)
    assert [rates[step] for step in (0, 200, 300, 396)] == pytest.approx([0.01, 0.01, 0.005, 2e-4])


def test_episodes_are_logged_in_order_at_the_step_that_ended_them():
    train("dqn_atari", **TINY | {"env_id": "toy_envs:Corridor-v0", "total_timesteps": 22})
    rows = [row for row in read_metrics("run") if "charts/episodic_return" in row]
    assert [row.pop("global_step") for row in rows] == [9, 10, 11, 12, 21, 22]
    assert rows == [{"charts/episodic_return": 7, "charts/episodic_length": 3}] * 6
