"""Harmonic phonons by finite displacements, through phonopy."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from phonopy import Phonopy
from phonopy.harmonic.dynmat_to_fc import get_commensurate_points
from phonopy.structure.atoms import PhonopyAtoms

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike, atomic_write

from . import phonon_cells as cells
from .calculators import open_calculator
from .equilibrium import check_range, free_crystal, measure, settle
from .phonon_cells import Array, Axes
from .symmetry import EXACT, moments, open_axes, space_group, symmetrised

MOST_ATOMS = 5000
# A frequency below minus this, in THz, is imaginary. Above it lies the noise of the acoustic modes.
IMAGINARY = 0.05
# Modes below this, in THz, are left out of the thermal sums: the translations at Γ, and imaginary modes.
SOFTEST = 0.01
# The default mesh samples a crystal of this many Å, by the number of periodic axes.
MESH_LENGTHS = {1: 1000.0, 2: 150.0, 3: 50.0}
LEG_POINTS = 41
# A force above this, in eV/Å, is remarked on.
STRAINED = 0.05


@dataclass(frozen=True)
class Leg:
    """A straight piece of the band path. G stands for Γ."""

    start: str
    end: str
    q: Array  # [points, 3], in fractions of the primitive cell's reciprocal vectors
    distances: Array  # [points], along the whole path, in 1/Å without 2π
    frequencies: Array  # [points, modes]


@dataclass(frozen=True)
class Phonons:
    """Frequencies are in THz, and an imaginary one is negative. Thermal values are for a mole of the cells `atoms`."""

    atoms: Atoms  # the primitive cell
    space_group: str
    supercell_atoms: int
    displacements: int
    mesh: tuple[int, ...]
    highest_frequency: float
    mean_frequency: float
    lowest_frequency: float
    gamma_frequencies: Array
    stable: bool  # no imaginary mode on the mesh, on the path, or at a wave vector that fits the supercell
    imaginary_share: float  # of the modes on the mesh
    temperature: float  # K
    heat_capacity: float  # at constant volume, J/(K·mol)
    entropy: float  # J/(K·mol)
    free_energy: float  # of the vibrations, with the zero-point energy, kJ/mol
    converged: bool  # False if a relaxation ran out of steps
    remarks: tuple[str, ...]
    bands: tuple[Leg, ...] = field(repr=False)
    dos_frequencies: Array = field(repr=False)
    dos: Array = field(repr=False)  # states per THz and primitive cell
    phonopy_yaml: str = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Write the cells, displacements and forces as a file for `phonopy.load` and `phonopy-load`."""
        with atomic_write(path) as stream:
            stream.write(self.phonopy_yaml.encode())


def compute_phonons(
    structure: Any,
    calculator: Any,
    *,
    relax: bool = True,
    fmax: float = 0.005,
    steps: int = 500,
    min_length: float | None = None,
    supercell: Any = None,
    mesh: Any = None,
    displacement: float = 0.01,
    temperature: float = 300.0,
    path: str | None = None,
    device: str = "auto",
) -> Phonons:
    """Return the phonons of a crystal, sheet or wire, given as `Atoms` or a pymatgen `Structure`.

    `supercell` multiplies the cell as it is given, by three numbers or a matrix in phonopy's convention. Without it,
    the supercell keeps an atom `min_length` Å (15 by default) from its images. With neither, the structure's own
    `fc2_supercell` is used if its `info` has one, and so are `primitive_matrix` and `q_mesh`. `mesh` is centred on Γ,
    and refers to the primitive cell. `displacement` is in Å, and `path` names its points, as in "GXWK,GL".
    """
    check_phonons(
        fmax=fmax, min_length=min_length, supercell=supercell, mesh=mesh, displacement=displacement, kelvin=temperature
    )
    calculator = open_calculator(calculator, device)
    atoms, remarks = free_crystal(structure)
    matrix = None if supercell is None else cells.supercell_matrix(supercell, "the supercell")
    if supercell is None and min_length is None and "fc2_supercell" in atoms.info:
        matrix = cells.supercell_matrix(atoms.info["fc2_supercell"], "its fc2_supercell")
    if mesh is not None:
        mesh = cells.mesh_numbers(mesh, "the mesh")
    elif "q_mesh" in atoms.info:
        mesh = cells.mesh_numbers(atoms.info["q_mesh"], "its q_mesh")
    periodic = ~open_axes(atoms)
    if not periodic.any():
        raise InputError("is a molecule or a cluster, which has no phonon bands; ase.vibrations gives its modes")
    if not periodic.all():
        atoms = cells.boxed(atoms, ~periodic)
        if matrix is not None and ((matrix != np.eye(3)) & ~np.outer(periodic, periodic)).any():
            raise InputError(f"is periodic only along {_names(periodic)}, so the supercell must be 1 along the rest")
    atoms, converged = symmetrised(atoms), True
    if relax:
        atoms, converged = settle(atoms, calculator, remarks, cell=periodic, fmax=fmax, steps=steps)
    elif (force := np.linalg.norm(measure(atoms, calculator, "forces", remarks), axis=1).max()) > STRAINED:
        remarks.append(f"The structure is not at rest: an atom feels {force:.2f} eV/Å.")
    # phonopy warns of what is handled here, such as a supercell or a mesh of lower symmetry than the crystal's.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="phonopy|spglib|heptad")
        unit, phonon = _prepare(atoms, periodic, matrix, min_length or 15.0, keep_axes=mesh is not None)
        legs, points = cells.band_path(phonon.primitive.cell, periodic, path)
        _force_constants(phonon, unit, calculator, displacement, remarks)
        primitive = _as_ase(phonon, unit, phonon.primitive.p2s_map)
        primitive.set_cell(phonon.primitive.cell)
        primitive.set_scaled_positions(phonon.primitive.scaled_positions)
        on_mesh = _on_mesh(phonon, periodic, mesh, temperature)
        bands = _bands(phonon, legs, points)
        lowest = min(float(phonon.mesh.frequencies.min()), *(float(leg.frequencies.min()) for leg in bands))
        fitting = np.linalg.solve(phonon.primitive.cell.T, phonon.supercell.cell.T).round().astype(int)
        exact = float(_frequencies(phonon, get_commensurate_points(fitting)).min())
        lowest = min(lowest, exact)
        if lowest < -IMAGINARY:
            remarks.append(_imaginary(lowest, exact))
        return Phonons(
            atoms=primitive,
            space_group=str(space_group(atoms).international),
            supercell_atoms=len(phonon.supercell),
            displacements=len(phonon.displacements),
            lowest_frequency=lowest,
            gamma_frequencies=_frequencies(phonon, np.zeros((1, 3)))[0],
            stable=lowest >= -IMAGINARY,
            temperature=float(temperature),
            converged=converged,
            remarks=tuple(remarks),
            bands=bands,
            phonopy_yaml=str(phonon.to_phonopy_yaml()),
            **on_mesh,
        )


