"""A new environment outside the checkout, as a user would make one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOMAINS = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))
UV = [sys.executable, "-m", "uv"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
GIT += ["-c", "tag.gpgsign=false"]
# The last would have every command compile torch's modules again.
UNSET = ("PYTHONPATH", "VIRTUAL_ENV", "MAKEFLAGS", "PYTHONDONTWRITEBYTECODE")


def run(*command, cwd, status=0):
    """Return a command's output or, where it is to fail, its message."""
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def commit_all(folder):
    for arguments in (["init"], ["add", "."], ["commit", "--allow-empty", "--message", "A release"]):
        run(*GIT, *arguments, cwd=folder)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        shutil.copy(ROOT / "constraints.txt", folder)
        run(*UV, "venv", "--python", sys.executable, "env", cwd=folder)

    def pip(self, verb, *arguments):
        pins = ["--constraint", "constraints.txt"] if verb == "install" else []
        return run(*UV, "pip", verb, "--python", "env", *pins, *arguments, cwd=self.folder)

    def versions(self):
        listed = json.loads(self.pip("list", "--format", "json"))
        assert not any("editable_project_location" in package for package in listed)
        return {package["name"]: package["version"] for package in listed}

    def domains(self):
        return {name.removeprefix("heptad-") for name in self.versions() if name.startswith("heptad")} - {"shared"}

    def heptad(self, *arguments, status=0):
        out = run("env/bin/heptad", *arguments, cwd=self.folder, status=status)
        return json.loads(out) if "--json" in arguments and not status else out

    def python(self, code):
        return run("env/bin/python", "-c", code, cwd=self.folder)

    def demo(self, group, *options):
        result = self.heptad(group, "demo", "--out", "demo", "--json", *options)
        assert (self.folder / result["picture"]).read_bytes().startswith(b"\x89PNG")
        return result

    def import_everything(self):
        """Import each module of each installed package, so that an undeclared dependency fails."""
        code = (
            "import importlib, pathlib, heptad\n"
            "root = pathlib.Path(heptad.__path__[0])\n"
            "for file in sorted(set(root.rglob('*.py')) - set(root.glob('shared/*.py'))):\n"
            "    parts = file.relative_to(root.parent).with_suffix('').parts\n"
            "    importlib.import_module('.'.join(parts).removesuffix('.__init__'))"
        )
        self.python(code)
