"""KANO beside its peers: `make bench M=kano`, about 14 minutes on one core.

Finished rows are kept in build/bench/kano.json, and a second run goes on from there.
ARGS="operators noise" runs only those parts, and ARGS="--fresh" forgets the chosen parts' rows first.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from kano_peers import fno
from kano_peers.plain import dense, library, relative_error
from kano_peers.tables import print_tables
from scipy.io import loadmat
from threadpoolctl import threadpool_limits

from heptad.sciml import kano
from heptad.sciml.kano import synthetic
from heptad.shared.benchmarks import run_rows

DATA = Path(os.environ.get("HEPTAD_DATA", "")) / "pde"
SEED = 100
X, PERIOD = synthetic.points(), [(-np.pi, 2 * np.pi)]
TERMS = {
    "G1": {"x**2*f": 1, "f_xx": -1},
    "G2": {"x*f_x": 1, "f_xx": 1},
    "G3": {"f**3": 1, "x*f_x": 1, "f_xx": 1},
}
LIBRARY = {"x**2*f": (2, 0), "x*f_x": (1, 1), "f_xx": (0, 2), "f**3": "f**3"}
WELL = {"x**4": 1, "x**2": -1, "x": 1 / 16}


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def coefficient_error(model, truth, among=None):
    """The largest error of a coefficient. A missing or surplus term counts in full."""
    found = {term.expression: term.coefficient for term in model.terms}
    return float(max(abs(found.get(name, 0) - truth.get(name, 0)) for name in among or found | truth))


def right_terms(model, truth):
    return {term.expression for term in model.terms} == set(truth)


def operators():
    """Synthetic: 2000 functions of group A to fit, 400 to validate, and 400 each of A and of B to test."""

    def run(name):
        rng = np.random.default_rng(SEED)
        f, *tests = (synthetic.functions(group, count, rng) for group, count in (("A", 2400), ("A", 400), ("B", 400)))
        g = synthetic.outputs(name, f)
        fitted, held = (f[:2000], g[:2000]), (f[2000:], g[2000:])
        model, seconds = timed(kano.fit, X, f, g)
        paper, paper_seconds = timed(kano.fit, X, f, g, preset="paper")
        (network, _), fno_seconds = timed(fno.train, *fitted, held, modes=(128,), width=32, layers=2, seconds=60)
        (regression, _), library_seconds = timed(library, PERIOD, *fitted)
        models = {
            "KANO": (model, seconds),
            "its splines": (partial(model, splines=True), None),
            "`paper` splines": (partial(paper, splines=True), paper_seconds),
            "FNO": (network, fno_seconds),
            "Library": (regression, library_seconds),
            "Dense": timed(dense, *fitted, held),
        }

        def scores(f):
            return {key: relative_error(apply(f), synthetic.outputs(name, f)) for key, (apply, _) in models.items()}

        rows = {f"{name}, {group}": scores(test) for group, test in zip("AB", tests, strict=True)}
        rows[f"{name}, seconds"] = {key: seconds for key, (_, seconds) in models.items()}
        rows[name] = {
            "Formula": model.formula,
            "Coefficient error": coefficient_error(model, TERMS[name]) if name in TERMS else None,
            "Spline weights": model.parameters,
        }
        if name == "G1":
            inputs = {family: synthetic.functions(family, 200, rng) for family in synthetic.FAMILIES}
            inputs |= {f"{share:.0%} of B": (1 - share) * tests[0] + share * tests[1] for share in (0.5, 0.9, 0.99)}
            for label, values in inputs.items():
                rows[f"G1, {label}"] = {key: error for key, error in scores(values).items() if "splines" not in key}
        return rows

    for name in synthetic.OPERATORS:
        yield name, partial(run, name)


def noise():
    """Synthetic: white noise of 1% of each output's size, in five draws of the functions and of the noise."""

    def run(name):
        models, regressions = [], []
        for seed in range(SEED, SEED + 5):
            rng = np.random.default_rng(seed)
            g = synthetic.outputs(name, f := synthetic.functions("A", 2400, rng))
            g += 0.01 * np.sqrt(np.mean(g**2, axis=1, keepdims=True)) * rng.normal(size=g.shape)
            models.append(kano.fit(X, f, g))
            regressions.append(library(PERIOD, f[:2000], g[:2000])[1])
        return {
            f"{name}: `{term}`": {
                "Right terms, of 5": sum(right_terms(model, TERMS[name]) for model in models),
                "KANO's error": [coefficient_error(model, TERMS[name], [term]) for model in models],
                "Its stated error": max(t.uncertainty for model in models for t in model.terms if t.expression == term),
                "Library's error": [float(abs(found[LIBRARY[term]] - truth)) for found in regressions],
            }
            for term, truth in TERMS[name].items()
        }

    for name in TERMS:
        yield name, partial(run, name)


