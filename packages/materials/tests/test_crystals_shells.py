"""Shells and collisions against a search of a large supercell."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from heptad.materials.crystals.crystal import Crystal, Molecule
from heptad.materials.crystals.packing import collisions
from heptad.materials.crystals.shells import cluster, neighbours
from heptad.shared import InputError

CELLS = {
    "thin": [[3.8, 0, 0], [0, 31, 0], [0.5, 0, 12]],
    "oblique": [[9, 0, 0], [7.5, 6, 0], [-6, 4, 7]],
}
RECHOSEN = np.array([[1, 7, -3], [0, 1, 5], [0, 0, -1]])
BONDI = {6: 1.7, 7: 1.55, 8: 1.52, 16: 1.8, 17: 1.75}


def scattered(cell):
    """Return random blobs in a cell, and the same crystal in a skewed cell with its molecules far away."""
    random, cell = np.random.default_rng(0), np.array(cell, float)
    sizes = {"CCCCCCS": 7, "NCO": 3, "[Cl-]": 1}
    near = [Molecule(s, random.random(3) @ cell + random.normal(0, 1.5, (n, 3))) for s, n in sizes.items()]
    far = [Molecule(one.smiles, one.positions + random.integers(-40, 40, 3) @ cell) for one in near]
    return Crystal("near", cell, tuple(near)), Crystal("far", RECHOSEN @ cell, tuple(far))


def supercell(crystal, centre):
    """Yield each other molecule's atomic numbers, and the distances (images, its atoms, the centre's atoms)."""
    shifts = np.array(list(product(range(-6, 7), repeat=3))) @ crystal.cell
    for index, one in enumerate(crystal.molecules):
        own = shifts[shifts.any(axis=1)] if index == centre else shifts
        distances = cdist((own[:, None] + one.positions).reshape(-1, 3), crystal.molecules[centre].positions)
        yield one.numbers, distances.reshape(len(own), len(one), -1)


@pytest.mark.parametrize("shape", CELLS)
@pytest.mark.parametrize("centre", [0, 2])
def test_shells_equal_a_brute_force_search_whatever_the_cell(shape, centre):
    plain, skewed = scattered(CELLS[shape])
    wanted = np.sort(np.concatenate([[0], *(each.min(axis=(1, 2)) for _, each in supercell(plain, centre))]))
    for crystal in (plain, skewed):
        np.testing.assert_allclose(neighbours(crystal, centre, count=60)[2], wanted[:60], atol=1e-8)
        owners, shifts, distances = neighbours(crystal, centre, reach=8.9)
        np.testing.assert_allclose(distances, wanted[wanted <= 8.9], atol=1e-8)
        assert owners[0] == centre and not shifts[0].any()
        steps = shifts @ np.linalg.inv(plain.cell)
        np.testing.assert_allclose(steps, steps.round(), atol=1e-8)
        own = crystal.molecules[centre].positions
        found = [cdist(crystal.molecules[i].positions + s, own).min() for i, s in zip(owners, shifts, strict=True)]
        np.testing.assert_allclose(found, distances, atol=1e-8)


def test_a_cluster_has_its_crystals_shells_as_far_as_it_goes():
    crystal, _ = scattered(CELLS["oblique"])
    cut = cluster(crystal, 1, 20)
    assert cut.cell is None and len(cut.molecules) == 20
    np.testing.assert_allclose(neighbours(cut, 0, count=99)[2], neighbours(crystal, 1, count=20)[2], atol=1e-9)
    np.testing.assert_allclose(neighbours(cut, 0, reach=3.0)[2], neighbours(crystal, 1, reach=3.0)[2], atol=1e-9)


@pytest.mark.parametrize("shape", CELLS)
def test_collisions_equal_a_brute_force_count(shape):
    plain, skewed = scattered(CELLS[shape])
    twice = 0
    for centre, own in enumerate(plain.molecules):
        for numbers, distances in supercell(plain, centre):
            sums = np.add.outer([BONDI[z] for z in numbers], [BONDI[z] for z in own.numbers])
            twice += (sums - distances >= 0.7).sum()
    assert collisions(plain) == collisions(skewed) == twice / 2 > 0


@pytest.mark.parametrize(("distance", "count"), [(2.35, 0), (2.34, 1)])
def test_the_shortest_hydrogen_bonds_are_no_collision(distance, count):
    waters = (Molecule("O", np.zeros((1, 3))), Molecule("O", np.array([[distance, 0, 0]])))
    assert collisions(Crystal("pair", None, waters)) == count


@pytest.mark.parametrize(
    ("centre", "options", "words"),
    [(3, {"count": 2}, "index 3"), (0, {}, "reach"), (0, {"count": 0}, "at least 1"), (0, {"reach": 1e5}, "limit")],
)
def test_a_senseless_shell_is_refused(centre, options, words):
    with pytest.raises(InputError, match=words):
        neighbours(scattered(CELLS["thin"])[0], centre, **options)
