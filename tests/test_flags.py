import dataclasses
import re

import pytest
from support import TINY, VALUE_AGENTS, parse_args, refused, train

PAPER_ATARI = {
    "encoder": "nature",
    "hidden_sizes": (),
    "total_timesteps": 10_000_000,
    "learning_starts": 80_000,
    "batch_size": 32,
    "train_frequency": 4,
    "target_network_frequency": 10_000,
    "buffer_size": 1_000_000,
    "start_e": 1,
    "end_e": 0.01,
    "exploration_fraction": 0.1,
    "learning_rate": 2.5e-4,
    "gamma": 0.99,
    "n_step": 1,
    "anneal_lr": False,
    "layer_norm": False,
}
PAPER_VECTORS = PAPER_ATARI | {
    "hidden_sizes": (120, 84),
    "total_timesteps": 500_000,
    "learning_starts": 10_000,
    "batch_size": 128,
    "train_frequency": 10,
    "target_network_frequency": 500,
    "buffer_size": 10_000,
    "end_e": 0.05,
    "exploration_fraction": 0.5,
}


def assert_holds(args, expected):
    assert {name: getattr(args, name) for name in expected} == expected


@pytest.mark.parametrize("script", ["os_c51_atari", "c51_atari"])
def test_c51_defaults_are_the_papers(script):
    atari, vectors = parse_args(script), parse_args(script, env_id="CartPole-v1")
    assert_holds(atari, PAPER_ATARI | {"n_atoms": 51, "v_min": -10, "v_max": 10})
    assert_holds(vectors, PAPER_VECTORS | {"n_atoms": 101, "v_min": -100, "v_max": 100})


def test_dqn_differs_in_its_rate_and_target_period_on_atari():
    changes = {"learning_rate": 1e-4, "target_network_frequency": 1000}
    assert_holds(parse_args("dqn_atari"), PAPER_ATARI | changes)
    assert_holds(parse_args("dqn_atari", env_id="CartPole-v1"), PAPER_VECTORS)


@pytest.mark.parametrize("script", ["os_c51_atari", "c51_atari"])
def test_c51_adam_epsilon_is_a_hundredth_over_the_batch(script):
    assert train(script, **TINY | {"total_timesteps": 4}).agent.adam.eps == 0.01 / 8


@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_a_flag_beats_the_preset_even_with_the_default_value(script):
    quick = parse_args(script, preset="quick")
    assert quick.total_timesteps < 10_000_000
    typed = parse_args(script, "--total-timesteps", "10000000", preset="quick")
    assert typed == dataclasses.replace(quick, total_timesteps=10_000_000)


@pytest.mark.parametrize("env_id", ["toy_envs:Pictures-v0", "CarRacing-v3"])
def test_other_images_get_the_atari_defaults(env_id):
    assert_holds(parse_args("c51_atari", env_id=env_id), PAPER_ATARI)


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        ("--total-timesteps 1e6", "total_timesteps", 1_000_000),
        ("--total-timesteps=2.5E5", "total_timesteps", 250_000),
        ("--total_timesteps 1_000", "total_timesteps", 1000),
        ("--learning_rate=0.001", "learning_rate", 0.001),
        ("--v-min -1e3", "v_min", -1000),
        ("--v_min=-3", "v_min", -3),
        ("--track", "track", True),
        ("--track=True", "track", True),
        ("--cuda=False", "cuda", False),
        ("--cuda false --seed 1", "cuda", False),
        ("--no-cuda", "cuda", False),
        ("--Preset QUICK", "preset", "quick"),
        ("--protocol Sticky", "protocol", "sticky"),
        ("--hidden-sizes 64 32", "hidden_sizes", (64, 32)),
        ("--hidden_sizes=[64,32]", "hidden_sizes", (64, 32)),
        ("--env-id CartPole-v1 --hidden-sizes=[]", "hidden_sizes", ()),
        ("--exp-name 1e3", "exp_name", "1e3"),
        ("--exp_name=--My_name=1", "exp_name", "--My_name=1"),
        ("--seed 2 --seed 3", "seed", 3),
    ],
)
def test_spellings(words, name, value):
    assert getattr(parse_args("c51_atari", *words.split()), name) == value