def infidelity(ours, theirs):
    """1 − |⟨a, b⟩| of unit vectors, as half their squared distance, which keeps its digits."""
    a, b = (psi / np.linalg.norm(psi, axis=1, keepdims=True) for psi in (ours, theirs))
    phase = np.exp(1j * np.angle(np.sum(a.conj() * b, axis=1, keepdims=True)))
    return float(np.mean(np.sum(np.abs(a * phase - b) ** 2, axis=1)) / 2)


def quantum():
    """Synthetic: ten snapshots of 200 states. Scored on 100 other states, at step 100 and at t = 0.1."""
    x = np.linspace(-2, 2, 128, endpoint=False)

    def run(label, coupling, use, step=1e-4):
        rng = np.random.default_rng(SEED)
        initial, others, t = (
            synthetic.wave_packets(x, 200, rng),
            synthetic.wave_packets(x, 100, rng),
            step * np.arange(1, 11),
        )
        psi = synthetic.evolution(x, synthetic.double_well(x), coupling, initial, t, 2)
        position, momentum = synthetic.probabilities(psi)
        if use == "shots":
            position, momentum = rng.multinomial(10**4, position), rng.multinomial(10**4, momentum)
        given = {"psi": {"psi": psi}, "position": {"position": position}}.get(
            use, {"position": position, "momentum": momentum}
        )
        model, seconds = timed(kano.fit_hamiltonian, x, t, initial=initial, **given)
        truth = (
            WELL
            | {"xi**2": 0.5}
            | ({"Abs(psi)**2": coupling} if coupling else {})
            | ({"1": 0.295} if use == "psi" else {})
        )
        row = {"Right terms": right_terms(model, truth), "Error in w": coefficient_error(model, truth, WELL)}
        row["Error in g"] = coefficient_error(model, truth, ["Abs(psi)**2"]) if coupling else None
        for end, count in ((0.01, 100), (0.1, 500)):
            true, free = (
                synthetic.evolution(x, w, coupling, others, np.array([end]), count)[:, 0]
                for w in (synthetic.double_well(x), 0 * x)
            )
            row[f"Infidelity, t = {end}"] = infidelity(model.evolve(others, end), true)
            if end == 0.01:
                row["Its splines"] = infidelity(model.evolve(others, end, splines=True), true)
            row[f"w = 0, t = {end}"] = infidelity(free, true)
        return {label: row | {"Seconds": seconds}}

    for label, *settings in [
        ("Both probabilities", 0, "both"),
        ("Both probabilities, g = 1", 1, "both"),
        ("Position alone", 0, "position"),
        ("ψ", 0, "psi"),
        ("10⁴ shots, Δt = 0.05", 0, "shots", 0.05),
    ]:
        yield label, partial(run, label, *settings)


