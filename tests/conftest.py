"""A copy of the workspace and its wheels, for the tests that install them."""

import shutil

import pytest

from harness.installing import ROOT, UV, run


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A copy of what the working tree's packages are built from."""
    copy = tmp_path_factory.mktemp("source")
    for folder in ("shared", "packages", "scripts"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*", "tests"))
    for file in ("pyproject.toml", "constraints.txt", "Makefile", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture(scope="session")
def wheels(source, tmp_path_factory):
    """A folder with each package's wheel, built from its source archive."""
    folder = tmp_path_factory.mktemp("wheels")
    run(*UV, "build", "--all-packages", "--out-dir", folder, cwd=source)
    return folder
