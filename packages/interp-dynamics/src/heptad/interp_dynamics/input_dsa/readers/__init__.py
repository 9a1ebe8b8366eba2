"""Recordings from .npz, .mat, CSV and NWB files."""

from collections.abc import Sequence
from pathlib import Path

from heptad.shared.files import PathLike, uncompressed_name

from ..recording import Recording
from .request import Request

TABLES = (".csv", ".tsv", ".txt", ".dat", ".tab")


def read_recording(
    path: PathLike,
    *,
    outputs: str | Sequence[str] = (),
    inputs: str | Sequence[str] = (),
    axes: str | None = None,
    bin: float | None = None,
    align: str | None = None,
    span: tuple[float, float] | None = None,
) -> Recording:
    """Read one system's trials.

    `outputs` and `inputs` name arrays, columns or NWB objects. `axes` gives the order of an array's axes, such as
    "channels,time,trials". Spikes are counted in bins of `bin` seconds. NWB trials start at their column `align`, or
    cover the seconds `span` around it.
    """
    names = ([given] if isinstance(given, str) else list(given) for given in (outputs, inputs))
    return read(Request(Path(path), uncompressed_name(path).stem, next(names), next(names), axes, bin, align, span))


def read(request: Request) -> Recording:
    suffix = uncompressed_name(request.path).suffix.lower()
    if request.path.is_dir():
        raise request.error("is a folder; name the files in it")
    if suffix == ".nwb":
        from .nwb import read_nwb

        return read_nwb(request)
    if suffix in TABLES:
        from .tables import read_columns

        return read_columns(request)
    if suffix not in (".npz", ".mat"):
        cause = "is not" if request.path.exists() else "does not exist; give"
        raise request.error(f"{cause} a .npz, .mat, .csv or .nwb file. From NumPy: np.savez(name, outputs=y, inputs=u)")
    from .arrays import from_arrays
    from .containers import matlab_entries, numpy_entries
    from .rats import from_rat_session

    entries = numpy_entries(request) if suffix == ".npz" else matlab_entries(request)
    return (from_rat_session if "trials.spiketrains" in entries else from_arrays)(request, entries)
