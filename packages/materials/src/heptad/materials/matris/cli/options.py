"""Arguments and options that several commands of `heptad matris` take."""

from typing import Annotated

import typer

Model = Annotated[
    str, typer.Argument(help="A model folder, a shipped model (si, universal) or an authors' checkpoint.")
]
Dtype = Annotated[str, typer.Option(help="float32, or float64, which is slower.")]

_ERRORS = {
    "energy": ("Energy", 1000, "meV/atom"),
    "forces": ("Force", 1000, "meV/Å"),
    "stress": ("Stress", 1, "GPa"),
    "magmoms": ("Moment", 1, "μ_B"),
    "denoising": ("Denoising", 1, "times the noise"),
}


def error_rows(mae: dict[str, float], rmse: dict[str, float] | None = None) -> dict[str, object]:
    """Return errors as rows of a table, in the units that people quote."""
    return {
        f"{word} MAE": f"{factor * mae[name]:.4g} {unit}" + (f" (RMSE {factor * rmse[name]:.4g})" if rmse else "")
        for name, (word, factor, unit) in _ERRORS.items()
        if name in mae
    }
