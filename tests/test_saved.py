"""No kind of model can be saved without a kept example, which its package's tests open."""

import ast
import importlib
import json

from harness.installing import ROOT


def test_every_kind_that_is_saved_has_an_example_in_format_1():
    saved = set()
    for file in ROOT.glob("packages/*/src/heptad/**/*.py"):
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts[3:])
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "save_folder":
                saved.add(getattr(importlib.import_module(name), node.args[1].id))
    configs = [json.loads(file.read_text()) for file in ROOT.glob("packages/*/tests/saved/**/config.json")]
    assert len(saved) >= 17
    assert saved <= {config.get("kind") for config in configs if config.get("format") == 1}
