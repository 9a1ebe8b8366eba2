"""Frozen-PINN beside its peers: `make bench M=frozen_pinn`, about 25 minutes on one core.

Finished rows are kept in build/bench/frozen_pinn.json, and a second run goes on from there.
ARGS="cases fitting" runs only those parts, and ARGS="--fresh" forgets the chosen parts' rows first.
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from frozen_pinn_peers import differences, fourier, pinn
from frozen_pinn_peers.references import FILES, reference
from frozen_pinn_peers.tables import print_tables
from threadpoolctl import threadpool_limits

from heptad.sciml.frozen_pinn import Problem, example_path, fit, read_problem, solve
from heptad.sciml.frozen_pinn.examples import EXAMPLES
from heptad.shared import ComputationError
from heptad.shared.benchmarks import run_rows


def example(name, **keys):
    return Problem(**(read_problem(example_path(name))._keys | keys))


def scored(name, problem, seeds, **options):
    truth, runs = reference(name, problem), []
    for seed in range(seeds):
        try:
            u = solve(problem, seed=seed, **options)
        except ComputationError:
            runs.append({"failed": True})
            continue
        run = truth.errors(u(**truth.where))
        run |= {"estimate / error": u.error_estimate / run["error"], "seconds": u.seconds}
        runs.append(run | {key: u.settings[key] for key in ("sampler", "width", "integrator")})
    return runs


def cases():
    """Each example as it ships, with no option."""
    for name in EXAMPLES:
        yield name, partial(scored, name, example(name), 10)
    yield "advection, beta = 1e4", partial(scored, "advection", example("advection").with_parameters(beta=1e4), 10)
    truth = reference("heat100d", example("heat100d"))
    yield "heat100d, the guess 1/2d + t", lambda: truth.errors(1 / 200 + truth.where["t"])


def peers():
    def timed(name, method):
        truth = reference(name, example(name))
        began = time.perf_counter()
        values = method(truth.where["x"], truth.where["t"].ravel())
        return {"seconds": time.perf_counter() - began} | truth.errors(values)

    def network(name):
        # Ten times the target's time for Burgers, which is more than ten times the time taken.
        return [timed(name, partial(pinn.solve, name, seconds=50, seed=seed)) for seed in range(2)]

    steps = {"burgers": (1024, 10), "kdv": (512, 10), "nls": (256, 10), "ks": (512, 8), "allen_cahn": (512, 2)}
    for name in ("advection", "wave", *FILES):
        yield f"{name}: Heptad", partial(scored, name, example(name), 1)
        if name == "advection":
            yield f"{name}: Fourier", partial(timed, name, partial(fourier.advect, 40))
        elif name in steps:
            method = partial(fourier.solve, name, points=steps[name][0], substeps=steps[name][1])
            yield f"{name}: Fourier", partial(timed, name, method)
        if name in differences.PROBLEMS:
            # The first call imports and compiles, and is not timed.
            differences.solve(name, np.zeros(1), np.array([0, 1e-3]), 16)
            yield f"{name}: py-pde", partial(timed, name, partial(differences.solve, name, cells=1024))
        if name in ("advection", "burgers"):
            yield f"{name}: DeepXDE", partial(network, name)


def paper():
    """The paper's samplers alone."""
    for name in EXAMPLES:
        yield name, partial(scored, name, example(name), 3, preset="paper")


