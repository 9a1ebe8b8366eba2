"""The workspace's own pages: their examples, their links, and the launchers that they name."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk
from ase.io import write
from safetensors.numpy import load_file

from harness.commands import commands, runner
from harness.installing import ROOT
from harness.pages import BLOCK, run_page, shorten_training

PAGES = sorted(page for folder in (".", "shared", "packages/*") for page in ROOT.glob(f"{folder}/README.md"))
PAGES += sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/docs/*.md")])
BIN = Path(sys.executable).parent


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Synthetic frames as DATA, and crystals to relax."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for n in range(40):
        Path(f"DATA/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"DATA/{n % 2}/{n}.npy", (rng.random((20, 8)) < 0.2 + 0.3 * (n % 2)).astype(np.uint8))
    write("candidates.extxyz", [bulk("Si", a=5.3), bulk("Cu")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_exist(page):
    text, known = page.read_text(), commands()
    prose = re.sub(r"`[^`\n]+`", "", BLOCK.sub("", text))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    groups = "|".join({name.split()[0] for name in known})
    for name, rest in re.findall(rf"\bheptad ((?:{groups}) [a-z]+)([^`\n#]*)", text):
        flags = {flag for parameter in known[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r" (--[a-z][\w-]*)", rest)) <= flags | {"--help"}, name + rest


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "shared/README.md", "docs/training.md", "docs/scale-out.md"])
def test_the_examples_run(page, inputs, monkeypatch, capsys):
    shorten_training(monkeypatch)
    assert run_page(ROOT / page, capsys) > 0


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["two nodes", "accelerate"])
def test_the_installed_command_trains_under_a_launcher(launcher, inputs, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    if launcher == "accelerate":
        # On CPUs, accelerate starts several processes only through its torchrun launcher, which this flag names.
        launches = [f"accelerate launch --multi_gpu --num_processes 2 --main_process_port {port} --no_python"]
    else:
        meeting = f"--rdzv_backend c10d --rdzv_endpoint 127.0.0.1:{port} --rdzv_id 1 --local_addr 127.0.0.1"
        launches = [f"torchrun --nnodes 2 --nproc_per_node 1 {meeting} --no-python"] * 2
    train = ["snn", "train", "DATA", "--neuron", "relu", "--updates", "6", "--device", "cpu", "--json", "--out"]
    with ExitStack() as stack:
        processes = []
        for program, *options in map(str.split, launches):
            command = [BIN / program, *options, BIN / "heptad", *train, "two"]
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)))
            stack.callback(processes[-1].terminate)
        printed = "".join(process.communicate(timeout=600)[0] for process in processes)
    assert [process.returncode for process in processes] == [0] * len(processes)
    assert json.loads(printed).keys() == runner(capsys)(*train, "one").keys()
    one, two = (load_file(f"{folder}/model.safetensors") for folder in ("one", "two"))
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=1e-4)
