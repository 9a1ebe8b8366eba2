"""The parts of the OXtal benchmark that train nothing: the packing comparison, and the lattice fit."""

import csv
import os
import tempfile
import time
import warnings
import zlib
from collections import Counter
from functools import cache, partial
from pathlib import Path

import gemmi
import numpy as np
import spglib
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from heptad.materials.crystals.cif import read_crystals
from heptad.materials.crystals.crystal import Crystal, Molecule
from heptad.materials.crystals.lattice import fit_lattice
from heptad.materials.crystals.packing import compare
from heptad.materials.crystals.packing.skeletons import skeleton_of
from heptad.materials.crystals.shells import cluster, reduced
from heptad.shared import ComputationError

SOURCES = ("blind_tests", "x23", "cod_train", "cod_validation", "cod_test")
# Each vector of the reduced primitive cell must come back to within this share of its length.
CELL_ERROR = 0.02


def data_file(name):
    return Path(os.environ["HEPTAD_DATA"], "materials", "crystals", name)


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def against_oxtalign():
    """Run both programs on each labelled pair in turn. Each reads the same files itself, and that is timed apart."""
    import oxtalign

    with data_file("packing_pairs.csv").open() as stream:
        pairs = list(csv.DictReader(stream))
    wanted = {pair[side] for pair in pairs for side in ("reference", "other")}
    ours, theirs, reading = {}, {}, np.zeros(2)
    with tempfile.TemporaryDirectory() as folder:
        for block in (block for name in SOURCES for block in gemmi.cif.read(str(data_file(f"{name}.cif.gz")))):
            if block.name in wanted:
                (path := Path(folder, f"{block.name}.cif")).write_text(block.as_string())
                ((ours[block.name],), _), own = timed(read_crystals, path)
                theirs[block.name], other = timed(oxtalign.load, str(path))
                reading += own, other
    # Numba loads its kernels once. What either program learns of a molecule or a crystal, it learns on the clock.
    compare(*[ours[pairs[0]["reference"]]] * 2)
    skeleton_of.cache_clear()
    seconds, errors, counts, differing = [], [], Counter(), []
    for pair in pairs:
        a, b = pair["reference"], pair["other"]
        result, own = timed(compare, ours[a], ours[b])
        peer, other = timed(oxtalign.compare, theirs[a], theirs[b])
        seconds.append((own, other))
        gap = int(pair["matched_of_15"]) - result.matched
        counts.update(
            same_verdict=int(result.verdict == pair["status"]),
            oxtalign_same_verdict=int(peer.status == pair["status"]),
            same_count=int(gap == 0),
            more_matched=int(gap < 0),
            fewer_matched=int(gap > 0),
            full=int(pair["status"] == "full"),
        )
        error = abs(result.rmsd - float(pair["rmsd_matched"])) if pair["status"] == result.verdict == "full" else None
        errors += [] if error is None else [error]
        if result.verdict != pair["status"] or (error or 0) > 0.01:
            differing.append([a, b, int(pair["matched_of_15"]), pair["rmsd_matched"], result.matched, result.rmsd])
    medians, totals = np.median(seconds, axis=0), np.sum(seconds, axis=0)
    return {
        "pairs": len(pairs),
        **counts,
        "full_found": len(errors),
        "full_within_0.01": int((np.array(errors) <= 0.01).sum()),
        "largest_error": max(errors),
        "median_ms": dict(zip(("heptad", "oxtalign"), (1000 * medians).tolist(), strict=True)),
        "total_s": dict(zip(("heptad", "oxtalign"), totals.tolist(), strict=True)),
        "reading_s": dict(zip(("heptad", "oxtalign"), reading.tolist(), strict=True)),
        "times_as_fast": {"median": medians[1] / medians[0], "total": totals[1] / totals[0]},
        "differing": differing,
    }


def comparison():
    yield "against oxtalign", against_oxtalign


@cache
def crystals_of(name):
    crystals, skipped = read_crystals(data_file(f"{name}.cif.gz"))
    assert not skipped, skipped
    return crystals


def primitive(crystal):
    """Return the reduced primitive cell, its atoms and the space group's number, from spglib alone."""
    places = np.concatenate([one.positions for one in crystal.molecules]) @ np.linalg.inv(crystal.cell)
    cell = (crystal.cell, places, np.concatenate([one.numbers for one in crystal.molecules]))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        vectors, _, numbers = spglib.standardize_cell(cell, to_primitive=True, no_idealize=True, symprec=0.01)
        return reduced(vectors), len(numbers), spglib.get_symmetry_dataset(cell, symprec=0.01).number


def turned(points, rotation):
    return (points - points.mean(axis=0)) @ rotation.as_matrix() + points.mean(axis=0)


