"""Running `heptad` in the test's own process, and going through the installed commands."""

import json
from importlib.metadata import entry_points

import typer.main

from heptad.shared.cli import main


def runner(capsys, *group):
    """Return a function that runs `heptad`, and returns its JSON, its table or, where it is to fail, its message."""

    def call(*arguments, status=0):
        capsys.readouterr()
        result = main([*group, *map(str, arguments)])
        out, call.stderr = capsys.readouterr()
        assert result == status, call.stderr
        return call.stderr if status else json.loads(out) if "--json" in arguments else out

    return call


def commands():
    """Return each installed command under its name, such as "mrf solve"."""
    groups = {point.name: typer.main.get_command(point.load()) for point in entry_points(group="heptad.commands")}
    return {f"{name} {verb}": command for name in sorted(groups) for verb, command in groups[name].commands.items()}
