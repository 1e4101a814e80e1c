"""Build an sdist and a wheel, and train from that and from a git URL. Nothing is downloaded."""

import importlib.util
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT, TINY, argv, read_config, run_process, series


def build(kind, source):
    code = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    process = run_process([sys.executable, "-c", code], cwd=source)
    assert process.returncode == 0, process.stdout
    (built,) = (source / "dist").iterdir()
    return built


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("agents", "benchmarks", "cleanrl_style", "tests", "wrappers"):
        shutil.copytree(ROOT / name, clone / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "MANIFEST.in", "README.md", "LICENSE", "constraints.txt"):
        shutil.copy(ROOT / name, clone)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run_process([*git, *words], cwd=clone, check=True)
    return clone


@pytest.fixture(scope="module")
def git_url(clone):
    return f"git+{clone.as_uri()}"


@pytest.fixture(scope="module")
def sdist(clone, tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", clone)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(unpacked)
    return next(unpacked.iterdir())


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return build("wheel", shutil.copytree(sdist, tmp_path_factory.mktemp("wheel") / "source"))


def test_the_sdist_holds_only_the_packages_sources(sdist):
    folders = {path.relative_to(sdist).parts[0] for path in sdist.rglob("*.py")}
    assert folders == {"agents", "cleanrl_style", "wrappers"}


def test_the_wheel_holds_every_module_under_one_import_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {"cleanrl_style/py.typed"}
    for folder, _, files in os.walk(ROOT / "cleanrl_style", followlinks=True):
        paths = (Path(folder, name).relative_to(ROOT) for name in files)
        expected |= {str(path) for path in paths if path.suffix in (".py", ".csv", ".txt", ".xz")}
    assert names == expected


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_installed_command_trains(source, request, tmp_path):
    site = tmp_path / "site"
    # An environment that uv made has no pip.
    pip = [sys.executable, "-m", "pip"] if importlib.util.find_spec("pip") else ["uv", "pip"]
    python = ["--python", sys.executable] if pip[0] == "uv" else ["--no-compile"]
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", site, *python]
    process = run_process([*pip, "install", *options, request.getfixturevalue(source)])
    assert process.returncode == 0, process.stdout
    words = [site / "bin/cleanrl-style", "train", "os_c51_atari", *argv(run_dir="run", **TINY)]
    process = run_process(words, env=os.environ | {"PYTHONPATH": str(site)})
    assert process.returncode == 0, process.stdout
    assert Path(read_config("run")["import_paths"][0]) == site / "cleanrl_style/agents"
    assert series("run", "charts/updates")[-1] == 37
