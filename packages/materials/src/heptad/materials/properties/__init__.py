"""What follows from any ASE calculator: relaxed structures, dynamics, phonons, elasticity and stability."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .calculators import open_calculator
    from .discovery import Candidate, Discovery, discover, read_references
    from .dynamics import Simulation, simulate, simulate_many
    from .elasticity import Elasticity, compute_elasticity
    from .ensembles import Conditions
    from .motion_plots import plot_dynamics, plot_relaxation
    from .phonons import Phonons, compute_phonons
    from .property_plots import plot_discovery, plot_elasticity, plot_phonons
    from .references import References
    from .relaxation import Relaxation, relax
    from .screening import Screening, screen
    from .truth import Truth, read_truth

__all__ = [
    "Candidate",
    "Conditions",
    "Discovery",
    "Elasticity",
    "Phonons",
    "References",
    "Relaxation",
    "Screening",
    "Simulation",
    "Truth",
    "compute_elasticity",
    "compute_phonons",
    "discover",
    "open_calculator",
    "plot_discovery",
    "plot_dynamics",
    "plot_elasticity",
    "plot_phonons",
    "plot_relaxation",
    "read_references",
    "read_truth",
    "relax",
    "screen",
    "simulate",
    "simulate_many",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "calculators": ["open_calculator"],
        "discovery": ["Candidate", "Discovery", "discover", "read_references"],
        "dynamics": ["Simulation", "simulate", "simulate_many"],
        "elasticity": ["Elasticity", "compute_elasticity"],
        "ensembles": ["Conditions"],
        "motion_plots": ["plot_dynamics", "plot_relaxation"],
        "phonons": ["Phonons", "compute_phonons"],
        "property_plots": ["plot_discovery", "plot_elasticity", "plot_phonons"],
        "references": ["References"],
        "relaxation": ["Relaxation", "relax"],
        "screening": ["Screening", "screen"],
        "truth": ["Truth", "read_truth"],
    },
)


def __dir__() -> list[str]:
    return __all__
