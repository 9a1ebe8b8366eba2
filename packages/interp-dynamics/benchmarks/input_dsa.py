"""InputDSA beside dsa-metric, DMDc and DMD, and the paper's four studies: `make bench M=input_dsa ARGS="speed rats"`.

Everything runs on one thread, in about ten minutes. Each finished row is kept in build/bench/input_dsa.json.
The rule that chooses window and rank was settled on the simulation's seeds 100 to 111; seeds 0 to 9 are scored.
"""

import json
import os
import time
import tracemalloc
import warnings
from dataclasses import astuple
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from DSA.dmdc import DMDc
from DSA.simdist_controllability import ControllabilitySimilarityTransformDist
from DSA.subspace_dmdc import SubspaceDMDc
from input_dsa_agents import trained
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import linear_sum_assignment
from scipy.stats import ortho_group, wilcoxon
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from threadpoolctl import threadpool_limits

from heptad.interp_dynamics.input_dsa import Recording, compare, distances, fit, read_recording
from heptad.interp_dynamics.input_dsa.synthetic import crossed_systems
from heptad.shared.benchmarks import run_rows

SEEDS = range(10)
AGENTS, EXTREME = 20, 7
# The scores, and whether each should find the label of A (0) or of B (1).
FINDS = {"separate_state": 0, "state": 0, "separate_input": 1, "input": 1}


def timed(function, repeats):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = function()
        times.append(time.process_time() - began)
    return float(np.median(times)), result


def summary(values):
    return {"mean": float(np.mean(values)), "sd": float(np.std(values, ddof=1)), "each": [*map(float, values)]}


def their_fit(data, window, rank):
    model = SubspaceDMDc(data.outputs, data.inputs, n_delays=window, rank=rank)
    model.fit()
    return np.asarray(model.A_v), np.asarray(model.B_v)


def their_distances(first, second):
    peer = ControllabilitySimilarityTransformDist(
        compare="joint", score_method="euclidean", return_distance_components=True
    )
    return peer.fit_score(first[0], second[0], first[1], second[1])


@cache
def sessions():
    return [read_recording(path) for path in sorted(Path(os.environ["HEPTAD_DATA"], "interp/rat_clicks").glob("*.mat"))]


def split(session, components=10):
    """Return the first 80% of the trials and the rest, centred and reduced as the first are."""
    cut = int(0.8 * len(session.outputs))
    if components:
        axes = PCA(components, svd_solver="full").fit(np.vstack(session.outputs[:cut]))
        clicks = np.vstack(session.inputs[:cut]).mean(0)
        y = [(trial - axes.mean_) @ axes.components_.T for trial in session.outputs]
        session = Recording(y, [trial - clicks for trial in session.inputs], name=session.name)
    return session.select(slice(cut)), session.select(slice(cut, None))


def race(recordings, window, rank):
    """Both get the same arrays, and neither centres them or scores its fit."""
    rows = []
    for data in recordings:
        sizes = {"window": window, "rank": rank, "centre": False, "check": False}
        ours, system = timed(lambda data=data, sizes=sizes: fit(Recording(data.outputs, data.inputs), **sizes), 7)
        theirs, (A, _) = timed(partial(their_fit, data, window, rank), 3)
        costs = np.abs(system.eigenvalues[:, None] - np.linalg.eigvals(A))
        rows.append((ours, theirs, costs[linear_sum_assignment(costs)].max()))
    ours, theirs, gaps = np.transpose(rows)
    return {
        "seconds": np.median(ours),
        "dsa-metric seconds": np.median(theirs),
        "ratio": np.median(theirs / ours),
        "least ratio": (theirs / ours).min(),
        "largest eigenvalue gap": gaps.max(),
    }


def speed():
    for window, steps in ((40, 1000), (150, 1000), (150, 5000)):
        recordings = [data for data, _, _ in crossed_systems(0, steps, repeats=1)]
        yield f"simulation, window {window}, rank 20, {steps} steps", partial(race, recordings, window, 20)
    yield "rats, window 3, rank 6", lambda: race([split(session)[0] for session in sessions()], 3, 6)


