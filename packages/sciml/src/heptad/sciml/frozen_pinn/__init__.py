"""Frozen-PINN: solve a partial differential equation without a mesh or gradient descent, with an error estimate."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .examples import example_path
    from .fitting import Fit, fit
    from .plots import plot_fit, plot_solution
    from .problem import Problem, read_problem
    from .solution import Solution, load_solution
    from .solver import solve

__all__ = [
    "Fit",
    "Problem",
    "Solution",
    "example_path",
    "fit",
    "load_solution",
    "plot_fit",
    "plot_solution",
    "read_problem",
    "solve",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "examples": ["example_path"],
        "fitting": ["Fit", "fit"],
        "plots": ["plot_fit", "plot_solution"],
        "problem": ["Problem", "read_problem"],
        "solution": ["Solution", "load_solution"],
        "solver": ["solve"],
    },
)


def __dir__() -> list[str]:
    return __all__
