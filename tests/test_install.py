"""Each domain installs by itself outside the checkout, and all seven install together."""

import random
import shutil
import wave
import zipfile
from collections import Counter

import pytest

from harness.installing import DOMAINS, Environment, commit_all
from heptad.shared.cli import GROUPS


@pytest.fixture
def alone(wheels, tmp_path):
    """Install one domain from its wheel, with no peer that could hide an undeclared dependency."""

    def install(domain):
        environment = Environment(tmp_path)
        environment.pip("install", "--find-links", wheels, f"heptad-{domain}")
        assert environment.domains() == {domain}
        group, (other, _) = next(entry for entry in GROUPS.items() if entry[1][0] != domain)
        assert f"pip install ./shared './packages/{other}'" in environment.heptad(group, "demo", status=2)
        environment.import_everything()
        return environment

    return install


def test_graphical_alone_needs_no_torch(alone):
    environment = alone("graphical")
    assert "torch" not in environment.versions()
    result = environment.demo("mrf")
    assert result["lower_bound"] <= result["energy"]


def test_sciml_alone(alone):
    environment = alone("sciml")
    for group in ("counts", "flowcast"):
        environment.demo(group, "--updates", "2")
    environment.heptad("pde", "examples", "wave")
    assert environment.heptad("pde", "solve", "wave.toml", "--out", "u.nc", "--json")["error"] < 5e-9


def test_snn_alone(alone, tmp_path):
    environment = alone("snn")
    environment.demo("snn")
    with wave.open(str(tmp_path / "hum.wav"), "wb") as sound:
        sound.setparams((1, 1, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(range(64, 192)) * 50)
    result = environment.heptad("snn", "predict", "digits", "hum.wav", "--json")
    assert result["predictions"][0]["label"] in set("0123456789")


def test_neuro_eeg_alone(alone, tmp_path):
    environment = alone("neuro-eeg")
    assert min(scores["1"] for scores in environment.demo("eeg")["accuracy"].values()) > 0.6
    rows = "".join(f"{n / 200},{n * 37 % 50 - 25},{n * 11 % 40 - 20}\n" for n in range(1000))
    (tmp_path / "headset.csv").write_text("time,AF7,AF8\n" + rows)
    environment.heptad("eeg", "tokenize", "headset.csv", "--out", "tokens.npz")
    assert (tmp_path / "tokens.npz").read_bytes().startswith(b"PK")
    (tmp_path / "headset_seizures.csv").write_text("onset,duration\n1,2\n")
    assert environment.heptad("mvp", "evaluate", "line-length", "headset.csv", "--json")["seizures"] == 1


def test_materials_alone(alone, tmp_path):
    environment = alone("materials")
    (tmp_path / "POSCAR").write_text("Si\n5.3\n0 .5 .5\n.5 0 .5\n.5 .5 0\nSi\n2\nDirect\n0 0 0\n.25 .25 .27\n")
    environment.heptad("matris", "relax", "si", "POSCAR", "--out", "relaxed.extxyz")
    result = environment.heptad("matris", "predict", "universal", "relaxed.extxyz", "--json")
    assert result["structures"][0]["energy"] / 2 == pytest.approx(-5.42, abs=0.4)
    assert len(environment.demo("oxtal", "--samples", "1")["samples"]) == 1


def test_interp_dynamics_alone_and_its_missing_extra(alone, wheels, tmp_path):
    environment = alone("interp-dynamics")
    environment.demo("dsa")
    rng, y, rows = random.Random(0), 0, ["u,y"]
    for u in (rng.gauss(0, 1) for _ in range(200)):
        rows.append(f"{u},{y}")
        y = 0.8 * y + u
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("\n".join(rows))
    assert environment.heptad("dsa", "fit", "a.csv", "--json")["eigenvalues"] == [pytest.approx([0.8, 0])]
    # Without Dask this ends before any address is tried, and with it an empty address is refused.
    compare = ("dsa", "compare", "a.csv", "b.csv", "--scheduler", " ")
    assert "run: pip install distributed" in environment.heptad(*compare, status=2)
    environment.pip("install", "--find-links", wheels, "heptad-interp-dynamics[dask]")
    assert "address is empty" in environment.heptad(*compare, status=2)


def test_robotics_alone(alone):
    assert alone("robotics").demo("vla")["success_rate"] > 0.8


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_from_a_git_url(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository")
    commit_all(repository)
    environment = Environment(tmp_path / "user")
    environment.pip("install", f"git+{repository.as_uri()}#subdirectory=packages/sciml")
    assert environment.domains() == {"sciml"}
    environment.demo("pde")


def test_no_two_wheels_share_a_file_so_that_no_order_can_matter(wheels):
    names = Counter(name for wheel in wheels.glob("*.whl") for name in zipfile.ZipFile(wheel).namelist())
    assert max(names.values()) == 1
    assert "heptad/__init__.py" not in names
    assert all(f"heptad/{name.replace('-', '_')}/py.typed" in names for name in ("shared", *DOMAINS))


def test_all_seven_install_in_either_order_and_each_leaves_without_the_rest(wheels, tmp_path):
    order = random.Random(0).sample(DOMAINS, len(DOMAINS))
    forward, backward = Environment(tmp_path / "forward"), Environment(tmp_path / "backward")
    for environment, domains in ((forward, order), (backward, order[::-1])):
        for domain in domains:
            environment.pip("install", "--find-links", wheels, f"heptad-{domain}")
    assert forward.domains() == set(DOMAINS) and forward.versions() == backward.versions()
    forward.pip("check")
    for domain in order:
        forward.pip("uninstall", f"heptad-{domain}")
        statuses = forward.python(f"from heptad.shared.cli import main\nprint([main([g, '-h']) for g in {[*GROUPS]}])")
        assert statuses.splitlines()[-1] == str([2 * (package == domain) for package, _ in GROUPS.values()])
        if domain == "snn":
            forward.import_everything()
            forward.demo("pde")
        forward.pip("install", "--find-links", wheels, f"heptad-{domain}")
