"""From folders to the runs and methods that a report counts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fake_runs import fake_run, study
from support import TINY, refused, series, train

from cleanrl_style.report.curves import seed_curves, training
from cleanrl_style.report.reading import read_all
from cleanrl_style.report.results import Problem, write_table
from cleanrl_style.report.suites import make_suites


def methods(*runs, **options):
    """For runs given as their flags: the environments of each method's runs."""
    for index, flags in enumerate(runs):
        fake_run(f"runs/{index}", **flags)
    found = study(**options)
    return {
        method: [env for env, cell in found.cells.items() for _ in cell.get(method, [])]
        for method in found.methods
    }


def test_a_real_run_is_read():
    train("dqn_atari", "runs/real", **TINY | {"eval_episodes": 2})
    (run,) = study().runs
    assert (run.exp_name, run.env_id, run.steps) == ("dqn_atari", "CartPole-v1", 400)
    assert run.evaluation == np.mean(series("runs/real", "eval/episodic_return"))
    assert run.seconds[24] == pytest.approx(200 / series("runs/real", "charts/SPS")[1], rel=1e-3)
    assert "gamma" in run.hyperparameters
    assert not {"seed", "run_dir", "cuda"} & set(run.hyperparameters)


def test_episodes_are_binned_and_gaps_are_filled():
    episodes = [(41, 1), (60, 3), (100, 6), (900, 8), (901, 10), (920, 20)]
    fake_run("runs/a", 7, episodes=episodes, num_envs=1)
    (run,) = study().runs
    assert run.returns[:5] == [None, None, 2, 4, 6]
    assert run.returns[-6:] == [8, 15, 15, 15, 15, 15]
    assert (run.training, run.evaluation) == (15, 7)


def test_wall_clock_comes_from_the_cumulative_speed():
    log = fake_run("runs/a", seconds=51) / "metrics.jsonl"
    rows = [{"global_step": 500, "charts/SPS": 500}, {"global_step": 1000, "charts/SPS": 19.6}]
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    seconds = study().runs[0].seconds
    assert (seconds[0], seconds[24], seconds[25], seconds[-1]) == (0.04, 1, 3, 51)


def test_by_wall_clock_a_quicker_seed_keeps_its_last_return():
    fake_run("runs/a", 100, seconds=10)
    fake_run("runs/b", 100, seconds=20, seed=2)
    x, curves = seed_curves(study().runs, training(study()), timed=True)
    assert (x[24], *curves[:, 24]) == (10, 100, 50)
    assert (x[-1], *curves[:, -1]) == (20, 100, 100)


def test_operational_flags_and_presets_do_not_split_a_method():
    assert methods(
        {"env_id": "A", "steps": 1000, "cuda": True},
        {"env_id": "A", "steps": 1000, "cuda": False, "seed": 2},
        {"env_id": "B", "steps": 2000, "n_atoms": 101},
    ) == {"agent": ["A", "A", "B"]}


def test_a_swept_flag_matches_its_defaults_across_environments():
    cells = [("A", 4), ("A", 51), ("B", 4), ("B", 101), ("C", 4)]
    assert methods(*({"env_id": env, "n_atoms": n} for env, n in cells)) == {
        "agent (n_atoms=4)": ["A", "B", "C"],
        "agent (n_atoms=51|101)": ["A", "B"],
    }


def test_a_flag_swept_on_one_task_does_not_split_the_others():
    cells = [("A", 0.99), ("A", 0.999), ("B", 0.99), ("C", 0.98)]
    assert methods(*({"env_id": env, "gamma": gamma} for env, gamma in cells)) == {
        "agent (gamma=0.98|0.99)": ["A", "B", "C"],
        "agent (gamma=0.999)": ["A"],
    }


def test_values_with_no_clear_match_stay_apart():
    cells = [("A", 1), ("A", 3), ("B", 2), ("B", 4)]
    assert list(methods(*({"env_id": env, "k": k} for env, k in cells))) == [
        f"agent (k={k})" for k in (1, 2, 3, 4)
    ]


def test_a_preset_names_all_that_it_changes():
    runs = [{"n_step": 1}, {"preset": "quick", "n_step": 3, "steps": 500}]
    assert list(methods(*runs)) == ["agent (preset=paper)", "agent (preset=quick)"]


def test_forks_with_one_file_name_stay_apart_unless_only_comments_differ():
    reworded = '"""Mine."""\nLOSS = (1)  # still 1\n'
    found = methods({}, {"seed": 2, "source": reworded}, {"seed": 3, "source": "LOSS = 2\n"})
    assert sorted(map(len, found.values())) == [1, 2]
    assert all(name.startswith("agent (source=") for name in found)
    assert study(ignore=["source"]).methods == ["agent"]


def test_a_run_whose_script_changed_midway_stands_apart():
    fake_run("runs/a")
    (fake_run("runs/b", seed=2) / "agent.py.until-step-500").write_text("LOSS = 2\n")
    assert len(study().methods) == 2


