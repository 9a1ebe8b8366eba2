"""Running the examples of a README or a page as they are written."""

import glob
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from heptad.shared import budgets
from heptad.shared.cli import main

BLOCK = re.compile(r"^```(\w+) ?(.*)\n((?s:.*?))^```", re.MULTILINE)
# Installing, the demos and torchrun have tests of their own.
ELSEWHERE = re.compile(r"(uv )?pip |make |source |heptad \w+ demo\s*(#|$)|torchrun ")
OUTPUTS = ("--out", "--plot", "--save", "--video")


def pages_of(package):
    """Return the README and the pages under docs/ that have examples."""
    pages = [package / "README.md", *sorted(package.glob("docs/*.md"))]
    return [page for page in pages if {"sh", "python"} & {block[0] for block in BLOCK.findall(page.read_text())}]


def shorten_training(monkeypatch, seconds=3.0):
    """End every run of the shared loop after `seconds`, whatever its budget."""
    used = budgets.Budget.used

    def sooner(self, update, spent):
        return used(replace(self, minutes=min(self.minutes or seconds, seconds / 60)), update, spent)

    monkeypatch.setattr(budgets.Budget, "used", sooner)


def run_page(page, capsys, names=None):
    """Run the `python` and `sh` blocks in order, in the current folder, and return how many examples ran.

    A block with a file's name after its language is saved under that name. The caller provides the other inputs.
    Every command must succeed and leave the outputs that it names.
    """
    names, ran = {"__name__": "example"} if names is None else names, 0
    for language, title, code in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), names)
            ran += 1
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if shlex.split(line, comments=True) and not ELSEWHERE.match(line):
                    _run_line(line, capsys)
                    ran += 1
    return ran


def _run_line(line, capsys):
    words = [os.path.expandvars(word) for word in shlex.split(line, comments=True)]
    if words[0] != "heptad":
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-c", line], env=os.environ | {"PATH": path}, check=True)
        return
    words = [match for word in words for match in ("*" in word and sorted(glob.glob(word))) or [word]]  # noqa: PTH207
    capsys.readouterr()
    assert main(words[1:]) == 0, f"{line}\n{capsys.readouterr().err}"
    for flag, value in zip(words, words[1:], strict=False):  # noqa: RUF007
        assert flag not in OUTPUTS or Path(value).exists(), line
