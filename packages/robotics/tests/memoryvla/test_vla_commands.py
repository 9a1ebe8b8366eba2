import signal
import subprocess
import sys
import warnings

import av
import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from heptad.robotics.demonstrations import Episode, write_lerobot, writing
from heptad.robotics.memoryvla.cli.options import positions, warnings_as_notes
from heptad.shared.errors import InputError

QUICK = ["--updates", 2, "--optimizer", "adamw", "--size", 16, "--grid", 1]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_record_inspect_train_and_evaluate(run):
    recorded = run("vla", "record", "buttons", "--episodes", 4, "--size", 32, "--wait", "1-2", "--json")
    found = run("vla", "inspect", "buttons-demos", "--check", "--plot", "data.png", "--json")
    assert (found["episodes"], found["frames"], found["action_dim"]) == (4, recorded["frames"], 4)
    assert "LeRobot v3.0" in run("vla", "inspect", "buttons-demos")
    options = "--use-state", "--no-time-encoding", "--validation", "1,3", "--plot", "loss.png"
    assert run("vla", "train", "buttons-demos", "--out", "m", *QUICK, *options, "--json")["validation_episodes"] == [
        1,
        3,
    ]
    options = "--episodes", 2, "--max-steps", 5, "--video", "v.gif", "--plot", "rollout.png"
    scored = run("vla", "evaluate", "m", "--task", "buttons", *options, "--json")
    assert (scored["success_rate"], scored["interval"][1]) == (0, pytest.approx(0.658, abs=1e-3))
    assert Image.open("v.gif").size == (256, 256)
    offline = run("vla", "evaluate", "m", "--data", "buttons-demos", "--episodes", "2-3", "--plot", "c.png", "--json")
    assert (list(offline["by_episode"]), len(offline["baselines"])) == (["2", "3"], 2)
    assert all(Image.open(f"{name}.png").width > 900 for name in ("data", "loss", "rollout", "c"))
    assert "buttons-demos" in run("vla", "record", "buttons", "--episodes", 1, status=2)


def test_ctrl_c_while_recording_reports_what_was_saved(run, monkeypatch):
    add = writing._Writer.add
    monkeypatch.setattr(writing._Writer, "add", lambda *given: (signal.raise_signal(signal.SIGINT), add(*given)))
    assert run("vla", "record", "reach", "--episodes", 3, "--json")["episodes"] == 1
    assert "Stopped early" in run.stderr
    assert run("vla", "inspect", "reach-demos", "--json")["episodes"] == 1


def test_another_environment_takes_options_and_an_instruction(run, learnt):
    learnt.save("m")
    options = "--option", "wait=5", "--instruction", "Go $_{ left", "--plot", "p.png", "--episodes", 2
    assert run("vla", "evaluate", "m", "--task", "Flash-v0", *options, "--json")["steps"] == [6, 6]


def test_a_warning_is_shown_once_and_without_colours(capsys):
    with warnings_as_notes():
        warnings.simplefilter("always")
        for _ in range(2):
            gymnasium.logger.warn("odd")
    assert capsys.readouterr().err == "Warning: odd\n"


def test_users_text_stays_text(run, flashes):
    odd = Episode(flashes[0].images, flashes[0].actions, "\x1b[2J $\\bad{$")
    write_lerobot("data", [odd], fps=5, action_names=["$\\a{$", "_b", "c"])
    assert "\x1b" not in run("vla", "inspect", "data", "--plot", "p.png")


def test_the_shipped_policy_wins_the_demo(run):
    found = run("vla", "demo", "--seed", 3, "--json")
    assert found["success_rate"] >= 0.9
    with av.open(found["video"]) as video:
        assert sum(1 for _ in video.decode()) == sum(found["steps"][:5]) + 5
    assert Image.open(found["picture"]).height > 700


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "gone", "--task", "reach"], "no such policy"),
        (["evaluate", "."], "either --task"),
        (["evaluate", "shell-game", "--data", ".", "--video", "v.mp4"], "--video does not apply"),
        (["evaluate", "shell-game", "--episodes", "3-5"], "a number of episodes"),
        (["evaluate", "shell-game", "--video", "v.avi"], ".mp4 or .gif"),
        (["evaluate", "shell-game", "--option", "colour=red"], "colour"),
        (["evaluate", "shell-game", "--steps", "0"], "1 to 100"),
        (["evaluate", "shell-game", "--option", "wait=[1.5,3]"], "whole steps"),
        (["evaluate", "shell-game", "--option", "wait=[]"], "whole steps"),
        (["evaluate", "shell-game", "--task", "a:b:c"], "cannot be made"),
        (["evaluate", "shell-game", "--task", "gone:Mine-v0"], "PYTHONPATH"),
        (["record", "reach", "--wait", "9-2"], "rising"),
        (["train", "gone", "--out", "m"], "gone"),
    ],
)
def test_bad_input_exits_2_with_its_cause(run, arguments, message):
    assert message in run("vla", *arguments, status=2)


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 5)), min_size=1), st.text("0123456789-, x", max_size=8))
def test_ranges_hold_both_ends_and_other_text_is_read_or_refused(parts, text):
    written = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in parts)
    assert positions(written, "episodes") == [first + k for first, more in parts for k in range(more + 1)]
    try:
        assert min(positions(text, "episodes")) >= 0
    except InputError as error:
        assert repr(text) in str(error)


def test_inspecting_and_recording_load_no_torch():
    code = (
        "import sys; from heptad.shared.cli import main\n"
        "assert not main(['vla', 'record', 'reach', '--episodes', '1'])\n"
        "assert not main(['vla', 'inspect', 'reach-demos']) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "stride", "size"), [("g1_bottle", 3, 26), ("panel_button", 3, 34), ("bridge_rlds", 1, 7)]
)
def test_each_real_set_trains_and_is_scored(run, data, name, stride, size):
    path = data / "robot" / name
    assert run("vla", "inspect", path, "--json")["action_dim"] == size
    assert run("vla", "train", path, "--out", "m", "--episodes", "0-1", *QUICK, "--json")["stride"] == stride
    assert 0 < run("vla", "evaluate", "m", "--data", path, "--episodes", 2, "--json")["chunk_error"] < 2
