"""The variables of a .npz, .npy or .mat file, under the names that people give them."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.npy import read_header

from ..wording import as_text
from .formats import Counting, suffix
from .staging import stage

# These files are loaded whole.
MOST_BYTES = 1 << 33
NAMES = {
    "signals": "x data signals signal eeg eegdata epochs trials trial cnt raw samples",
    "labels": "y labels label targets target classlabel classlabels stages stage class condition trialinfo",
    "sfreq": "sfreq fs srate samplingrate samplerate samplingfrequency fsample rate sr freq hz",
    "channels": "chnames channelnames channels channames chanlabels channellabels electrodes clab chanlocs chans names",
    "classes": "classes classnames labelnames targetnames",
    "subjects": "subject subjects subjectid subjectids participant participants groups",
    "sessions": "session sessions",
    "runs": "run runs",
    "split": "split",
    "scale": "scale",
    "unit": "unit units",
    "tmin": "tmin xmin",
    "times": "times time t",
    "events": "events",
    "onsets": "onsets onset trial pos",
    "markers": "markers marker stim trigger triggers trig",
    "epoch": "epochseconds epochlength",
}


def plain_key(name: str) -> str:
    """Return a variable's name in small letters, without punctuation or the structure that holds it."""
    return re.sub(r"[\W_]+", "", name.rpartition(".")[2].lower())


class Variables:
    """A file's variables, with those within structures under dotted names. Each serves one purpose at most."""

    def __init__(self, values: Mapping[str, Any], file: str, matlab: bool, counting: Counting) -> None:
        self.file, self.values, self.used = file, dict(_flat(values, "", 0)), dict[str, str]()
        self.matlab, self.counting, self.notes = matlab, counting, list[str]()

    def candidates(self, purpose: str) -> Iterator[str]:
        """Yield the names of the variables that may serve a purpose, the likeliest first."""
        for key in NAMES[purpose].split():
            found = [name for name in self.values if plain_key(name) == key and self.used.get(name, purpose) == purpose]
            yield from sorted(found, key=lambda name: name.count("."))

    def get(self, purpose: str, kinds: str = "biufUSO") -> NDArray[Any] | None:
        """Return the first variable for a purpose that is an array of one of these kinds."""
        for name in self.candidates(purpose):
            if self.values[name] is None:
                raise InputError(
                    f"{self.file}: {name} holds Python objects, which are never unpickled; "
                    f"save it as text or numbers, such as np.array({name}, dtype=str)"
                )
            if (array := as_array(self.values[name])) is not None and array.size and array.dtype.kind in kinds:
                self.used[name] = purpose
                return array
        return None

    def texts(self, purpose: str, kinds: str = "US") -> list[str] | None:
        """Return a variable as a list of names."""
        array = self.get(purpose, kinds)
        return None if array is None else list(as_text(array).ravel().tolist())

    def name_of(self, purpose: str) -> str:
        """Return the name of the variable that served a purpose."""
        return next(name for name, served in self.used.items() if served == purpose)

    def describe(self) -> Iterator[str]:
        """Yield each variable's name and shape."""
        for name, value in self.values.items():
            yield name if (array := as_array(value)) is None else f"{name} {array.shape}"


def as_array(value: Any) -> NDArray[Any] | None:
    """Return a value as an array of numbers or text, or None if it is ragged or anything else."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        return None
    return array if array.dtype.kind in "biufUS" else None


def _flat(values: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping) and plain_key(name) == "chanlocs":
            yield prefix + name, value.get("labels", [])
        elif (
            isinstance(value, Mapping)
            and plain_key(name) == "channels"
            and all(isinstance(v, str) for v in value.values())
        ):
            yield prefix + name, list(value.values())
        elif isinstance(value, Mapping):
            # FieldTrip's and EEGLAB's histories repeat the names of the data.
            if depth < 4 and name not in ("cfg", "etc", "hdr", "reject", "chaninfo", "urchanlocs", "urevent"):
                yield from _flat(value, f"{prefix}{name}.", depth + 1)
        elif not name.startswith("__"):
            yield prefix + name, value


def load(path: Path) -> dict[str, Any]:
    """Return a file's variables. An array of Python objects gives None."""
    staged, _scratch = stage(path, [])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _matlab(staged, path) if suffix(path) == ".mat" else _numpy(staged, path)
    except InputError:
        raise
    except Exception as error:  # Three libraries read these, and each raises its own kinds on a damaged file.
        raise InputError(f"{path}: cannot be read as a {suffix(path)} file ({str(error)[:200]})") from None


def _check_size(path: Path, sizes: Sequence[int]) -> None:
    if sum(sizes) > MOST_BYTES:
        raise InputError(
            f"{path}: holds more than the limit of {MOST_BYTES:,} bytes; save it as several files, or as EDF or FIF"
        )


def _numpy(file: Path, path: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(file):
        with file.open("rb") as stream:
            if stream.read(6) != np.lib.format.MAGIC_PREFIX:
                raise InputError(f"{path}: is not a file of NumPy arrays, or is cut short")
        _check_size(path, [file.stat().st_size])
        return {"X": np.load(file, mmap_mode="r")}
    headers = {}
    with zipfile.ZipFile(file) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as stream:
                headers[member.removesuffix(".npy")] = read_header(stream)
    _check_size(path, [math.prod(shape) * kind.itemsize for shape, _, kind in headers.values()])
    with np.load(file) as arrays:
        return {name: None if kind.hasobject else arrays[name] for name, (_, _, kind) in headers.items()}


def _matlab(file: Path, path: Path) -> dict[str, Any]:
    import h5py
    from pymatreader import read_mat
    from scipy.io import whosmat

    sizes = [file.stat().st_size]
    if h5py.is_hdf5(file):
        with h5py.File(file) as tree:
            sizes = []
            tree.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    else:
        sizes = [max(sizes[0], sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)))]
    _check_size(path, sizes)
    return dict(read_mat(file))
