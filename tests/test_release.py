"""`make release`, and packages of different releases in one environment."""

import ast
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from harness.installing import DOMAINS, GIT, ROOT, UV, Environment, commit_all, run

pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
# The first main with all seven domains.
EARLIER = "3de0f7a1abc0f0fde2f03ba9f8c0d5f9f2f903e1"


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """The packages as they were then."""
    folder = tmp_path_factory.mktemp("earlier")
    if subprocess.run(["git", "cat-file", "-e", EARLIER], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    run("git", "archive", "--output", folder / "tree.tar", EARLIER, "shared", "packages", cwd=ROOT)
    run("tar", "-xf", "tree.tar", cwd=folder)
    return folder


@pytest.fixture
def repository(source, tmp_path):
    commit_all(folder := shutil.copytree(source, tmp_path / "repository"))
    return folder


def release(repository, *options, status=0):
    return run(
        sys.executable, "scripts/release.py", "sciml", "pde", "--no-tests", *options, cwd=repository, status=status
    )


@pytest.mark.parametrize("domain", DOMAINS)
def test_each_domain_has_a_bounded_range_on_shared_and_on_no_other(domain):
    own = project(ROOT / "packages" / domain)
    wanted = [
        *own["dependencies"],
        *(entry for extra in own.get("optional-dependencies", {}).values() for entry in extra),
    ]
    ours = [entry for entry in wanted if entry.startswith("heptad")]
    assert ours and all(re.fullmatch(r"heptad-shared(\[.*\])?>=[\d.]+,<[\d.]+", entry) for entry in ours)


def test_a_tag_names_the_package_that_make_releases():
    recipe = run("make", "--dry-run", "release", "TAG=interp-dynamics-v0.1.0", cwd=ROOT)
    assert "scripts/release.py interp-dynamics dsa --tag" in recipe
    assert "Name one package" in run("make", "--dry-run", "release", cwd=ROOT, status=2)


def test_a_version_cannot_stand_for_two_things(repository):
    assert "the tag is sciml-v9" in release(repository, "--tag", "sciml-v9", status=1)
    run(*GIT, "tag", "snn-v0.0.1", cwd=repository)
    (added := repository / "shared/src/heptad/shared/added.py").touch()
    assert "shared has changed since snn-v0.0.1" in release(repository, status=1)
    added.unlink()
    run(*GIT, "tag", f"sciml-v{project(repository / 'packages/sciml')['version']}", cwd=repository)
    (repository / "packages/sciml/src/heptad/sciml/__init__.py").write_text("# changed")
    assert "packages/sciml has changed" in release(repository, status=1)
    assert not (repository / "dist").exists()


def test_a_release_installs_beside_a_domain_of_an_earlier_one(repository, earlier, tmp_path):
    tag = f"sciml-v{project(repository / 'packages/sciml')['version']}"
    run(*GIT, "tag", tag, cwd=repository)
    release(repository)
    new, old = repository / "dist" / tag, tmp_path / "old"
    assert sorted(wheel.name.split("-")[0] for wheel in new.glob("*.whl")) == ["heptad_sciml", "heptad_shared"]
    for folder in ("shared", "packages/interp-dynamics"):
        run(*UV, "build", "--wheel", "--no-sources", "--out-dir", old, folder, cwd=earlier)

    environment = Environment(tmp_path / "user")
    environment.pip("install", "--find-links", old, "heptad-interp-dynamics")
    before = environment.versions()["heptad-shared"]
    environment.pip("install", "--find-links", new, "heptad-sciml")
    assert environment.versions()["heptad-shared"] == project(ROOT / "shared")["version"] != before
    environment.pip("check")
    environment.demo("dsa")
    environment.demo("pde")


def test_shared_still_has_every_name_that_an_earlier_domain_imports(earlier):
    used = set()
    for file in earlier.glob("packages/*/src/**/*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and (n.module or "").startswith("heptad.shared")]
        names = {alias.asname or alias.name: f"{n.module}.{alias.name}" for n in imports for alias in n.names}
        used |= set(names.values())
        modules = {name: full for name, full in names.items() if full.count(".") == 2}
        used |= {
            f"{modules[n.value.id]}.{n.attr}"
            for n in nodes
            if isinstance(n, ast.Attribute) and getattr(n.value, "id", None) in modules
        }
    assert "heptad.shared.training.train" in used
    for name in used:
        pkgutil.resolve_name(name)
