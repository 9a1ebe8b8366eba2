"""What programs written against a release rely on. Add to these lists; take nothing away."""

import dataclasses
import inspect
import subprocess
import sys

import pytest
import typer
from PIL import Image

import heptad.graphical as graphical
from heptad.graphical.spanning_tree_map.cli import app

RUN = "--sweeps --threads --seed --device --plot --json"
COMMANDS = {
    "solve": f"file --evidence --no-evidence --seconds --out --method --trees --tables-are-costs --gap {RUN}",
    "pci": f"file --neighbours --neighbors --mod --range --max-changes --seconds --out {RUN}",
    "stereo": f"left right --out --labels --shrink --smoothness --jump --mismatch --seconds --gap {RUN}",
    "generate": "graph --out --nodes --labels --cost --coupling --degree --seed --json",
    "demo": "--out --threads --seed --device --plot --json",
}
FUNCTIONS = {
    "solve": "model * seconds evidence method sweeps gap trees start threads seed progress",
    "plan_pci": "network * mod pci_range max_changes seconds sweeps threads seed progress",
    "generate": "graph * nodes labels cost degree coupling seed",
    "stereo_model": "left right * labels shrink smoothness jump mismatch",
    "plot_trace": "solution title",
    "read_model": "path * tables_are_costs",
    "read_evidence": "path",
    "read_network": "path neighbours",
    "write_model": "model path",
    "write_solution": "assignment path",
    "write_plan": "plan path",
    "Potts": "weight",
    "TruncatedLinear": "weight limit",
    "Modular": "weight modulus",
    "Model.from_arrays": "unary edges pairwise",
    "Model.from_grid": "unary pairwise",
    "Model.from_graph": "graph unary pairwise * weight",
    "Model.from_factors": "domains factors",
    "Model.energy": "self assignment",
    "CellNetwork.from_neighbours": "present neighbours * weights carriers locked top names",
}
CLASSES = {
    "Model": "domains shape nodes n_factors energy from_arrays from_grid from_graph from_factors",
    "Solution": "assignment energy lower_bound gap optimal seconds interrupted trace",
    "CellNetwork": "names present locked neighbours weights top second_level mod pci_range citation from_neighbours",
    "PciPlan": "network pcis mod pci_range colliding collisions weighted_collisions conflicts "
    "feasible changes seconds interrupted",
}


def test_the_public_names():
    assert set(graphical.__all__) == {name.partition(".")[0] for name in FUNCTIONS | CLASSES}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_arguments(name):
    owner, _, method = name.partition(".")
    function = getattr(getattr(graphical, owner), method) if method else getattr(graphical, owner)
    parameters = inspect.signature(function).parameters.values()
    positional, _, keywords = FUNCTIONS[name].partition("*")
    assert [p.name for p in parameters if p.kind != p.KEYWORD_ONLY] == positional.split()
    assert {p.name for p in parameters if p.kind == p.KEYWORD_ONLY} == set(keywords.split())


@pytest.mark.parametrize("name", CLASSES)
def test_the_attributes(name):
    kind = getattr(graphical, name)
    names = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
    assert {name for name in names if not name.startswith("_")} == set(CLASSES[name].split())


def test_the_commands_and_their_flags():
    commands = typer.main.get_command(app).commands
    flags = {
        name: {flag for parameter in command.params for flag in parameter.opts} for name, command in commands.items()
    }
    assert flags == {name: set(words.split()) for name, words in COMMANDS.items()}


def test_the_json_keys(tmp_path, mrf):
    (tmp_path / "cells.csv").write_text("cell,pci\nA,1\nB,2\n")
    (tmp_path / "neighbours.csv").write_text("cell,neighbour\nA,B\n")
    Image.new("L", (8, 6)).save(picture := tmp_path / "view.png")
    run = "energy lower_bound gap optimal seconds interrupted"
    for arguments, keys in [
        (["stereo", picture, picture, "--out", tmp_path / "d.png"], f"{run} height width labels scale out"),
        (["demo", "--out", tmp_path], f"{run} accuracy picture"),
        (["generate", "grid", "--nodes", 9, "--out", tmp_path / "g.uai"], "variables edges labels out"),
        (
            ["solve", tmp_path / "g.uai"],
            f"{run} assignment method evidence observed",
        ),
        (
            ["pci", tmp_path / "cells.csv"],
            "pcis collisions changes cells conflicts feasible weighted_collisions "
            "mod range seconds interrupted citation",
        ),
    ]:
        assert set(mrf(*arguments, "--json")) == set(keys.split())


def test_importing_the_package_and_its_commands_loads_nothing_heavy():
    code = "import sys, heptad.graphical.spanning_tree_map.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "heptad.graphical" in modules
    assert not {"numpy", "numba", "scipy", "matplotlib"} & set(modules)
