"""Build one domain's release in dist/TAG/, and check it as its user would install it. Nothing is published."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = (sys.executable, "-m", "uv", "--quiet")


def run(*command: object, cwd: Path = ROOT) -> None:
    """Run a step, with no way for the checkout to stand in for what was installed."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))}
    words = [str(word) for word in command]
    if subprocess.run(words, cwd=cwd, env=environment).returncode:
        sys.exit(f"Error: nothing was released, since this failed: {' '.join(words)}")


def git(*arguments: str) -> str:
    """Return git's output, which is empty outside a repository."""
    if not (ROOT / ".git").exists():
        return ""
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def version_in(project: str) -> str:
    return str(tomllib.loads(project)["project"]["version"])


def checked_tag(package: str, asked: str | None) -> str:
    """Return the tag of this version. A version that is already tagged must still mean the same code."""
    version = version_in((ROOT / "packages" / package / "pyproject.toml").read_text())
    tag = f"{package}-v{version}"
    for other in [asked] if asked else git("tag", "--points-at", "HEAD", "--list", f"{package}-v*").split():
        if other != tag:
            sys.exit(f"Error: the tag is {other}, and packages/{package}/pyproject.toml has version {version}")
    shared = version_in((ROOT / "shared/pyproject.toml").read_text())
    for earlier in git("tag", "--list", "*-v[0-9]*").split():
        then = git("show", f"{earlier}:shared/pyproject.toml")
        held = {"shared": bool(then) and version_in(then) == shared, f"packages/{package}": earlier == tag}
        for folder in (folder for folder, same_version in held.items() if same_version):
            paths = ("--", f"{folder}/src", f"{folder}/pyproject.toml")
            if git("diff", "--name-only", earlier, *paths) or git("ls-files", "--others", "--exclude-standard", *paths):
                sys.exit(f"Error: {folder} has changed since {earlier}, and its version has not; raise it")
    return tag


def check(package: str, demo: str, wheels: Path, scratch: Path, *, tests: bool) -> None:
    """Install the wheels in a new environment, and run the demo there before any peer could hide a missing import."""
    python = scratch / "env/bin/python"
    install = (*UV, "pip", "install", "--python", python, "--constraint", ROOT / "constraints.txt")
    run(*UV, "venv", "--python", sys.executable, "env", cwd=scratch)
    run(*install, *wheels.glob("*.whl"), cwd=scratch)
    listing = subprocess.check_output([*UV[:-1], "pip", "list", "--python", python, "--format", "json"], cwd=scratch)
    ours = {entry["name"] for entry in json.loads(listing) if entry["name"].startswith("heptad")}
    if ours != {"heptad-shared", f"heptad-{package}"}:
        sys.exit(f"Error: installing heptad-{package} gave {', '.join(sorted(ours))}")
    run(python.with_name("heptad"), demo, "demo", cwd=scratch)
    if tests:
        run(*install, "--group", "test", "--group", f"packages/{package}/pyproject.toml:test")
        run(python, "-m", "pytest", "--quiet", f"packages/{package}/tests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml")))
    parser.add_argument("demo", help="the group whose demo is run")
    parser.add_argument("--tag", help="must name the package's version")
    parser.add_argument("--no-tests", action="store_true", help="check with the demo alone")
    arguments = parser.parse_args()
    tag = checked_tag(arguments.package, arguments.tag)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for folder in ("shared", f"packages/{arguments.package}"):
            run(*UV, "build", "--no-sources", "--no-create-gitignore", "--out-dir", scratch / tag, folder)
        check(arguments.package, arguments.demo, scratch / tag, scratch, tests=not arguments.no_tests)
        shutil.rmtree(ROOT / "dist" / tag, ignore_errors=True)
        shutil.copytree(scratch / tag, ROOT / "dist" / tag)
    print(f"\nBuilt and checked dist/{tag}/. Its users run: pip install --find-links {tag} heptad-{arguments.package}")
    if not git("tag", "--list", tag):
        print(f"To release it: git tag {tag} && git push origin {tag}")


if __name__ == "__main__":
    main()
