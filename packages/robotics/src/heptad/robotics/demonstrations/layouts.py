"""Which layout a path holds, and where below it the data set starts."""

import os
import re
from pathlib import Path

from heptad.shared.errors import InputError
from heptad.shared.files import natural_cased

from .source import Source
from .storage import check_file, listed, reading

_DEPTH = 3
_HDF5 = (".hdf5", ".h5", ".hdf")
_EXPECTED = "a LeRobot folder (with meta/info.json), an RLDS folder (with features.json) or robomimic or LIBERO HDF5"


def open_source(path: Path) -> Source:
    """Read the table of contents of the data set at `path`. Each reader's libraries load only when it is needed."""
    with reading(path):
        if not path.exists():
            raise InputError(f"{path}: does not exist. Give {_EXPECTED}")
        if not path.is_dir():
            return _open_file(path)
        roots, files = _search(path)
    if len(roots) == 1:
        return _open_root(roots[0])
    if len({root.parent for root in roots}) == 1 and all(re.fullmatch(r"\d+\.\d+\.\d+", root.name) for root in roots):
        source = _open_root(roots[-1])
        source.warnings.append(f"Of the versions {listed(root.name for root in roots)}, the latest is read.")
        return source
    if roots:
        raise InputError(f"{path}: holds several data sets. Give one of {listed(roots, 20)}")
    if files:
        return _open_hdf5(files)
    raise InputError(f"{path}: holds no demonstrations. Give {_EXPECTED}")


def _search(top: Path) -> tuple[list[Path], list[Path]]:
    """Return the LeRobot and RLDS folders, and the HDF5 files, down to a few levels below `top`."""
    roots, files = [], []
    for name, folders, names in os.walk(top, followlinks=True):
        folder = Path(name)
        # Hidden names are a tool's: .git, .cache, and the ._ twins that macOS leaves in archives.
        names = [name for name in names if not name.startswith(".")]
        is_rlds = "features.json" in names or any(".tfrecord" in name for name in names)
        if is_root := is_rlds or ("meta" in folders and os.path.lexists(folder / "meta" / "info.json")):
            roots.append(folder)
        files += [folder / name for name in names if name.lower().endswith(_HDF5)]
        deeper = not is_root and len(folder.relative_to(top).parts) < _DEPTH
        folders[:] = [name for name in folders if deeper and not name.startswith(".")]
    return sorted(roots, key=natural_cased), sorted(files, key=natural_cased)


def _open_file(path: Path) -> Source:
    check_file(path)
    if path.name == "info.json" and path.absolute().parent.name == "meta":
        return _open_root(path.absolute().parent.parent)
    if path.name in ("features.json", "dataset_info.json"):
        return _open_root(path.parent)
    if ".tfrecord" in path.name:
        return _open_root(path.parent, path)
    with path.open("rb") as stream:
        if path.name.lower().endswith(_HDF5) or stream.read(4) == b"\x89HDF":
            return _open_hdf5([path])
    for folder in path.absolute().parents[:4]:
        if (folder / "meta" / "info.json").exists():
            raise InputError(f"{path}: is one file of a LeRobot data set. Give its folder, {folder}")
    hint = "Unpack it first, and give" if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".xz") else "Give"
    raise InputError(f"{path}: is not a data set of demonstrations. {hint} {_EXPECTED}")


def _open_root(root: Path, shard: Path | None = None) -> Source:
    if shard is None and os.path.lexists(root / "meta" / "info.json"):
        from .lerobot import LeRobot

        return LeRobot(root)
    from .rlds import Rlds

    return Rlds(root, shard)


def _open_hdf5(files: list[Path]) -> Source:
    from .hdf5 import Robomimic

    return Robomimic(files)
