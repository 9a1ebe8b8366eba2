"""The elastic tensor from stress against strain, and the moduli of a polycrystal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_strain, full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from ase.units import GPa
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from .calculators import open_calculator
from .equilibrium import check_range, free_crystal, measure, settle
from .symmetry import open_axes, point_group, space_group, symmetrised

Array = NDArray[np.float64]
# A tensor is stable if its least eigenvalue is above this, in GPa, which is the size of float32's noise.
SOFTEST = 0.01
# A stress above this, in GPa, is remarked on.
STRESSED = 0.5


@dataclass(frozen=True)
class Elasticity:
    """Stresses and moduli are in GPa. Only Voigt's averages exist for an unstable crystal; the others are None."""

    atoms: Atoms  # the crystal that was strained
    space_group: str
    tensor: Array  # [6, 6], in the order xx, yy, zz, yz, xz, xy of the structure's own Cartesian axes
    stress: Array  # [6], before any strain
    stable: bool  # Born's condition: the tensor is positive definite
    least_eigenvalue: float
    bulk_voigt: float
    shear_voigt: float
    converged: bool  # False if a relaxation ran out of steps
    remarks: tuple[str, ...]
    bulk_reuss: float | None = None
    shear_reuss: float | None = None
    bulk_hill: float | None = None
    shear_hill: float | None = None
    young_modulus: float | None = None  # this and the next from Hill's averages
    poisson_ratio: float | None = None
    anisotropy: float | None = None  # the universal index, which is 0 for an isotropic solid


def compute_elasticity(
    structure: Any,
    calculator: Any,
    *,
    relax: bool = True,
    clamped: bool = False,
    strain: float = 0.005,
    fmax: float = 0.001,
    steps: int = 500,
    device: str = "auto",
) -> Elasticity:
    """Return the elastic constants of a crystal, given as `Atoms` or a pymatgen `Structure`.

    C is the slope of the stress between the strains ±`strain`. `relax` first brings the cell to zero stress. The atoms
    relax in each strained cell, to `fmax` eV/Å, unless they are `clamped`.
    """
    check_elasticity(strain=strain, fmax=fmax)
    calculator = open_calculator(calculator, device)
    atoms, remarks = free_crystal(structure)
    if open_axes(atoms).any():
        raise InputError(
            "is a molecule, a wire or a slab; elastic constants need a crystal that is periodic along all three axes, "
            "with no vacuum"
        )
    atoms, converged = symmetrised(atoms), True
    if relax or not clamped:
        atoms, converged = settle(atoms, calculator, remarks, cell=np.full(3, relax), fmax=fmax, steps=steps)
    stress = measure(atoms, calculator, "stress", remarks) / GPa
    if np.abs(stress).max() > STRESSED:
        remarks.append(
            f"The cell is under a stress of up to {np.abs(stress).max():.1f} GPa, so these are the slopes of stress "
            "against strain there, and not the constants at equilibrium."
        )
    rotations, strains, stresses = point_group(atoms), np.empty((0, 6)), np.empty((0, 6))
    held = np.zeros(3, bool)
    for unit in _unit_strains():
        # Each rotation of the crystal turns one measurement into another, so a cubic crystal needs two of the six.
        known = np.vstack([strains, full_3x3_to_voigt_6_strain(np.eye(3) + _turned(unit, rotations))])
        if len(strains) and np.linalg.matrix_rank(known, 1e-3) == np.linalg.matrix_rank(strains, 1e-3):
            continue
        ends = []
        for size in (strain, -strain):
            strained = atoms.copy()
            strained.set_cell(atoms.cell.array @ (np.eye(3) + size * unit), scale_atoms=True)
            if not clamped:
                strained, done = settle(strained, calculator, remarks, cell=held, fmax=fmax, steps=steps, exact=False)
                converged &= done
            ends.append(measure(strained, calculator, "stress", remarks) / GPa)
        slope = voigt_6_to_full_3x3_stress((ends[0] - ends[1]) / (2 * strain))
        strains, stresses = known, np.vstack([stresses, full_3x3_to_voigt_6_stress(_turned(slope, rotations))])
    tensor = np.linalg.lstsq(strains, stresses)[0]
    tensor = ((tensor + tensor.T) / 2).round(8) + 0.0
    least = float(np.linalg.eigvalsh(tensor)[0])
    if least <= SOFTEST:
        remarks.append(
            f"The crystal is mechanically unstable in this model: its tensor has an eigenvalue of {least:.2f} GPa. "
            "Only Voigt's averages are given."
        )
    return Elasticity(
        atoms=atoms,
        space_group=str(space_group(atoms).international),
        tensor=tensor,
        stress=stress,
        stable=least > SOFTEST,
        least_eigenvalue=least,
        converged=converged,
        remarks=tuple(remarks),
        **_moduli(tensor, stable=least > SOFTEST),
    )


def check_elasticity(*, strain: float, fmax: float) -> None:
    """Refuse settings that suit no structure."""
    check_range("the strain, a fraction,", strain, 1e-6, 0.1, "")
    check_range("fmax", fmax, 1e-10, 100, " eV/Å")


def young_modulus_along(tensor: Array, directions: Array) -> Array:
    """Return E(n) = 1/(S_ijkl n_i n_j n_k n_l) for unit vectors [m, 3]."""
    pulls = full_3x3_to_voigt_6_stress(directions[:, :, None] * directions[:, None, :])
    return np.asarray(1 / np.einsum("mi,ij,mj->m", pulls, np.linalg.inv(tensor), pulls), float)


def _unit_strains() -> Array:
    """Return the six strains [6, 3, 3] of size 1 in Voigt's sense, where a shear is twice the tensor's entry."""
    return np.asarray(voigt_6_to_full_3x3_stress(np.diag([1, 1, 1, 0.5, 0.5, 0.5])), float)


def _turned(tensor: Array, rotations: Array) -> Array:
    return rotations @ tensor @ rotations.transpose(0, 2, 1)


def _moduli(tensor: Array, *, stable: bool) -> dict[str, float]:
    from pymatgen.analysis.elasticity import ElasticTensor

    elastic = ElasticTensor.from_voigt(tensor)
    moduli = {"bulk_voigt": elastic.k_voigt, "shear_voigt": elastic.g_voigt}
    if stable:
        bulk, shear = elastic.k_vrh, elastic.g_vrh
        moduli |= {
            "bulk_reuss": elastic.k_reuss,
            "shear_reuss": elastic.g_reuss,
            "bulk_hill": bulk,
            "shear_hill": shear,
            "young_modulus": 9 * bulk * shear / (3 * bulk + shear),
            "poisson_ratio": elastic.homogeneous_poisson,
            "anisotropy": elastic.universal_anisotropy,
        }
    return {name: float(value) for name, value in moduli.items()}
