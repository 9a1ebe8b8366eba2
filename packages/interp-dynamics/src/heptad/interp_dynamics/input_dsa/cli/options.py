"""The options that the commands share."""

from typing import Annotated, Any

from heptad.shared.command import option


def _reading(text: str, metavar: str) -> Any:
    return option("Reading", text, metavar=metavar)


def _fitting(text: str, *names: str) -> Any:
    return option("Fitting", text, True, *names)


Outputs = Annotated[list[str] | None, _reading("Arrays, columns, units or series; * stands for anything.", "NAMES")]
Inputs = Annotated[list[str] | None, _reading("Arrays, columns, or NWB series and columns of the trials.", "NAMES")]
Axes = Annotated[str | None, _reading("The order of the arrays' axes, if not trials,time,channels.", "AXES")]
Bin = Annotated[float | None, _reading("Width of the bins for spikes: 0.02 for NWB, 0.03 for rats.", "SECONDS")]
Align = Annotated[str | None, _reading("Start NWB trials at the time in this column.", "COLUMN")]
Span = Annotated[tuple[float, float] | None, _reading("The seconds to take around each trial's start.", "FROM TO")]

Method = Annotated[str, _fitting("subspace, dmdc, or dmd, which ignores inputs.")]
Window = Annotated[int | None, _fitting("Steps of the past. Chosen on held-out data if left out.")]
Rank = Annotated[int | None, _fitting("Number of states. Chosen on held-out data if left out.")]
Components = Annotated[int, _fitting("Keep this many principal components of the outputs; 0 keeps all.")]
Centre = Annotated[bool, _fitting("Fit offsets of the inputs and outputs.")]
Scale = Annotated[bool, _fitting("Remove the units: each input, and the outputs together, get variance 1.", "--scale")]
