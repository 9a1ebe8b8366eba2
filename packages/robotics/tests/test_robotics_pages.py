"""The examples of the README and the pages run as they are written."""

from pathlib import Path

import pytest

from harness.pages import pages_of, run_page, shorten_training


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_of(Path(__file__).parents[1]), ids=lambda page: page.name)
def test_the_examples_run(page, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shorten_training(monkeypatch)
    if page.name == "memoryvla.md":
        run("vla", "record", "put-back", "--episodes", 10, "--out", "demos")
        run("vla", "record", "put-back", "--episodes", 2, "--seed", 1, "--out", "other-demos")
    assert run_page(page, capsys)
