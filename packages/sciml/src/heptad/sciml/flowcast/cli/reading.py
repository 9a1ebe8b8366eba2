"""The options with which every command reads radar files."""

from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import option


def _option(metavar: str, text: str) -> Any:
    return option("Reading", text, metavar=metavar)


Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Radar files, or folders of them, in any order.")]
Unit = Annotated[str | None, _option("mm/h|mm|dBZ", "What the files hold, if they do not say or are wrong.")]
Interval = Annotated[float | None, _option("MINUTES", "The time that a sum in mm covers, or that between scans.")]
PixelKm = Annotated[float | None, _option("KM", "The side of a pixel, if the files do not say or are wrong.")]
Variable = Annotated[str | None, _option("NAME", "The NetCDF variable, ODIM quantity or KNMI image to read.")]
Event = Annotated[str | None, _option("INDEX|ID", "The event of a SEVIR file, by index from 0 or by id.")]
Zr = Annotated[str | None, _option("A,B", "Z = a R^b for reflectivity. Default: the service's own, or 200,1.6.")]


def reading(
    unit: str | None, interval: float | None, pixel_km: float | None, variable: str | None, zr: str | None
) -> dict[str, Any]:
    """Return the keyword arguments of `read_radar` and `read_series`."""
    law = None
    if zr is not None:
        try:
            a, b = map(float, zr.replace(",", " ").split())
        except ValueError:
            raise InputError(f"--zr must be two numbers, such as 200,1.6, not {zr!r}") from None
        law = a, b
    return {"unit": unit, "interval": interval, "pixel_km": pixel_km, "variable": variable, "zr": law}