def faults():
    def rotated():
        ours, theirs = [], []
        for k, (data, _, _) in enumerate(crossed_systems(0)):
            system, Q = fit(data, window=40, rank=20, check=False), ortho_group.rvs(20, random_state=k)
            pair = (system.A, system.B), (Q @ system.A @ Q.T, Q @ system.B)
            ours.append(max(astuple(distances(*pair))))
            theirs.append(their_distances(*pair)[0])
        return {"largest of any score": max(ours), "dsa-metric's median joint": float(np.median(theirs))}

    def lengthened(steps, peer=False, scale=False):
        ours, theirs = [], []
        for seed in SEEDS:
            for k, (data, _, _) in enumerate(crossed_systems(seed, 16 * steps, repeats=1)):
                both = data.select(steps=slice(steps)), data
                short, long = (np.linalg.norm(fit(one, window=40, rank=20, scale=scale, check=False).B) for one in both)
                ours.append(long / short)
                if peer and k == seed % 4:
                    short, long = (np.linalg.norm(their_fit(one, 40, 20)[1]) for one in both)
                    theirs.append(long / short)
        change = np.abs(np.array(ours) - 1)
        spread = {"median change": np.median(change), "largest": change.max(), "within 2%": (change <= 0.02).mean()}
        return {"ratio": summary(ours), **spread} | ({"dsa-metric's ratio": summary(theirs)} if peer else {})

    yield "a rotated copy", rotated
    yield "‖B‖ at 16,000 steps over ‖B‖ at 1,000", partial(lengthened, 1000, peer=True)
    yield "the same without units", partial(lengthened, 1000, scale=True)
    yield "‖B‖ at 64,000 steps over ‖B‖ at 4,000", partial(lengthened, 4000)


def matrices_of(systems):
    matrices = {score: np.zeros((len(systems), len(systems))) for score in FINDS}
    for i, j in combinations(range(len(systems)), 2):
        found = distances(systems[i], systems[j])
        for score, matrix in matrices.items():
            matrix[i, j] = matrix[j, i] = getattr(found, score)
    return matrices


def silhouettes(measure, steps=1000):
    rows = []
    for seed in SEEDS:
        recordings, *labels = zip(*crossed_systems(seed, steps), strict=True)
        matrices, row = measure(recordings)
        matrices = matrices | {"squared separate_state": matrices["separate_state"] ** 2}
        for score, which in {**FINDS, "squared separate_state": 0}.items():
            if score in matrices:
                row[score] = silhouette_score(matrices[score], labels[which], metric="precomputed")
        rows.append(row)
    return {key: summary([row[key] for row in rows]) for key in rows[0]}


def observation():
    def chosen(method, recordings):
        result = compare(recordings, method=method)
        return result.matrices, {"window": result.window, "rank": result.rank}

    def at_paper_size(recordings):
        return matrices_of([fit(data, window=150, rank=20, check=False) for data in recordings]), {}

    def their_dmdc(recordings):
        models = [DMDc(data.outputs[0], data.inputs[0], n_delays=150, rank_output=20) for data in recordings]
        for model in models:
            model.fit()
        return matrices_of([(np.asarray(model.A_v), np.asarray(model.B_v)) for model in models]), {}

    for method in ("subspace", "dmdc", "dmd"):
        yield f"{method}, chosen sizes", partial(silhouettes, partial(chosen, method))
    yield "subspace, window 150, rank 20", partial(silhouettes, at_paper_size)
    yield "dsa-metric's DMDc, window 150, rank 20", partial(silhouettes, their_dmdc)
    for method in ("subspace", "dmdc"):
        yield f"{method}, chosen sizes, 5000 steps", partial(silhouettes, partial(chosen, method), 5000)


def surrogates():
    @cache
    def truth(seed):
        recordings = [data for data, _, _ in crossed_systems(seed)]
        return recordings, compare(recordings)

    def correlations(change, align=False):
        rows = []
        for seed in SEEDS:
            (recordings, true), rng = truth(seed), np.random.default_rng(seed + 1000)
            changed = [Recording(data.outputs, change(data.inputs[0], rng)) for data in recordings]
            found = compare(changed, window=true.window, rank=true.rank, align_inputs=align).matrices
            upper = np.triu_indices(len(recordings), 1)
            rows.append({score: np.corrcoef(m[upper], true.matrices[score][upper])[0, 1] for score, m in found.items()})
        return {score: summary([row[score] for row in rows]) for score in rows[0]}

    def mixed(u, rng):
        return np.hstack([u, rng.standard_normal(u.shape)]) @ ortho_group.rvs(2, random_state=rng)

    yield "noise of half the signal", partial(correlations, lambda u, rng: u + 0.5 * rng.standard_normal(u.shape))
    yield "noise as large as the signal", partial(correlations, lambda u, rng: u + rng.standard_normal(u.shape))
    yield "smoothed, σ = 2 steps", partial(correlations, lambda u, _: gaussian_filter1d(u, 2, axis=0))
    yield "unrelated noise", partial(correlations, lambda u, rng: rng.standard_normal(u.shape))
    yield "mixed with a second channel", partial(correlations, mixed)
    yield "mixed with a second channel, aligned", partial(correlations, mixed, align=True)