@pytest.mark.parametrize(
    "words",
    [
        "--total-timesteps 0",
        "--num-envs -1",
        "--num-envs 100000",
        "--num-threads -1",
        "--seed -1",
        "--seed 4294967296",
        "--buffer-size 0",
        "--batch-size 0",
        "--learning-starts -1",
        "--train-frequency 0",
        "--target-network-frequency 0",
        "--gamma 1.01",
        "--gamma nan",
        "--learning-rate 0",
        "--learning-rate inf",
        "--v-max inf",
        "--start-e 2",
        "--n-step 0",
        "--n-atoms 1",
        "--hidden-sizes 64 0",
        "--eval-episodes -1",
    ],
)
def test_a_bad_value_is_refused_by_name(words):
    with refused(f"{words.split()[0]} must be"):
        parse_args("c51_atari", *words.split())


@pytest.mark.parametrize(
    "words",
    ["--seed 1.5", "--seed nan", "--seed 1e999999999", "--preset fast", "--learning-rat 1"],
)
def test_an_unreadable_flag_is_named(words):
    with refused(words.split()[0]) as error:
        parse_args("c51_atari", *words.split())
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"v_min": 1, "v_max": 1}, "--v-min .* below --v-max"),
        ({"buffer_size": 3}, "--buffer-size 3 .* --num-envs 4"),
        ({"env_id": "Pendulum-v1"}, "needs discrete actions"),
        ({"env_id": "toy_envs:TinyPictures-v0"}, "too small"),
    ],
)
def test_flags_that_do_not_fit_together_are_refused_before_any_write(flags, message, tmp_path):
    with refused(message):
        train("c51_atari", **TINY | flags)
    assert not list(tmp_path.iterdir())


def test_help_is_grouped_with_the_methods_flags_first_and_each_default_once(capsys):
    with pytest.raises(SystemExit) as stopped:
        parse_args("os_c51_atari", "--help")
    assert stopped.value.code == 0
    text = capsys.readouterr().out
    assert re.search(r"This method:\n  --learning-rate +Adam's step size \[0.00025 \| ", text)
    assert text.index("Replay:") < text.index("--buffer-size") < text.index("Hardware:")
    assert text.count("10_000_000") == 1 and "''" not in text
    shown = {*re.findall(r"^  --(?:\[no-\])?([\w-]+)", text, re.M)}
    flags = {name.replace("_", "-") for name in vars(parse_args("os_c51_atari"))}
    assert flags - shown == {"left-out", "env-rules"}


@pytest.mark.parametrize(
    ("script", "typed", "meant"),
    [
        ("c51_atari", "--lr", "--learning-rate"),
        ("sac_ddm", "--LR=1", "--policy-lr or --q-lr"),
        ("c51_atari", "--batchsize", "--batch-size"),
    ],
)
def test_a_flag_that_does_not_exist_gets_a_suggestion(script, typed, meant):
    with refused(f"Did you mean {meant}"):
        parse_args(script, typed, "1")


def test_a_tasks_own_quick_values_apply_to_it_alone_and_are_in_the_help(capsys):
    swimmer = {"env_id": "swimmer-v5", "preset": "quick"}
    assert parse_args("sac_ddm", **swimmer).gamma == 0.999
    assert parse_args("sac_ddm", **swimmer, gamma=0.99).gamma == 0.99
    assert parse_args("sac_ddm", **swimmer | {"preset": "paper"}).gamma == 0.99
    assert parse_args("sac_ddm", **swimmer | {"env_id": "Hopper-v5"}).gamma == 0.99
    with pytest.raises(SystemExit):
        parse_args("sac_ddm", "--help")
    assert re.search("Swimmer-v5 +--total-timesteps", capsys.readouterr().out)
