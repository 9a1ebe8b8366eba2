"""Networks to and from NIR, the Neuromorphic Intermediate Representation."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .conversion import to_nir
    from .export import Export, export_nir
    from .graph import Graph, read_nir

__all__ = ["Export", "Graph", "export_nir", "read_nir", "to_nir"]
__getattr__ = lazy_exports(
    __name__, {"conversion": ["to_nir"], "export": ["Export", "export_nir"], "graph": ["Graph", "read_nir"]}
)