def spoilt(molecules, random, noise, wobble, strays):
    """Shuffle molecules and relabel their like atoms; move atoms and molecules at random; and turn some anyhow."""
    result = []
    for place, index in enumerate(random.permutation(len(molecules))):
        skeleton = skeleton_of(molecules[index].smiles)
        points = molecules[index].positions[skeleton.order][random.choice(skeleton.seeds)][np.argsort(skeleton.order)]
        if place < strays:
            points = turned(points, Rotation.random(rng=random)) + random.normal(size=3)
        points = turned(points, Rotation.from_rotvec(random.normal(0, wobble / 5, 3))) + random.normal(0, wobble, 3)
        result.append(Molecule(molecules[index].smiles, points + random.normal(0, noise, points.shape)))
    return result


def recovered(crystal, size, noise, wobble, strays):
    """Cut a cluster around a random largest molecule, turn it, and say what its fit gives back."""
    random = np.random.default_rng(zlib.crc32(crystal.name.encode()))
    sizes = np.array([len(one) for one in crystal.molecules])
    cut = cluster(crystal, random.choice(np.flatnonzero(sizes == sizes.max())), size)
    turn, molecules = Rotation.random(rng=random).as_matrix(), spoilt(cut.molecules, random, noise, wobble, strays)
    sample = Crystal(crystal.name, None, tuple(Molecule(one.smiles, one.positions @ turn) for one in molecules))
    began = time.process_time()
    try:
        fit = fit_lattice(sample)
    except ComputationError:
        return ["refused"], time.process_time() - began
    seconds = time.process_time() - began
    (true, atoms, number), (found, found_atoms, _) = primitive(crystal), primitive(fit.crystal)
    found = found @ turn.T
    steps = (true @ np.linalg.inv(found)).round()
    errors = np.linalg.norm(steps @ found - true, axis=1) / np.linalg.norm(true, axis=1)
    if round(abs(np.linalg.det(steps))) != 1 or errors.max() > CELL_ERROR:
        return ["wrong", *["wrong_with_note"] * bool(fit.crystal.notes)], seconds
    whole = atoms == found_atoms and compare(crystal, fit.crystal).matched == 15
    return ["cell", *["space_group"] * (fit.number == number), *["whole_crystal"] * whole], seconds


def recovery(name, every=1, size=30, noise=0.0, wobble=0.0, strays=0):
    crystals = crystals_of(name)[::every]
    results = [recovered(crystal, size, noise, wobble, strays) for crystal in crystals]
    counts, seconds = Counter(word for words, _ in results for word in words), [own for _, own in results]
    words = ("cell", "space_group", "whole_crystal", "refused", "wrong", "wrong_with_note")
    missed = [crystal.name for crystal, (found, _) in zip(crystals, results, strict=True) if "cell" not in found]
    row = {"crystals": len(crystals), **{word: counts[word] for word in words}}
    return row | {"median_s": float(np.median(seconds)), "longest_s": max(seconds), "missed": missed}


def heap(molecules, random):
    """Return a synthetic random packing: each molecule is turned anyhow, and comes in until it touches the others."""
    placed = []
    for molecule in molecules:
        points = (molecule.positions - molecule.positions.mean(axis=0)) @ Rotation.random(rng=random).as_matrix()
        if placed:
            ways = Rotation.random(8, rng=random).apply([1.0, 0, 0])
            places = (np.arange(0, 40, 0.5)[:, None, None] * ways).reshape(-1, 3)
            tree = cKDTree(np.concatenate([one.positions for one in placed]))
            free = np.isinf(tree.query(places[:, None] + points, distance_upper_bound=3.0)[0]).all(axis=1)
            points = points + places[free.argmax()]
        placed.append(Molecule(molecule.smiles, points))
    return Crystal("random", None, tuple(placed))


def inventions(name, every):
    random, crystals, fitted = np.random.default_rng(0), crystals_of(name)[::every], 0
    for crystal in crystals:
        try:
            fit_lattice(heap(cluster(crystal, 0, 30).molecules, random))
        except ComputationError:
            continue
        fitted += 1
    return {"packings": len(crystals), "fitted": fitted}


def lattices(name="cod_test"):
    third = partial(recovery, name, 3)
    yield "30 molecules", partial(recovery, name)
    yield "15 molecules", partial(third, size=15)
    yield "20 molecules", partial(third, size=20)
    yield "60 molecules", partial(third, size=60)
    yield "noise of 0.1 Å", partial(third, noise=0.1)
    yield "noise of 0.3 Å", partial(third, noise=0.3)
    yield "noise of 0.1 Å, wobble of 0.15 Å, 3 strays", partial(third, noise=0.1, wobble=0.15, strays=3)
    yield "X23", partial(recovery, "x23")
    yield "random packings", partial(inventions, name, 5)
