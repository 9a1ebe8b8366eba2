"""Which format a file has, and which files of a folder hold structures."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ase.io.formats import UnknownFileTypeError, extension2format, ioformats, match_magic

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, open_unpacked, uncompressed_name

from ..ordering import in_order

HEAD = 50_000
# These endings settle the format. ASE alone would take POSCAR.extxyz or CONFIG_1.cif by the start of its name.
_SUFFIXES = {
    **dict.fromkeys(("xyz", "extxyz", "exyz"), "extxyz"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    **dict.fromkeys(("vasp", "poscar"), "vasp"),
    **dict.fromkeys(("db", "aselmdb"), "db"),
    **{suffix: suffix for suffix in ("cif", "traj", "xsf", "gen", "sdf", "mol", "res", "xsd")},
    "pdb": "proteindatabank",
    "pwo": "espresso-out",
    "pwi": "espresso-in",
    "castep": "castep-castep",
    "cell": "castep-cell",
    "gro": "gromacs",
    "lmp": "lammps-data",
    "lammpstrj": "lammps-dump-text",
}
_NAMES = {
    r".*vasp.*\.xml": "vasp-xml",
    r".*outcar.*": "vasp-out",
    r".*xdatcar.*": "vasp-xdatcar",
    r".*(poscar|contcar).*": "vasp",
    r"geometry\.in": "aims",
}
# Any program may write these, so only the content tells.
_GENERAL = ("out", "output", "log", "in", "dump", "data")
_NO_STRUCTURES = ("png", "pdf", "jpg", "svg", "py", "sh", "ipynb", "csv", "yaml", "yml", "zip", "tar")
_PICKLES = ("pkl", "pickle", "pckl", "pt", "pth", "joblib")
# Programs, servers, folders and pictures.
_BARRED = ("py", "postgresql", "mysql", "bundletrajectory", "png", "eps", "pov", "gif", "mp4", "html", "x3d")
_VASP_RUN = ("vasprun.xml", "outcar", "xdatcar", "contcar", "poscar")


def suffix_of(path: PathLike) -> str:
    """Return a file's ending, in lower case and without its point or that of its compression."""
    return uncompressed_name(path).suffix[1:].casefold()


def named_format(path: PathLike) -> str | None:
    """Return the format that a file's name settles."""
    if (suffix := suffix_of(path)) in _SUFFIXES or suffix in _NO_STRUCTURES or suffix in _PICKLES:
        return _SUFFIXES.get(suffix)
    name = uncompressed_name(path).name.casefold()
    return next((format for pattern, format in _NAMES.items() if re.fullmatch(pattern, name)), None)


def ase_format(path: PathLike) -> str | None:
    """Return the format that ASE gives to such a name, among those that are data."""
    name, suffix = uncompressed_name(path).name, suffix_of(path)
    matches = [format for format in ioformats.values() if format.match_name(name)]
    format = matches[0] if matches else extension2format.get(suffix) or ioformats.get(suffix)
    return format.name if format is not None and _is_allowed(format.name) else None


def _is_allowed(format: str) -> bool:
    # Another package's plug-in might unpickle.
    return format in ioformats and format not in _BARRED and ioformats[format].module_name.startswith("ase.io.")


def checked_format(format: str) -> str:
    """Return ASE's name for a format that the user gives."""
    name = _SUFFIXES.get(format.casefold()) or named_format(format) or format.casefold()
    name = format.casefold() if format.casefold() in ioformats and name not in ("extxyz", "json") else name
    if not _is_allowed(name):
        raise InputError(
            f"--format cannot be {format!r}; give json or one of ASE's formats of data files, such as extxyz, cif, "
            "vasp, vasp-out, vasp-xml or espresso-out"
        )
    return name


def detect_format(path: PathLike, head: bytes) -> str:
    """Return a file's format from its name and its first bytes."""
    if suffix_of(path) in _PICKLES or head.startswith((b"PickleTrajectory", b"\x80\x02", b"\x80\x03", b"\x80\x04")):
        raise InputError(f"{path}: is a pickle, which could run code and is never read; save it as extended XYZ")
    if format := named_format(path) or _magic_format(head):
        return format
    start = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if head.startswith(b"SQLite format 3"):
        return "db"
    if b"<modeling>" in start[:200]:
        return "vasp-xml"
    if start.startswith(b"vasp."):
        return "vasp-out"
    if suffix_of(path) not in _GENERAL and (format := ase_format(path)):
        return format
    if re.match(rb'\{\s*"|\[\s*\{', start):
        return "json"
    if re.match(rb"\d+[ \t]*[\r\n]", start):
        return "extxyz"
    if format := "lammps-data" if re.search(rb"\d+ +atom types", start) else ase_format(path):
        return format
    raise InputError(f"{path}: is in no known format of structures; if ASE reads it, name its format with --format")


def _magic_format(head: bytes) -> str | None:
    with suppress(UnknownFileTypeError):
        format: str = match_magic(head.replace(b"\r\n", b"\n")).name
        return format if _is_allowed(format) else None
    return None


def input_files(path: PathLike, *, format: str | None = None) -> list[Path]:
    """Return the files that reading `path` would open: itself, or those in and below a folder, in natural order."""
    if not Path(path).is_dir():
        return [Path(path)]

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    found: dict[Path, str | None] = {}
    visited = set()
    for folder, below, names in os.walk(path, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        below[:] = [name for name in below if name[0] not in "._" and Path(folder, name).resolve() not in visited]
        files = [Path(folder, name) for name in names if not name.startswith(".") and not name.endswith(("~", ".bak"))]
        here = {file: _folder_format(file) for file in files if file.is_file() or not file.exists()}
        found |= here if format else _one_per_run(here)
    wanted = checked_format(format) if format else None
    files = [file for file, kind in found.items() if kind and wanted in (None, kind)]
    if wanted and not files:
        files = [file for file, kind in found.items() if not kind]
    return in_order(files)


def _folder_format(path: Path) -> str | None:
    if (format := named_format(path)) or suffix_of(path) not in _GENERAL:
        return format
    with open_unpacked(path) as stream:
        return _magic_format(stream.read(HEAD))


def _one_per_run(files: dict[Path, str | None]) -> dict[Path, str | None]:
    """Leave out the files of one folder that repeat the frames of a calculation's output there."""
    names = {file: uncompressed_name(file).name.casefold() for file in files}
    # A run that was stopped at once leaves empty files.
    filled = {name for file, name in names.items() if name in _VASP_RUN and file.exists() and file.stat().st_size}
    best = next((name for name in _VASP_RUN[:2] if name in filled), None)
    repeats = {name for name in _VASP_RUN if (name != best if best else name not in filled)}
    outputs = {Path(names[file]).stem for file, format in files.items() if format == "espresso-out"}
    if "aims-output" in files.values():
        repeats.add("geometry.in")
    return {
        file: format
        for file, format in files.items()
        if names[file] not in repeats and not (format == "espresso-in" and Path(names[file]).stem in outputs)
    }
