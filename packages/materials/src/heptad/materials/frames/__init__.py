"""Reading and writing structures, and frames with energies, forces, stress and magnetic moments."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .conventions import Labels
    from .formats import input_files
    from .labels import labels_of, with_labels, without_labels
    from .plots import plot_frames
    from .reading import read_frames, read_structures
    from .sites import as_atoms
    from .stress import StressVerdict, check_stress, judge_stress
    from .structures import keep_name, name_of, names_of, origin_of, place_of
    from .surveying import Survey, survey
    from .writing import check_writable, write_structures

__all__ = [
    "Labels",
    "StressVerdict",
    "Survey",
    "as_atoms",
    "check_stress",
    "check_writable",
    "input_files",
    "judge_stress",
    "keep_name",
    "labels_of",
    "name_of",
    "names_of",
    "origin_of",
    "place_of",
    "plot_frames",
    "read_frames",
    "read_structures",
    "survey",
    "with_labels",
    "without_labels",
    "write_structures",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "conventions": ["Labels"],
        "formats": ["input_files"],
        "labels": ["labels_of", "with_labels", "without_labels"],
        "plots": ["plot_frames"],
        "reading": ["read_frames", "read_structures"],
        "sites": ["as_atoms"],
        "stress": ["StressVerdict", "check_stress", "judge_stress"],
        "structures": ["keep_name", "name_of", "names_of", "origin_of", "place_of"],
        "surveying": ["Survey", "survey"],
        "writing": ["check_writable", "write_structures"],
    },
)


def __dir__() -> list[str]:
    return __all__
