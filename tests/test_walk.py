"""Every command as a newcomer meets it: its help, its flags, a missing file and a wrong one."""

import random
from pathlib import Path

import pytest

from harness.commands import commands, runner
from heptad.shared.cli import GROUPS, main

COMMANDS = commands()
# These read no file.
MAKERS = ("demo", "generate", "examples", "record")
READERS = [name for name in COMMANDS if name == "steer generate" or name.split()[1] not in MAKERS]
# flag: its default, wherever it occurs
COMMON = {"--json": False, "--plot": None, "--seed": 0, "--device": "auto", "--scheduler": None}
NEEDED = {
    "codec retina": ["--frame-rate", "30", "--out", "result.npz"],
    "kano apply": ["--out", "result.npz"],
    "matris discover": ["--out", "result.csv"],
    "mrf stereo": ["--out", "result.png"],
    "mindmix attend": ["wrong.dat"],
    "mvp forecast": ["--horizon", "8", "--out", "result.csv"],
    "pde fit": ["--unknown", "k"],
    "steer evaluate": ["--benign", "wrong.dat"],
    "vla evaluate": ["--task", "shell-game"],
}


def flags(name):
    return {flag: parameter for parameter in COMMANDS[name].params for flag in parameter.opts}


def with_file(name, file):
    """Return the command with `file` for each input that it requires."""
    words = [*name.split(), *NEEDED.get(name, ())]
    for parameter in COMMANDS[name].params:
        flag = parameter.opts[0]
        if not flag.startswith("-"):
            words.append(file)
        elif parameter.required and flag not in words:
            words += [flag, "result" if flag == "--out" else file]
    return words


def test_every_group_is_installed_and_has_a_demo():
    assert {name.split()[0] for name in COMMANDS if name.endswith(" demo")} == set(GROUPS)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_argument(name, capsys):
    assert main([*name.split(), "--help"]) == 0
    assert f"heptad {name}" in capsys.readouterr().out
    assert COMMANDS[name].help
    assert [p.name for p in COMMANDS[name].params if not p.help and not p.hidden] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_common_flag_means_the_same_everywhere(name):
    own, verb = flags(name), name.split()[1]
    assert {flag: own[flag].default for flag in COMMON if flag in own} == {f: COMMON[f] for f in COMMON if f in own}
    expected = {"--json"}
    if verb == "demo":
        expected |= {"--out", "--plot", "--seed", "--device"}
        # Programs may count on finding the picture of `pde demo` in the current folder.
        assert own["--out"].default == Path("." if name == "pde demo" else "heptad-demo")
    if verb in ("train", "pretrain"):
        expected |= {"--out", "--minutes", "--updates", "--resume", "--preset", "--batch-size", "--learning-rate"}
        expected |= {"--seed", "--device", "--plot"}
    if "--jobs" in own:
        expected |= {"--scheduler"}
    if own.keys() & {"--pretrained", "--from", "--start"} and verb in ("train", "pretrain"):
        expected |= {"--from"}
    if own.keys() & {"--optimizer", "--optimiser"}:
        expected |= {"--optimizer"}
    assert expected <= own.keys()


@pytest.mark.parametrize(
    "content",
    [None, b"", b"Dear reader,\nthis is a letter.\n", random.Random(0).randbytes(999)],
    ids=["missing", "empty", "text", "bytes"],
)
@pytest.mark.parametrize("name", READERS)
def test_a_missing_or_wrong_file_is_named_and_nothing_is_written(name, content, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if content is not None:
        Path("wrong.dat").write_bytes(content)
    message = runner(capsys)(*with_file(name, "wrong.dat"), status=2)
    assert message.startswith("Error: ") and "wrong.dat" in message and message.count("\n") == 1, message
    assert [path.name for path in tmp_path.iterdir()] == ["wrong.dat"] * (content is not None)