def check_phonons(
    *, fmax: float, min_length: float | None, supercell: Any, mesh: Any, displacement: float, kelvin: float
) -> None:
    """Refuse settings that suit no structure."""
    check_range("fmax", fmax, 1e-10, 100, " eV/Å")
    check_range("the displacement", displacement, 1e-5, 0.5, " Å")
    check_range("the temperature", kelvin, 0, 1e5, " K")
    if min_length is not None:
        check_range("the least length", min_length, 1, 1000, " Å")
    if supercell is not None:
        cells.supercell_matrix(supercell, "the supercell")
        if min_length is not None:
            raise InputError("give a supercell or its least length, not both")
    if mesh is not None:
        cells.mesh_numbers(mesh, "the mesh")


def _names(axes: Axes) -> str:
    return " and ".join("abc"[axis] for axis in np.flatnonzero(axes))


def _prepare(
    atoms: Atoms, periodic: Axes, matrix: Array | None, length: float, *, keep_axes: bool
) -> tuple[Atoms, Any]:
    """Return the unit cell that the supercell repeats, and phonopy's object for the two."""
    primitive = np.eye(3)
    if "primitive_matrix" in atoms.info:
        primitive = cells.numbers(atoms.info["primitive_matrix"], "its primitive_matrix", (9,), whole=False)
        primitive = _exact_fractions(primitive.reshape(3, 3))
    elif periodic.all():
        lattice = cells.standard_lattices(atoms)[0]
        if keep_axes and abs(np.linalg.det(lattice)) > 0.75 * atoms.get_volume():
            lattice = atoms.cell.array
        if matrix is None:
            atoms = cells.primitive_cell(atoms, lattice)
            matrix = cells.least_supercell(atoms, length)
        else:
            primitive = np.linalg.solve(atoms.cell.array.T, lattice.T)
    if matrix is None:
        matrix = np.diag(cells.repeats(atoms.cell.array, length, periodic))
    if (size := round(np.linalg.det(matrix)) * len(atoms)) > MOST_ATOMS:
        raise InputError(f"its supercell would have {size:,} atoms, and the limit is {MOST_ATOMS:,}; ask for a smaller")
    unit = PhonopyAtoms(
        numbers=atoms.numbers,
        masses=atoms.get_masses(),
        magnetic_moments=moments(atoms) if moments(atoms).any() else None,
        scaled_positions=atoms.get_scaled_positions(wrap=False),
        cell=atoms.cell.array,
    )
    try:
        return atoms, Phonopy(unit, supercell_matrix=matrix.astype(int), primitive_matrix=primitive, symprec=EXACT)
    except (RuntimeError, ValueError) as error:
        if "primitive_matrix" in atoms.info:
            raise InputError("its primitive_matrix does not give a cell that repeats to this crystal") from None
        raise ComputationError(f"phonopy could not build the cells: {error}") from None


