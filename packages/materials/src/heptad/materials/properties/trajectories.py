"""The three files of a run: a trajectory and a log that grow, and the restart file that vouches for them."""

import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from ase import Atoms
from ase.io.jsonio import encode
from safetensors import SafetensorError, safe_open

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, atomic_write, uncompressed_name
from heptad.shared.tables import write_table

from ..frames import write_structures
from .ensembles import Start, flag
from .freedom import Array
from .integration import Leg, State

_TAIL = 4096


@dataclass(frozen=True)
class Files:
    """Where a run is kept."""

    trajectory: Path
    log: Path
    restart: Path

    def all(self) -> list[Path]:
        """Return the three."""
        return [self.trajectory, self.log, self.restart]


def files_of(out: PathLike, count: int) -> list[Files]:
    """Return the files for `count` runs: those of run.extxyz for one, and of run-0.extxyz and so on for several."""
    plain = uncompressed_name(out)
    if plain.suffix.lower() not in (".extxyz", ".xyz"):
        raise InputError(f"{out}: a trajectory is written as extended XYZ; give a name that ends in .extxyz")
    ending = Path(out).name[len(plain.stem) :]
    stems = [plain.stem] if count == 1 else [f"{plain.stem}-{i:0{len(str(count - 1))}}" for i in range(count)]
    return [Files(*(plain.with_name(stem + end) for end in (ending, ".log.csv", ".restart"))) for stem in stems]


class Run:
    """A run as far as it has come, in its files or, without any, in memory."""

    def __init__(self, start: Start, files: Files | None) -> None:
        self.start, self.files = start, files
        self.state: State | None = None
        self.contact: str | None = None
        self.contact_steps = 0
        self.frames: list[Atoms] = []
        self._rows: list[dict[str, float]] = []

    def add(self, leg: Leg) -> None:
        """Keep a leg. The restart file is replaced last, so that it never speaks of frames that are not on disk."""
        if leg.state is None:
            return
        first, self.state = self.state is None, leg.state
        self.contact, self.contact_steps = self.contact or leg.contact, self.contact_steps + leg.contact_steps
        if self.files is None:
            self.frames += leg.frames
            self._rows += leg.rows
            return
        try:
            if first:
                self.files.restart.unlink(missing_ok=True)
                write_structures(self.files.trajectory, leg.frames)
                write_table(self.files.log, list(leg.rows[0]), (list(row.values()) for row in leg.rows))
            else:
                _append_frames(self.files.trajectory, leg.frames)
                _append(self.files.log, "".join(",".join(map(str, row.values())) + "\n" for row in leg.rows).encode())
            ends = [_end(path, path.stat().st_size) for path in (self.files.trajectory, self.files.log)]
        except OSError as error:
            raise InputError(f"{self.files.trajectory}: cannot be written: {error.strerror or error}") from None
        record = {
            "format": 1,
            "conditions": asdict(self.start.conditions),
            "structure": _fingerprint(self.start),
            "step": leg.state.step,
            "random": leg.state.random,
            "contact": self.contact,
            "contact_steps": self.contact_steps,
            "ends": ends,
        }
        text = json.dumps(record)
        notes = {"heptad-dynamics": text, "checksum": _checksum(text, leg.state.arrays)}
        with atomic_write(self.files.restart) as stream:
            stream.write(safetensors.numpy.save(leg.state.arrays, metadata=notes))

    def resume(self) -> None:
        """Take up the state on disk, and cut off what a killed run wrote after it. With no files, start afresh."""
        files = self.files
        if files is None or not any(path.exists() for path in files.all()):
            return
        record, arrays = _read_restart(files.restart)
        now, then = asdict(self.start.conditions), record["conditions"]
        if changed := [f"{flag(name)} {then.get(name)}" for name in now if now[name] != then.get(name)]:
            raise InputError(f"{files.restart}: the run had {', '.join(changed)}; pass that, or leave out --resume")
        if record["structure"] != _fingerprint(self.start):
            raise InputError(
                f"{files.restart}: the run began from another structure, or with other atoms held; "
                "pass the same, or leave out --resume"
            )
        ends = dict(zip((files.trajectory, files.log), record["ends"], strict=True))
        try:
            for path, end in ends.items():
                if _end(path, end[0]) != end:
                    raise InputError(f"{path}: has changed since the run wrote it, so the run cannot be resumed")
            for path, (size, _) in ends.items():
                os.truncate(path, size)
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be resumed: {error.strerror or error}") from None
        self.state = State(record["step"], arrays, record["random"])
        self.contact, self.contact_steps = record["contact"], record["contact_steps"]

    def log(self) -> dict[str, Array]:
        """Return the whole log, by column."""
        if self.files is None:
            return {name: np.array([row[name] for row in self._rows], float) for name in self._rows[0]}
        try:
            with self.files.log.open() as stream:
                names = stream.readline().strip().split(",")
                return dict(zip(names, np.loadtxt(stream, delimiter=",", ndmin=2).T, strict=True))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.files.log}: has changed since the run wrote it ({error})") from None


def _append_frames(path: Path, frames: Sequence[Atoms]) -> None:
    # Frames that follow one another are one file, and so are streams of gzip, xz or bzip2.
    if frames:
        with tempfile.TemporaryDirectory() as folder:
            write_structures(part := Path(folder, path.name), frames)
            _append(path, part.read_bytes())


def _append(path: Path, content: bytes) -> None:
    with path.open("ab") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _end(path: Path, size: int) -> list[int]:
    """Return `size` and a checksum of the bytes just before it, which tell a file from another of the same name."""
    with path.open("rb") as stream:
        stream.seek(max(0, size - _TAIL))
        return [size, zlib.crc32(stream.read(min(size, _TAIL)))]


def _fingerprint(start: Start) -> str:
    atoms = start.atoms
    held = [constraint.todict() if hasattr(constraint, "todict") else None for constraint in atoms.constraints]
    given = (atoms.numbers, atoms.positions, atoms.cell[:], atoms.pbc, atoms.get_masses())
    arrays = {str(index): np.array(array, float) for index, array in enumerate(given)}
    return _checksum(encode([held, start.stream]), arrays)


def _checksum(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _read_restart(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    if not path.exists():
        raise InputError(f"{path}: is missing, so the run cannot be resumed; leave out --resume to start again")
    try:
        with safe_open(path, framework="np") as saved:
            notes, names = saved.metadata() or {}, saved.keys()
            arrays = {name: saved.get_tensor(name) for name in names}
        if notes["checksum"] != _checksum(notes["heptad-dynamics"], arrays):
            raise ValueError
        record = json.loads(notes["heptad-dynamics"])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        raise InputError(f"{path}: is damaged, or is not the restart file of a run") from None
    if record.get("format") != 1:
        raise InputError(f"{path}: was written by a later release of Heptad; resume it with that")
    return record, arrays
