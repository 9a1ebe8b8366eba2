"""Comparing packings: molecules matched, RMSD, collisions, and the rates of the OXtal paper."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .comparing import Comparison, compare, conformer_rmsd
    from .contacts import collisions
    from .judging import Verdict, distinct, judge, rates

__all__ = ["Comparison", "Verdict", "collisions", "compare", "conformer_rmsd", "distinct", "judge", "rates"]

__getattr__ = lazy_exports(
    __name__,
    {
        "comparing": ["Comparison", "compare", "conformer_rmsd"],
        "contacts": ["collisions"],
        "judging": ["Verdict", "distinct", "judge", "rates"],
    },
)
