"""KANO: learn an operator, or a Hamiltonian, from functions on a grid, and get it as a formula."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .fitting import fit, fit_trajectories
    from .model import Operator
    from .terms import Term

__all__ = ["Operator", "Term", "fit", "fit_trajectories"]

__getattr__ = lazy_exports(__name__, {"fitting": ["fit", "fit_trajectories"], "model": ["Operator"], "terms": ["Term"]})
