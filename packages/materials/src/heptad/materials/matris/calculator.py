"""The ASE calculator."""

from collections.abc import Sequence
from typing import Any

from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

from .contacts import Contact, closest_contact, limits_of
from .model import Model, compute, graph_of
from .storage import ready


class MatRISCalculator(Calculator):  # type: ignore[misc]
    """Energy, atomic energies, forces, stress and, from a model that learnt them, the sizes of magnetic moments.

    `path` is a model folder, "si", "universal", a checkpoint of the authors' package, or a `Model`. After each
    calculation, `contact` is None, or the pair of atoms that is closer than any like it in training.
    """

    def __init__(self, path: PathLike | Model, *, device: str = "auto", dtype: str = "float32") -> None:
        super().__init__()
        self.model = ready(path, device, dtype)
        self.implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]
        self.implemented_properties += ["magmoms"] * ("magmoms" in self.model.labels)
        self.contact: Contact | None = None
        self._limits = limits_of(self.model.closest)

    def calculate(
        self, atoms: Atoms | None = None, properties: Sequence[str] | None = None, system_changes: Any = all_changes
    ) -> None:
        # A refused structure must not be left with the results of the one before it.
        self.results: dict[str, Any] = {}
        self.contact = None
        super().calculate(atoms, properties, system_changes)
        if self.atoms is None or not len(self.atoms):
            raise InputError("the structure has no atoms")
        graph = graph_of(self.model, self.atoms)
        (self.results,) = compute(self.model, [graph])
        self.contact = closest_contact(self._limits, graph)
        if "stress" in (properties or ()) and "stress" not in self.results:
            raise PropertyNotImplementedError("stress needs a periodic cell with a volume")