def test_ignore_pools_a_flag_and_refuses_an_unknown_one():
    runs = [{"num_envs": 4}, {"num_envs": 8, "seed": 2}]
    assert methods(*runs, ignore=["num_envs"]) == {"agent": ["CartPole-v1"] * 2}
    with refused("--ignore envs: .*num_envs"):
        study(ignore=["envs"])


def test_a_seed_counts_once():
    fake_run("runs/a", 1)
    fake_run("runs/b", 9)
    Path("runs/loop").symlink_to(Path("runs").resolve())
    found = study("runs", "runs/a", "runs")
    assert [run.evaluation for run in found.runs] == [1]
    text = "repeats seed 1 of runs/a, which is the one counted"
    assert found.problems == [Problem("runs/b", text)]


def test_protocols_are_not_pooled():
    fake_run("runs/a", env_id="Pong-v5", protocol="classic")
    fake_run("runs/b", env_id="Breakout-v5", protocol="sticky")
    fake_run("runs/c")
    with refused("classic .*runs/a.* sticky .*runs/b.*--protocol"):
        study()
    assert list(study(protocol="sticky").cells) == ["Breakout-v5", "CartPole-v1"]


def test_all_runs_have_one_kind_of_score():
    fake_run("runs/a", 100)
    fake_run("runs/b", None, seed=2, episodes=[(950, 5)])
    found = study()
    assert (found.score, found.scores(found.runs).tolist()) == ("training", [96, 5])
    found = study(score="evaluation")
    assert found.scores(found.runs).tolist() == [100, 5]
    text = "counted at its last training return, 5: no evaluation"
    assert found.problems == [Problem("runs/b", text)]
    with refused("no run has a final evaluation"):
        study("runs/b", score="evaluation")


def test_a_log_cut_within_a_line_gives_the_clean_result():
    log = fake_run("runs/a") / "metrics.jsonl"
    clean = study().runs
    log.write_bytes(log.read_bytes()[:-9])
    assert study().runs == clean
    assert "cut last line" in study().problems[0].text