def files():
    """Others' solutions: the first 50% of the times to fit, the next 10% to validate, and the last 40% to test."""

    def run(name, truth):
        arrays = loadmat(DATA / f"{name}.mat")
        x, t, u = arrays["x"].ravel(), arrays.get("t", arrays.get("tt")).ravel(), arrays.get("uu", arrays.get("usol"))
        u, cut = u if len(u) == len(t) else u.T, int(0.6 * len(t))
        if np.iscomplexobj(u):
            model, seconds = timed(kano.fit_hamiltonian, x, t[:cut], psi=u[:cut])
            states = [u[cut - 1]]
            for step in np.diff(t[cut - 1 :]):
                states.append(model.evolve(states[-1], step))
            forecast = relative_error(np.array(states[1:]), u[cut:])
        else:
            (model, seconds), forecast = timed(kano.fit_trajectories, x, t[:cut], u[:cut]), None
        row = {"Right terms": right_terms(model, truth), "Coefficient error": coefficient_error(model, truth)}
        return {f"`{Path(name).name}`": row | {"Error of the forecast": forecast, "Seconds": seconds}}

    for name, truth in {
        "pdefind/harmonic_osc": {"x**2": 0.5, "xi**2": 0.5},
        "raissi/NLS": {"xi**2": 0.5, "Abs(psi)**2": -1},
        "raissi/KdV": {"f*f_x": -1, "f_xxx": -0.0025},
        "raissi/KS_chaotic": {"f*f_x": -1, "f_xx": -1, "f_xxxx": -1},
        "raissi/AC": {"f": 5, "f**3": -5, "f_xx": 1e-4},
        "raissi/burgers_shock": {"f*f_x": -1, "f_xx": 0.01 / np.pi},
    }.items():
        yield name, partial(run, name, truth)


def general():
    """Operators that have no formula. Each network has 20 s, with three seeds."""

    def run(f, g, cut, tests, periodic, **shape):
        def points(values):
            return [np.arange(size) / size for size in values.shape[1:]]

        fitted, held = (f[:cut], g[:cut]), (f[cut:], g[cut:])
        learn = partial(kano.fit, points(f), f, g, periodic=periodic, validation=1 - cut / len(f))
        models = [learn(training=kano.Training(layers=3, minutes=1 / 3, seed=seed)) for seed in range(3)]
        networks = [fno.train(*fitted, held, layers=4, seconds=20, seed=seed, **shape)[0] for seed in range(3)]
        single, matrix, (regression, _) = learn(), dense(*fitted, held), library([(0, 1)] * (f.ndim - 1), *fitted)
        return {
            label: {
                "KANO, 3 layers": [relative_error(model(a, points(a)), u) for model in models],
                "FNO": [relative_error(network(a), u) for network in networks],
                "KANO, 1 layer": relative_error(single(a, points(a)), u),
                "Library": relative_error(regression(a), u),
                "Dense": relative_error(matrix(a), u) if a.shape[1:] == f.shape[1:] else None,
            }
            for label, (a, u) in tests.items()
        }

    def darcy():
        d = {key: array.astype(float) for key, array in np.load(DATA / "operators/darcy.npz").items()}
        tests = {"Darcy, 16×16": (d["test_a"], d["test_u"]), "Darcy, 32×32": (d["test32_a"], d["test32_u"])}
        return run(d["train_a"], d["train_u"], 900, tests, False, modes=(12, 12), width=16)

    def burgers():
        train, test = (np.load(DATA / "operators/burgers16.npz")[key].astype(float) for key in ("train_u", "test_u"))
        return run(
            train[:, 0], train[:, -1], 700, {"`burgers16`": (test[:, 0], test[:, -1])}, True, modes=(16,), width=24
        )

    yield "darcy", darcy
    yield "burgers16", burgers


def scale():
    """`heptad kano fit` on G3, from start to exit."""
    # A child inherits its parent's peak memory on Linux, so a small process starts the command and reports on it.
    meter = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"

    def run(count, size):
        f = synthetic.functions("A", count, np.random.default_rng(SEED), size)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(
                file := Path(folder) / "g.npz", x=synthetic.points(size), inputs=f, outputs=synthetic.outputs("G3", f)
            )
            command = [
                sys.executable,
                "-c",
                meter,
                Path(sys.executable).with_name("heptad"),
                "kano",
                "fit",
                file,
                "--json",
            ]
            done, seconds = timed(subprocess.run, command, capture_output=True, text=True, check=True)
        record, peak = done.stdout.splitlines()
        megabytes = int(peak) // (1 << 20 if sys.platform == "darwin" else 1 << 10)
        return {
            f"{count:,} × {size:,}": {"Formula": json.loads(record)["formula"], "Seconds": seconds, "MB": megabytes}
        }

    for count, size in ((2400, 128), (24000, 128), (2400, 1280)):
        yield f"{count} {size}", partial(run, count, size)


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = (operators, noise, quantum, files, general, scale)
    threadpool_limits(1)
    print_tables(run_rows("kano", __doc__, parts, needs_data=(files, general), folder="pde"))
