"""What programs written against a release rely on. Add to these lists; take nothing away."""

import dataclasses
import inspect
import subprocess
import sys

import pytest
import typer

from heptad.sciml import kano
from heptad.sciml.kano.cli import app

RUN = "--out --seed --device --plot --json"
COMMANDS = {
    "fit": f"file {RUN} --preset --periodic --validation --x --y --t --inputs --outputs --u --axes --length --dt "
    "--layers --width --minutes --updates --resume",
    "apply": f"model file {RUN} --time --splines --x --y --inputs --outputs --axes",
    "hamiltonian": f"file {RUN} --use --validation --x --t --psi --initial --position --momentum --axes --length --dt",
    "demo": RUN,
}
FUNCTIONS = {
    "fit": "x inputs outputs * preset periodic validation training progress",
    "fit_trajectories": "x t u * preset periodic validation training progress",
    "fit_hamiltonian": "x t * psi initial position momentum validation progress",
    "save_model": "model folder",
    "load_model": "folder",
    "plot_model": "model",
    "quantise": "symbol f",
    "Network": "x * layers width preset",
    "Training": "* layers width minutes updates seed device folder resume",
    "Operator.__call__": "self inputs x * splines device",
    "Operator.symbol": "self x xi * y eta",
    "Hamiltonian.evolve": "self psi time * splines",
    "Hamiltonian.potential": "self x * splines",
    "Hamiltonian.kinetic": "self xi * splines",
    "Hamiltonian.nonlinearity": "self amplitude * splines",
}
MODEL = "formula terms validation_error spline_error coverage notes"
CLASSES = {
    "Operator": f"{MODEL} parameters symbol",
    "Hamiltonian": f"{MODEL} supervision potential kinetic nonlinearity evolve",
    "Term": "expression coefficient uncertainty",
}


def test_the_public_names():
    assert set(kano.__all__) == {name.partition(".")[0] for name in FUNCTIONS | CLASSES}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_arguments(name):
    owner, _, method = name.partition(".")
    function = getattr(getattr(kano, owner), method) if method else getattr(kano, owner)
    parameters = inspect.signature(function).parameters.values()
    positional, _, keywords = FUNCTIONS[name].partition("*")
    assert [p.name for p in parameters if p.kind != p.KEYWORD_ONLY] == positional.split()
    assert {p.name for p in parameters if p.kind == p.KEYWORD_ONLY} == set(keywords.split())


@pytest.mark.parametrize("name", CLASSES)
def test_the_attributes(name):
    kind = getattr(kano, name)
    names = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
    assert {name for name in names if not name.startswith("_")} == set(CLASSES[name].split())


def test_the_commands_and_their_flags():
    commands = typer.main.get_command(app).commands
    flags = {name: {flag for option in command.params for flag in option.opts} for name, command in commands.items()}
    assert flags == {name: set(words.split()) for name, words in COMMANDS.items()}


def test_importing_the_package_and_its_commands_loads_nothing_heavy():
    code = "import sys, heptad.sciml.kano.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "heptad.sciml.kano" in modules
    assert not {"numpy", "scipy", "matplotlib", "torch"} & set(modules)