@pytest.mark.parametrize(
    ("file", "edit", "note"),
    [
        ("result.json", None, "unfinished, at step 1,000 of 1,000"),
        ("result.json", lambda text: text[:20], "result.json is damaged"),
        ("result.json", lambda text: text.replace("10.0", "NaN"), "not finite"),
        ("config.json", None, "cannot read config.json"),
        ("config.json", lambda text: text.replace('"seed"', '"sed"'), "field `seed`"),
        ("config.json", lambda text: text.replace('n": 1,', 'n": 99,', 1), "later release"),
        ("metrics.jsonl", None, "metrics.jsonl: No such file"),
        ("metrics.jsonl", lambda text: "", "ends at step 0 of 1,000"),
        ("metrics.jsonl", lambda text: text[: len(text) // 2], "ends at step 500 of 1,000"),
        ("metrics.jsonl", lambda text: text.replace("300", "\0\0\0"), "damaged: metrics.jsonl"),
        ("agent.py", lambda text: "def", "the script's copy"),
    ],
)
def test_a_bad_run_is_named_and_left_out(file, edit, note):
    fake_run("runs/good")
    path = fake_run("runs/deep/bad", seed=2) / file
    if edit:
        path.write_text(edit(path.read_text()))
    else:
        path.unlink()
    found = study(Path("runs").resolve())
    assert [run.name for run in found.runs] == ["runs/good"]
    ((name, text),) = [(problem.name, problem.text) for problem in found.problems]
    assert name == "runs/deep/bad"
    assert note in text
    assert str(Path.cwd()) not in text
    shutil.rmtree("runs/good")
    with refused("no finished run has a score\n  runs/deep/bad"):
        study()


def test_other_programs_configs_are_no_runs():
    Path("runs").mkdir()
    Path("runs/config.json").write_text('{"layers": 12}')
    with refused("no runs in runs"):
        study()


def test_atari_is_human_normalized_and_kept_apart_from_other_tasks():
    fake_run("runs/a", 14.6, env_id="Pong-v5", protocol="classic")
    fake_run("runs/b", -20.7, env_id="Pong-v5", protocol="classic", exp_name="other")
    fake_run("runs/c", 110, episodes=[(20, 10)])
    fake_run("runs/d", 60, episodes=[(20, 10)], exp_name="other")
    atari, tasks = make_suites(study())
    assert [x["IQM"].value for x in atari.aggregates.values()] == pytest.approx([1, 0])
    assert [x["IQM"].value for x in tasks.aggregates.values()] == pytest.approx([1, 0.5])


def test_aggregates_compare_methods_on_the_same_tasks():
    for name, envs in {"x": "ABCD", "y": "ABC", "z": "A"}.items():
        for env in envs:
            fake_run(f"runs/{name}{env}", exp_name=name, env_id=env)
    (suite,) = make_suites(study())
    assert list(suite.aggregates) == ["x", "y"]
    assert suite.description.startswith("Over A, B, C.")
    assert suite.description.endswith("same tasks: D, z.")


def test_an_extended_run_stands_apart_from_fresh_ones():
    train("dqn_atari", "runs/a", **TINY | {"total_timesteps": 200})
    train("dqn_atari", "runs/a", **TINY)
    train("dqn_atari", "runs/b", **TINY, seed=2)
    assert "dqn_atari (extended_from=[200])" in study().methods
    assert study(ignore=["extended_from"]).methods == ["dqn_atari"]


def test_code_that_ran_no_step_splits_nothing():
    fake_run("runs/a")
    (fake_run("runs/b", seed=2) / "agent.py.until-step-0").write_text("LOSS = 2\n")
    assert study().methods == ["agent"]


def test_a_run_that_never_started_is_named_and_wandbs_copy_is_no_run():
    (copy := fake_run("runs/a") / "wandb/run-1/files").mkdir(parents=True)
    shutil.copy("runs/a/config.json", copy)
    Path("runs/b").mkdir()
    Path("runs/b/output.log").write_text("error: out of memory")
    rows = read_all([Path("runs")])
    assert [(row.name, isinstance(row, Problem)) for row in rows] == [
        ("runs/a", False),
        ("runs/b", True),
    ]


def test_a_typed_value_splits_methods_across_environments_and_a_presets_does_not():
    typed = {"config": {"given": ["learning_rate", "seed", "env_rules"]}}
    assert methods(
        {"env_id": "A", "learning_rate": 0.1},
        {"env_id": "A", "learning_rate": 0.1, "seed": 2, **typed},
        {"env_id": "B", "learning_rate": 0.2, "env_rules": 2},
        {"env_id": "C", "learning_rate": 0.5, "env_rules": 2, **typed},
        {"env_id": "D", "learning_rate": 0.5, **typed},
    ) == {
        "agent (learning_rate=0.1|0.2)": ["A", "A", "B"],
        "agent (learning_rate=0.5)": ["C", "D"],
    }
    assert study(ignore=["learning_rate"]).methods == ["agent"]


def test_an_absent_flag_has_its_default():
    new = {"env_options": [], "env_rules": 1, "max_grad_norm": None, "init_from": None}
    assert list(methods({}, {"seed": 2, **new})) == ["agent"]
    fake_run("runs/later", seed=3, env_rules=2)
    assert study().methods == ["agent (env_rules=1)", "agent (env_rules=2)"]


def test_env_options_are_not_pooled_and_another_mode_is_another_game():
    atari = {"protocol": "sticky", "score": 14.6}
    assert methods(
        {"env_id": "Pong-v5", **atari},
        {"env_id": "Pong-v5", "env_options": ["mode=1"], **atari},
        {"env_id": "Qbert-v5", "env_options": ["full_action_space=true"], **atari},
    ) == {
        "agent (env_options=[])": ["Pong-v5"],
        "agent (env_options=full_action_space=true)": ["Qbert-v5"],
        "agent (env_options=mode=1)": ["Pong-v5 (mode=1)"],
    }
    found = study(ignore=["env_options"])
    assert found.methods == ["agent"]
    assert [s.envs for s in make_suites(found)] == [["Pong-v5", "Qbert-v5"], ["Pong-v5 (mode=1)"]]


def test_an_edited_module_is_another_method_and_a_runs_own_folders_hold_no_runs():
    for seed in (1, 2):
        folder = fake_run(f"runs/{seed}", seed=seed)
        (folder / "modules").mkdir()
        (folder / "modules/helper.py").write_text(f"SCALE = {seed}")
    shutil.copytree("runs/1", "runs/2/snapshots")
    assert (len(study().methods), study().problems) == (2, [])


def test_pooled_settings_count_a_seed_each_unless_their_results_are_the_same():
    for name, score in {"a": 1, "b": 2, "c": 2}.items():
        fake_run(f"runs/{name}", score, k=name)
    assert [run.name for run in study(ignore=["k"]).runs] == ["runs/a", "runs/b"]


def test_any_method_takes_a_label():
    for n in (4, 51):
        fake_run(f"runs/{n}", n_atoms=n)
    labels = ["agent=C51", "agent (n_atoms=4)=Few (K=4)"]
    assert study(labels=labels).methods == ["Few (K=4)", "C51 (n_atoms=51)"]
    with refused("two methods would be X"):
        study(labels=["agent (n_atoms=4)=X", "agent (n_atoms=51)=X"])
    with refused(r"NAME in agent; agent \(n_atoms=4\); "):
        study(labels=["dqn=X"])


def test_the_released_table_opens_and_is_written_back_unchanged():
    stored = Path(__file__).parents[2] / "benchmarks/experiments/results.jsonl"
    write_table(Path("again.jsonl"), read_all([stored]))
    assert Path("again.jsonl").read_bytes() == stored.read_bytes()
    assert {run.env_id for run in study(stored, protocol="classic").runs} >= {"BipedalWalker-v3"}
