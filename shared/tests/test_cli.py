import subprocess
import sys
import time
from importlib.metadata import EntryPoint
from types import SimpleNamespace

import pytest

import heptad.shared
from heptad.shared import ComputationError, InputError, cli
from heptad.shared.command import Json, command_group, report


@pytest.fixture
def toy(monkeypatch):
    """Install a group `toy` in place of whatever else is installed."""
    app = command_group("A toy.")

    @app.command()
    def fail(kind: str):
        raise {"input": InputError, "computation": ComputationError, "interrupt": KeyboardInterrupt}[kind](
            "a\x1b[2J.csv: why"
        )

    @app.command()
    def drop():
        class Finalised:
            def __del__(self):
                raise KeyboardInterrupt

        Finalised()
        for _ in range(1000):
            time.sleep(0.01)

    @app.command()
    def show(as_json: Json = False):
        report({"Name": "[red]x[/red]"}, {"value": 1.5}, as_json=as_json)

    monkeypatch.setattr(cli, "entry_points", lambda group: [EntryPoint("toy", "toy:app", group)])
    monkeypatch.setattr(EntryPoint, "load", lambda self: app)


def test_the_public_names_are_those_released():
    assert heptad.shared.__all__ == ["ComputationError", "InputError"]


def test_installed_groups_are_listed(toy, capsys):
    assert cli.main([]) == 0
    assert "toy" in capsys.readouterr().out


def test_the_listing_imports_no_group_and_nothing_heavy():
    code = "import sys; from heptad.shared.cli import main; main([]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "heptad.shared.cli" in modules
    assert not {"typer", "rich", "numpy", "heptad.graphical"} & set(modules)


@pytest.mark.parametrize(
    ("group", "hint"), [("mrf", "heptad-graphical"), ("eeg", "heptad-neuro-eeg"), ("toi", "'toy'")]
)
def test_a_missing_group_says_what_to_do(group, hint, toy, capsys):
    assert cli.main([group, "demo"]) == 2
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "status"), [("input", 2), ("computation", 1)])
def test_an_error_is_one_harmless_line_and_an_exit_status(kind, status, toy, capsys):
    assert cli.main(["toy", "fail", kind]) == status
    assert capsys.readouterr() == ("", "Error: a\\x1b[2J.csv: why\n")


def test_ctrl_c_and_a_wrong_flag_have_their_usual_statuses(toy):
    assert cli.main(["toy", "fail", "interrupt"]) == 130
    assert cli.main(["toy", "show", "--nonsense"]) == 2


def test_a_ctrl_c_within_a_finaliser_is_not_lost(toy, capsys):
    assert cli.main(["toy", "drop"]) == 130
    assert "Traceback" not in capsys.readouterr().err


def test_a_group_that_an_older_release_lacks_is_told_from_a_missing_package(monkeypatch, capsys):
    point = SimpleNamespace(name="pde", dist=SimpleNamespace(name="heptad-sciml"))
    monkeypatch.setattr(cli, "entry_points", lambda group: [point])
    assert cli.main(["counts", "demo"]) == 2
    assert "not in the installed release of heptad-sciml" in capsys.readouterr().err


def test_json_stands_alone_and_a_table_keeps_text_as_it_is(toy, capsys):
    assert cli.main(["toy", "show", "--json"]) == cli.main(["toy", "show"]) == 0
    assert capsys.readouterr().out == '{"value": 1.5}\nName  [red]x[/red]\n'
