"""Synthetic frames, labelled by ASE's effective-medium potential and not by DFT."""

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator


def alloy_frames(count: int, seed: int = 0) -> list[Atoms]:
    """Return rattled and strained cells of eight atoms of copper and gold, with energy, forces and stress."""
    generator, frames = np.random.default_rng(seed), []
    for _ in range(count):
        gold = generator.random(8) < generator.random()
        atoms = bulk("Cu", a=3.6 + 0.48 * gold.mean()).repeat(2)
        atoms.numbers[gold] = 79
        atoms.set_cell(atoms.cell @ (np.eye(3) + generator.normal(0, 0.025, (3, 3))), scale_atoms=True)
        atoms.rattle(generator.uniform(0.02, 0.12), rng=generator)
        atoms.calc = EMT()
        results = {"stress": atoms.get_stress(), "forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
        atoms.calc = SinglePointCalculator(atoms, **results)
        frames.append(atoms)
    return frames
