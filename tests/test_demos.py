"""Every demo, and the page that `make demo` writes."""

import re
import signal
import sys
from html import unescape

import pytest
from matplotlib.image import imread

from harness.commands import runner
from harness.installing import DOMAINS, ROOT, run
from heptad.shared.batches import Stepper
from heptad.shared.cli import GROUPS


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_the_demo_leaves_a_picture(group, tmp_path, capsys):
    result = runner(capsys)(group, "demo", "--out", tmp_path, "--json")
    assert result["picture"].startswith(str(tmp_path / group))
    assert imread(result["picture"]).std() > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("group", ["codec", "counts", "flowcast", "matris", "mindmix", "mvp", "snn"])
def test_ctrl_c_ends_a_demo_that_trains(group, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Stepper, "apply", lambda stepper, weight: stepper.clear() or signal.raise_signal(signal.SIGINT))
    assert "Traceback" not in runner(capsys)(group, "demo", "--out", tmp_path, status=130)
    assert not [*tmp_path.rglob("*.png"), *tmp_path.rglob("*.part")]


def test_make_demo_has_a_group_of_each_package():
    groups = run("make", "--dry-run", "demo", cwd=ROOT).split("scripts/demo.py")[1].splitlines()[0].split()
    assert sorted(GROUPS[group][0] for group in groups) == DOMAINS


def test_the_page_shows_the_command_and_its_picture(tmp_path):
    out = tmp_path / "<b> demos"
    run(sys.executable, ROOT / "scripts/demo.py", "pde", "--out", out, cwd=tmp_path)
    page = (out / "index.html").read_text()
    assert f"heptad pde demo --out '{out}'" in unescape(page) and "<b>" not in page
    assert [(out / name).is_file() for name in re.findall(r'<img src="(.*?)"', page)] == [True]
