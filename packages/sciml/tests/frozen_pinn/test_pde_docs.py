import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/frozen-pinn.md", "docs/problem-files.md"])
def test_the_examples_run_as_written(page, tmp_path, monkeypatch, pde):
    """Python blocks and `heptad pde` lines run in order. A TOML block is saved under its name."""
    monkeypatch.chdir(tmp_path)
    ran = 0
    for language, title, code in re.findall(r"^```(\w+) ?(.*)\n((?s:.*?))^```", (PACKAGE / page).read_text(), re.M):
        if language == "toml":
            Path(title).write_text(code)
        elif language == "python":
            exec(code, {})
        for line in re.findall(r"^heptad pde (?!demo)([^#\n]*)", code, re.M):
            assert pde(*line.split())[0] == 0, line
            ran += 1
    assert ran