def networks():
    def study(updates):
        agents = sorted((trained(seed, updates) for seed in range(AGENTS)), key=lambda agent: agent[0])
        extremes = [data for _, data in agents[:EXTREME] + agents[-EXTREME:]]
        result = compare(extremes, groups=["best"] * EXTREME + ["worst"] * EXTREME)
        tests = {
            score: {**test.within, "between": test.between, "p": test.p, "p_spread": test.p_spread}
            | {"floor": np.median(result.noise_floor[score])}
            for score, test in result.tests.items()
        }
        fits = {"window": result.window, "rank": result.rank, "least r2": min(system.r2 for system in result.systems)}
        return {"distances from the source": [distance for distance, _ in agents], **fits, **tests}

    for updates in (200, 30):
        yield f"the best and the worst {EXTREME} of {AGENTS}, {updates} updates", partial(study, updates)


def rats():
    def scored(components, **options):
        rows = []
        for session in sessions():
            training, test = split(session, components)
            # Without delays, DMDc keeps every component.
            whole = {"rank": min(20, training.outputs[0].shape[1])} if "window" in options else {}
            system, recorded = fit(training, **options, **whole), np.vstack(test.outputs)
            missed = recorded - np.vstack(system.predict(test.inputs, test.outputs))
            r2 = 1 - (missed**2).sum() / ((recorded - np.vstack(training.outputs).mean(0)) ** 2).sum()
            rows.append((r2, system.score(test), system.window, system.rank))
        names = "r2 about the training mean", "r2 about the test mean", "window", "rank"
        return dict(zip(names, map(summary, np.transpose(rows)), strict=True))

    def early_and_late():
        rows = []
        for session in sessions():
            reduced = [part for half in split(session) for part in zip(half.outputs, half.inputs, strict=True)]
            long = Recording(*zip(*[(y, u) for y, u in reduced if len(y) >= 24], strict=True))
            ends = [fit(long.select(steps=steps), window=3, rank=6) for steps in (slice(12), slice(-12, None))]
            rows.append([[np.linalg.norm(one.gramian(12)), abs(one.eigenvalues[0])] for one in ends])
        early, late = np.transpose(rows, (1, 2, 0))
        return {
            name: {"falls": int((b < a).sum()), "median ratio": np.median(b / a), "p": wilcoxon(np.log(b / a)).pvalue}
            for name, a, b in zip(("Gramian norm", "spectral radius"), early, late, strict=True)
        }

    for label, components in (("10 components", 10), ("all neurons, default options", 0)):
        yield f"{label}: subspace", partial(scored, components)
        yield (
            f"{label}: DMDc without delays",
            partial(scored, components, method="dmdc", window=1),
        )
        yield f"{label}: DMDc with chosen delays", partial(scored, components, method="dmdc")
        yield f"{label}: DMD with chosen delays", partial(scored, components, method="dmd")
    yield "late over early", early_and_late


def scaling():
    def cost(function):
        seconds, _ = timed(function, 1)
        tracemalloc.start()
        function()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"seconds": seconds, "peak MB": peak / 1e6}

    def long(steps):
        return cost(partial(fit, crossed_systems(0, steps, repeats=1)[0][0]))

    def many(count):
        return cost(partial(compare, [data for data, _, _ in crossed_systems(0, repeats=count // 4)]))

    for steps in (1000, 10_000, 100_000):
        yield f"fit with chosen sizes, {steps} steps", partial(long, steps)
    for count in (16, 160):
        yield f"compare with chosen sizes, {count} recordings", partial(many, count)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items() if key != "each"}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.3g}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    parts = [speed, faults, observation, surrogates, networks, rats, scaling]
    results = run_rows("input_dsa", __doc__, parts, needs_data=[speed, rats], folder="interp")
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            print(f"{part.__name__:<12} {key:<52} {json.dumps(rounded(row), ensure_ascii=False)}")
