"""The problem files that ship with the package."""

from pathlib import Path

from heptad.shared import InputError

# name: the benchmark of the paper that it is, if any
EXAMPLES = {
    "advection": "1",
    "beam": "2",
    "winkler": "3",
    "wave": "4",
    "burgers": "5",
    "diffusion": "6",
    "reaction5d": "7",
    "ks": "8",
    "heat10d": "9a",
    "heat100d": "9b",
    "kdv": None,
    "nls": None,
    "allen_cahn": None,
    "plate": None,
}


def example_path(name: str) -> Path:
    """Return the problem file of an example, for `read_problem`."""
    if name not in EXAMPLES:
        raise InputError(f"there is no example {name!r}; they are {', '.join(EXAMPLES)}")
    return Path(__file__).with_name(f"{name}.toml")