def promises():
    for beta in (1, 100, 1e6):
        yield (
            f"advection, beta = {beta:g}",
            partial(scored, "advection", example("advection").with_parameters(beta=beta), 3),
        )
    yield (
        "advection, beta = 1, t to 1000",
        partial(scored, "advection", example("advection", time=[0, 1000]).with_parameters(beta=1), 3),
    )
    fixed = {"preset": "paper", "sampler": "swim", "width": 300, "scale": 1.0}
    for label, blocks in (("no resampling", 1), ("9 blocks", 9)):
        yield (
            f"burgers, 300 SWIM neurons, {label}",
            partial(scored, "burgers", example("burgers"), 3, blocks=blocks, **fixed),
        )
    for d in (3, 30):
        ball = example("heat100d", domain={"ball": {"radius": 1}, "dimension": d})
        yield f"heat in a ball, d = {d}", partial(scored, "heat100d", ball, 3)
    yield "reaction5d, plain SWIM", partial(scored, "reaction5d", example("reaction5d"), 1, sampler="swim")
    yield "plate, no conformal neurons", partial(scored, "plate", example("plate"), 3, sampler="graded")

    def chaos():
        u = solve(example("ks", time=[0, 5]), seconds=30)
        x, t = np.linspace(0, 2 * np.pi, 256, endpoint=False), np.linspace(0, 5, 501)
        ours, theirs = u(t=t[:, None], x=x), fourier.solve("ks", x, t, 512, 40)
        apart = np.linalg.norm(ours - theirs, axis=1) > 0.1 * np.linalg.norm(theirs, axis=1)
        row = {"error": float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)), "seconds": u.seconds}
        row |= {"estimate / error": u.error_estimate / row["error"], "within 10% until t": float(t[apart.argmax()])}
        return row | {"rms after t = 3, over Fourier's": float(ours[300:].std() / theirs[300:].std())}

    yield "ks, t to 5", chaos


def fitting():
    """ν from the published Burgers file, with synthetic noise of 1% of its standard deviation."""
    truth, nu = reference("burgers", None), 0.01 / np.pi
    t, x = (array.ravel() for array in np.broadcast_arrays(truth.where["t"], truth.where["x"]))

    def run(count, start, seeds):
        runs = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            rows = rng.choice(len(t), count, replace=False)
            u = truth.published.ravel()[rows] + 0.01 * truth.published.std() * rng.standard_normal(count)
            result = fit(
                example("burgers").with_parameters(nu=start), {"t": t[rows], "x": x[rows], "u": u}, "nu", seed=seed
            )
            low, high = result.intervals["nu"]
            run = {"error, %": 100 * abs(result.parameters["nu"] / nu - 1), "half interval, %": 50 * (high - low) / nu}
            runs.append(run | {"interval holds it": low < nu < high, "seconds": result.seconds})
        return runs

    yield "all 25,600 points, from 0.01", partial(run, len(t), 0.01, 10)
    yield "2,000 points, from 0.01", partial(run, 2000, 0.01, 10)
    yield "2,000 points, from 0.1", partial(run, 2000, 0.1, 3)
    yield "2,000 points, from 0.001", partial(run, 2000, 0.001, 3)


def scaling():
    def measured(work):
        began = time.perf_counter()
        work()
        seconds = time.perf_counter() - began
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"seconds": seconds, "peak MB": peak / 1e6}

    def evaluate(count):
        u, rng = solve(example("burgers")), np.random.default_rng(0)
        return measured(partial(u, t=rng.random(count), x=rng.uniform(-1, 1, count)))

    def command(name):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            heptad = Path(sys.executable).with_name("heptad")
            subprocess.run(
                [heptad, "pde", "solve", example_path(name), "--out", f"{folder}/u.nc"], check=True, capture_output=True
            )
            return {"seconds": time.perf_counter() - began}

    for count in (100_000, 1_000_000):
        yield f"burgers at {count:,} points", partial(evaluate, count)
    for end in (1, 10):
        options = {"width": 150, "step_tolerance": 1e-6, "tolerance": 0.1}
        yield (
            f"kdv to t = {end}, 150 neurons",
            partial(measured, partial(solve, example("kdv", time=[0, end]), **options)),
        )
    for width in (200, 2000):
        options = {"width": width, "sampler": "conformal", "scale": 1.0, "tolerance": 0.5, "seconds": 100}
        yield f"plate, {width} neurons", partial(measured, partial(solve, example("plate"), **options))
    for name in ("advection", "burgers"):
        yield f"the whole command, {name}", partial(command, name)


if __name__ == "__main__":
    parts = (cases, peers, fitting, promises, paper, scaling)
    threadpool_limits(1)
    print_tables(run_rows("frozen_pinn", __doc__, parts, needs_data=parts[:-1], folder="pde"))