def _exact_fractions(matrix: Array) -> Array:
    """Return a primitive matrix with 0.333 as a third. Its inverse counts primitive cells, so it is whole."""
    inverse = np.linalg.pinv(matrix)
    if np.abs(inverse - inverse.round()).max() > 0.02 or np.linalg.det(inverse.round()) < 0.5:
        raise InputError("its primitive_matrix does not give a cell that repeats to this crystal")
    return np.asarray(np.linalg.inv(inverse.round()), float)


def _as_ase(phonon: Any, unit: Atoms, chosen: Any) -> Atoms:
    """Return atoms of the supercell with what the user's atoms carry, such as moments and charges."""
    supercell = phonon.supercell
    atoms = unit[[supercell.u2u_map[first] for first in supercell.s2u_map[chosen]]]
    atoms.set_cell(supercell.cell)
    atoms.positions = supercell.positions[chosen]
    for key in ("fc2_supercell", "fc3_supercell", "primitive_matrix"):
        atoms.info.pop(key, None)
    return atoms


def _force_constants(phonon: Any, unit: Atoms, calculator: Any, displacement: float, remarks: list[str]) -> None:
    phonon.generate_displacements(distance=displacement)
    supercell, forces = _as_ase(phonon, unit, slice(None)), []
    for atom, *shift in phonon.displacements:
        displaced = supercell.copy()
        displaced.positions[int(atom)] += shift
        force = measure(displaced, calculator, "forces", remarks)
        forces.append(force - force.mean(axis=0))
    phonon.forces = np.array(forces)
    phonon.produce_force_constants(calculate_full_force_constants=False)
    phonon.symmetrize_force_constants()


def _frequencies(phonon: Any, q: Array) -> Array:
    phonon.run_qpoints(q)
    return np.array(phonon.qpoints.frequencies, float)


def _on_mesh(phonon: Any, periodic: Axes, mesh: list[int] | None, temperature: float) -> dict[str, Any]:
    """Return the fields of `Phonons` that are sums over the Brillouin zone."""
    cell = phonon.primitive
    if mesh is None:
        reciprocal = np.linalg.norm(np.linalg.inv(cell.cell), axis=0).round(6)
        mesh = [int(count) for count in np.ceil(MESH_LENGTHS[int(periodic.sum())] * reciprocal)]
    mesh = [count if repeats else 1 for count, repeats in zip(mesh, periodic, strict=True)]
    # phonopy's symmetry does not tell isotopes apart. That is right for forces, and wrong for frequencies.
    isotopes = len(set(zip(cell.symbols, cell.masses, strict=True))) > len(set(cell.symbols))
    phonon.run_mesh(mesh, is_gamma_center=True, is_mesh_symmetry=not isotopes)
    frequencies, weights = phonon.mesh.frequencies, phonon.mesh.weights
    low, high = float(frequencies.min()), float(frequencies.max())
    if not high - low > SOFTEST:
        raise ComputationError("displacing an atom gives no force, so these atoms do not interact in this model")
    # Smearing keeps the flat bands that the tetrahedron method would step over.
    width = (high - low) / 100
    phonon.run_total_dos(width, low - 4 * width, high + 4 * width, width / 3, use_tetrahedron_method=False)
    phonon.run_thermal_properties(temperatures=[temperature], cutoff_frequency=SOFTEST)
    _, free_energy, entropy, heat_capacity = phonon.thermal_properties.thermal_properties
    return {
        "mesh": tuple(mesh),
        "highest_frequency": high,
        "mean_frequency": float(np.average(frequencies.mean(axis=1), weights=weights)),
        "imaginary_share": float(np.average((frequencies < -IMAGINARY).mean(axis=1), weights=weights)),
        "heat_capacity": float(heat_capacity[0]),
        "entropy": float(entropy[0]),
        "free_energy": float(free_energy[0]),
        "dos_frequencies": np.array(phonon.total_dos.frequency_points),
        "dos": np.array(phonon.total_dos.dos),
    }


def _bands(phonon: Any, legs: list[tuple[str, str]], points: dict[str, Array]) -> tuple[Leg, ...]:
    reciprocal, travelled, bands = np.linalg.inv(phonon.primitive.cell).T, 0.0, []
    for start, end in legs:
        q = np.linspace(points[start], points[end], LEG_POINTS)
        distances = travelled + np.linalg.norm((q - q[0]) @ reciprocal, axis=1)
        bands.append(Leg(start, end, q, distances, _frequencies(phonon, q)))
        travelled = float(distances[-1])
    return tuple(bands)


def _imaginary(lowest: float, exact: float) -> str:
    cause = (
        "The structure is dynamically unstable in this model."
        if exact < -IMAGINARY
        else "They lie only between the wave vectors that fit the supercell, so a larger supercell may remove them."
    )
    return f"There are imaginary modes, down to {-lowest:.2f}i THz. {cause} The thermal values leave them out."
