"""Opening any ASE calculator, and running one over many structures."""

import json
import os
import signal
import subprocess
import sys
import threading

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from harness.cluster import loopback_cluster
from heptad.materials.properties.calculators import CalculatorSpec, open_calculator, parse_options
from heptad.materials.properties.screening import screen
from heptad.shared import ComputationError, InputError

SCRIPT = """
import ctypes, os
from ase.calculators.emt import EMT

print("importing")

class Noisy(EMT):
    def __init__(self, device=None, **keywords):
        super().__init__(**keywords)
        self.device = device
        print("made")

    def calculate(self, *arguments):
        print("from Python")
        os.write(1, b"from the descriptor")
        ctypes.CDLL(None).printf(b"from C")
        super().calculate(*arguments)

ready = EMT()
"""


def energy(atoms, calculator):
    return calculator.get_potential_energy(atoms)


@pytest.fixture
def script(tmp_path, monkeypatch):
    (tmp_path / "my_potential.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    yield "my_potential"
    sys.modules.pop("my_potential", None)


def test_a_name_a_class_and_an_object_give_the_same_calculator():
    argon, keywords = bulk("Ar"), {"sigma": 3.4, "epsilon": 0.01}
    made = LennardJones(**keywords)
    assert open_calculator(made) is made
    for name in ("lj", "LJ", "ase.calculators.lj:LennardJones"):
        assert energy(argon, open_calculator(name, options=keywords)) == energy(argon, made)
        assert energy(argon, open_calculator(CalculatorSpec(name, "cpu", keywords))) == energy(argon, made)


def test_a_script_in_the_working_folder_is_found_and_is_given_the_device(script):
    before = list(sys.path)
    assert open_calculator(f"{script}:Noisy", "cuda:1").device == "cuda:1"
    assert open_calculator(f"{script}:Noisy").device is None
    assert isinstance(open_calculator(f"{script}:ready"), EMT)
    assert sys.path == before


def test_options_are_json_or_text_and_are_never_evaluated():
    pairs = ["a=3", "b=.5", "c=False", "d=null", 'e=[1, {"f": "g"}]', "h=1+1", "i=x=y", 'j="3"', "k=medium", "l="]
    assert list(parse_options(pairs).values()) == [
        3,
        0.5,
        False,
        None,
        [1, {"f": "g"}],
        "1+1",
        "x=y",
        "3",
        "medium",
        "",
    ]
    for pairs, message in [(["sigma"], "key=value"), (["a=1", "a=2"], "twice"), (["a=['b']"], "not JSON")]:
        with pytest.raises(InputError, match=message):
            parse_options(pairs)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (CalculatorSpec("lj", options={"sigmaa": 3}), "no option 'sigmaa'; it has epsilon, sigma"),
        (CalculatorSpec("emt", "cuda"), "no argument called device"),
        ("no_such_module_here:make", "cannot be imported"),
        ("ase.calculators.emt:Missing", "cannot be imported"),
        ("math:pi", "neither"),
        ("builtins:dict", "gives a dict"),
        ("ase:Atoms", "gives a Atoms"),
        ("tersoff", "cannot be made"),
        (EMT, "an ASE calculator or a name"),
    ],
)
def test_what_is_no_calculator_is_refused_with_the_cause(spec, message):
    with pytest.raises(InputError, match=message):
        open_calculator(spec)


def test_nothing_that_a_calculator_prints_reaches_the_json(script):
    ase.io.write("cu.extxyz", bulk("Cu"))
    command = [sys.executable, "-c", "from heptad.shared.cli import main; raise SystemExit(main())"]
    done = subprocess.run([*command, "matris", "relax", f"{script}:Noisy", "cu.extxyz", "--json"], capture_output=True)
    assert json.loads(done.stdout)["converged"] == 1
    assert all(text in done.stderr for text in (b"importing", b"made", b"from Python", b"descriptor", b"from C"))


def test_a_failure_neither_loses_the_others_nor_spoils_the_calculator():
    # After it refuses an element, EMT takes a second structure of that element for one that it has set up.
    structures = [bulk("Cu"), bulk("Fe"), bulk("Fe", a=3), bulk("Al")]
    outcome = screen(energy, structures, "emt")
    assert outcome.results == {0: energy(structures[0], EMT()), 3: energy(structures[3], EMT())}
    assert [(type(error), "Fe" in str(error)) for error in outcome.failures.values()] == [(InputError, True)] * 2
    crashed = screen(lambda atoms, _: 1 / len(atoms), [[], [0]], "emt")
    assert isinstance(crashed.failures[0], ComputationError)
    assert crashed.results == {1: 1}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_has_finished(number):
    def work(item, _):
        if item == "stop":
            signal.raise_signal(number)
        return item

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        outcome = screen(work, ["a", "b", "stop", "c"], "emt")
        with pytest.raises(KeyboardInterrupt):
            screen(work, ["stop"], "emt")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (outcome.results, outcome.failures, outcome.interrupted) == ({0: "a", 1: "b"}, {}, True)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_each_process_makes_one_calculator_and_agrees_with_this_one():
    def work(atoms, calculator):
        calculator.uses = getattr(calculator, "uses", 0) + 1
        return os.getpid(), calculator.uses, calculator.get_potential_energy(atoms)

    structures = [bulk("Cu", a=3.5 + step / 50) for step in range(6)]
    outcome = screen(work, [*structures, bulk("Fe")], "emt", jobs=2)
    processes, uses, energies = zip(*outcome.results.values(), strict=True)
    assert list(energies) == [energy(atoms, EMT()) for atoms in structures]
    assert os.getpid() not in processes
    assert uses.count(1) <= len(set(processes))
    assert list(outcome.failures) == [6]
    with pytest.raises(InputError, match="no option"):
        screen(work, structures, CalculatorSpec("emt", options={"x": 1}), jobs=2)


def test_the_threads_of_a_dask_worker_do_not_share_a_calculator():
    def work(atoms, calculator):
        owner = vars(calculator).setdefault("owner", threading.get_ident())
        return owner == threading.get_ident(), calculator.get_potential_energy(atoms)

    structures = [bulk("Cu", a=3.5 + step / 50) for step in range(6)]
    with loopback_cluster(threads=2, processes=False) as cluster:
        outcome = screen(work, [*structures, bulk("Fe")], EMT(), scheduler=cluster.scheduler_address)
    assert list(outcome.results.values()) == [(True, energy(atoms, EMT())) for atoms in structures]
    assert list(outcome.failures) == [6]
