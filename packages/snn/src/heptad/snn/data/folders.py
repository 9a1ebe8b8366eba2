"""Working out what a path holds, and which reader each of its files needs."""

import re
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import natural, uncompressed_name
from heptad.snn.data import media, numpy_files, sensors
from heptad.snn.data.arrays import list_stack
from heptad.snn.data.gestures import list_trials
from heptad.snn.data.heidelberg import list_hdf5
from heptad.snn.data.idx import is_idx, read_idx
from heptad.snn.data.indexes import list_index
from heptad.snn.data.layout import Position, positions, split_within
from heptad.snn.data.pixel_rows import list_pixel_rows, pixel_delimiter, table_text
from heptad.snn.data.recordings import Array, Entry, Listing, Options, Recording, label_names, some
from heptad.snn.data.tree import File, members, walk, without_packed_copies

MOST_BYTES = 1 << 30
_FORMATS = {
    **dict.fromkeys(media.AUDIO, "audio"),
    **dict.fromkeys(media.IMAGES, "image"),
    **dict.fromkeys((".bin", ".bs2"), "nmnist"),
    **dict.fromkeys((".aedat", ".aedat2", ".aedat3", ".aedat4"), "aedat"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".txz", ".tbz2"), "archive"),
}
_SINGLE = ("audio", "image", "nmnist", "aedat")
_INDEXES = ("index.csv", "index.tsv", "labels.csv", "metadata.csv")
_KNOWN = "audio, images, N-MNIST .bin, AEDAT, HDF5, IDX, .npz, .npy, CSV, or a zip or tar archive of those"


def list_path(path: Path, options: Options, stack: ExitStack) -> Listing:
    """List the samples in a file, a folder or an archive. Whatever must stay open is left on `stack`."""
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{path}: {'is not an ordinary file' if path.exists() else 'there is no such file or folder'}")
    if path.is_dir():
        return _list_tree(path, _unpacked(walk(path), stack), options, stack)
    file = File(path.name, str(path))
    kind = _format(file)
    if kind is None:
        raise InputError(f"{path}: its name shows no known format; pass {_KNOWN}")
    if kind == "archive":
        return _list_tree(path, members(file, stack), options, stack)
    if kind == "table" and not pixel_delimiter(text := table_text(file)):
        if not text.strip():
            raise InputError(f"{path}: is empty")
        return _list_index(file, text, walk(path.parent), options, stack)
    if kind in _SINGLE or (kind == "numpy" and numpy_files.holds_one(file, options)):
        return _list_singles([(file, Position())], options, stack)
    names = _label_files(file)
    beside = [File(p.name, str(p)) for p in path.parent.iterdir() if uncompressed_name(p.name).name.lower() in names]
    return _list_collection(file, beside, options, stack)


def _format(file: File) -> str | None:
    return "idx" if is_idx(file) else _FORMATS.get(file.suffix)


def _load(file: File, options: Options) -> Recording:
    kind = _format(file)
    if kind == "aedat":
        return sensors.read_aedat(file)
    if kind == "numpy":
        return numpy_files.read_one(file, options)
    content = file.read(MOST_BYTES)
    if kind == "nmnist":
        return sensors.read_nmnist(content, file.place)
    return media.read_sound(content, file.place) if kind == "audio" else media.read_picture(content, file.place)


def _unpacked(files: list[File], stack: ExitStack) -> list[File]:
    """Replace archives by their members, in a folder that holds no other recordings."""
    archives = [file for file in files if _format(file) == "archive"]
    if any(_format(file) not in (None, "archive") and file.base not in _INDEXES for file in files):
        return files
    files = [file for file in files if file not in archives]
    for archive in archives:
        inside = members(archive, stack)
        wrapped = len({member.name.split("/")[0] for member in inside}) == 1
        prefix = "" if len(archives) == 1 or wrapped else archive.name.rpartition("/")[2].split(".")[0] + "/"
        folder = "".join(archive.name.rpartition("/")[:2])
        files += [replace(member, name=folder + prefix + member.name) for member in inside]
    return files


def _list_tree(path: Path, files: list[File], options: Options, stack: ExitStack) -> Listing:
    files = sorted(without_packed_copies(files), key=lambda file: natural(file.name))
    if trials := list_trials(files, options):
        return trials
    data = [file for file in files if _format(file) in (*_SINGLE, "numpy", "hdf5", "idx")]
    tables = [file for file in files if _format(file) == "table"]
    depth = _shared_depth(data)
    indexes = [file for file in tables if file.base in _INDEXES and file.name.count("/") <= depth]
    if len(indexes) == 1 and any(_format(file) in (*_SINGLE, "numpy") for file in data) and options.labels is None:
        return _list_index(indexes[0], table_text(indexes[0]), files, options, stack)
    lists = [file for file in files if file.base in ("validation_list.txt", "testing_list.txt")]
    data = [file for file in data if not (lists and "_background_noise_/" in file.name)]
    placed = list(zip(data, positions([file.name for file in data], options.classes or ()), strict=True))
    placed = _split_by_lists(placed, lists) if lists else placed
    in_classes = len({position.label for _, position in placed} - {None}) > 1
    singles: list[tuple[File, Position]] = []
    collections: list[tuple[File, Position]] = []
    for file, position in placed:
        single = _format(file) in _SINGLE
        if _format(file) == "numpy":
            labelled = position.label is not None and (in_classes or position.label in (options.classes or ()))
            single = labelled or numpy_files.holds_one(file, options)
        (singles if single else collections).append((file, position))
    if singles and collections:
        others = sorted({file.name.split("/")[0] for file, _ in singles}, key=natural)
        raise InputError(
            f"{path}: holds both a whole data set, {collections[0][0].name}, and single recordings in {some(others)}; "
            "pass the one or the other"
        )
    if not singles:
        wide = [file for file in tables if pixel_delimiter(table_text(file))]
        collections += zip(wide, positions([file.name for file in wide], ()), strict=True)
    if not singles and not collections:
        seen = f", only {some([file.name for file in files])}" if files else ""
        raise InputError(f"{path}: holds no recordings{seen}; pass {_KNOWN}")
    used = {file.name for file, _ in singles + collections} | {file.name for file in lists}
    if skipped := [file.name for file in files if file.name not in used and file.place != options.labels]:
        options.note(f"Passed over, as no recordings: {some(skipped)}.")
    return _list_singles(singles, options, stack) if singles else _list_collections(collections, options, stack)


def _split_by_lists(placed: list[tuple[File, Position]], lists: list[File]) -> list[tuple[File, Position]]:
    """Split as Speech Commands does: the files that no list names are for training."""
    splits = {
        "".join(file.name.rpartition("/")[:2]) + line.strip(): split_within(file.base)
        for file in lists
        for line in table_text(file).split("\n")
    }
    return [(file, replace(position, split=splits.get(file.name, "train"))) for file, position in placed]


def _shared_depth(files: list[File]) -> int:
    """Return how many leading folders all the files share."""
    levels = [set(level) for level in zip(*(file.name.split("/")[:-1] for file in files), strict=False)]
    return next((depth for depth, level in enumerate(levels) if len(level) > 1), len(levels))


def _list_index(index: File, text: str, files: list[File], options: Options, stack: ExitStack) -> Listing:
    recordings = [file for file in files if _format(file) in (*_SINGLE, "numpy")]
    return list_index(index, text, recordings, partial(_load, options=options), options, stack)


def _list_singles(placed: list[tuple[File, Position]], options: Options, stack: ExitStack) -> Listing:
    if options.labels == "name":
        placed = [(f, Position(p.split, re.split(r"[_.]", f.name.rpartition("/")[2])[0])) for f, p in placed]
    elif options.labels:
        index = File(Path(options.labels).name, options.labels)
        return _list_index(index, table_text(index), [file for file, _ in placed], options, stack)
    entries = [Entry(f.name, f.place, partial(_load, f, options), p.label, p.split) for f, p in placed]
    if options.labelled:
        with_labels = {entry.split for entry in entries if entry.label is not None}
        with_splits = any(entry.split for entry in entries)
        loose = [(with_splits and not e.split) or (e.label is None and e.split in with_labels) for e in entries]
        if any(loose):
            names = [entry.name for entry, outside in zip(entries, loose, strict=True) if outside]
            options.note(f"Passed over, as outside the folders of the classes: {some(names)}.")
            entries = [entry for entry, outside in zip(entries, loose, strict=True) if not outside]
    return Listing(entries)


def _label_files(file: File) -> set[str]:
    """Return the names, in lower case, that a file of labels for these images or frames may have."""
    if _format(file) == "idx":
        return {re.sub(r"idx\d", "idx1", file.base.replace("images", "labels"))} - {file.base}
    if file.suffix != ".npy":
        return set()
    word = r"(?<![a-z])(x|images|frames|data)(?![a-z])"
    return {re.sub(word, label, file.base) for label in ("y", "labels", "targets")} - {file.base}


def _list_collections(placed: list[tuple[File, Position]], options: Options, stack: ExitStack) -> Listing:
    folders: dict[str, list[File]] = {}
    for file, _ in placed:
        folders.setdefault(file.name.rpartition("/")[0], []).append(file)
    named = {(file.name.rpartition("/")[0], name) for file, _ in placed for name in _label_files(file)}
    placed = [(f, p) for f, p in placed if (f.name.rpartition("/")[0], f.base) not in named]
    whole = Listing()
    sources: dict[str, list[str]] = {}
    for file, position in placed:
        names = _label_files(file)
        beside = [other for other in folders[file.name.rpartition("/")[0]] if other.base in names]
        part = _list_collection(file, beside, options, stack)
        split = position.split or split_within(file.base)
        if split is None and len(placed) > 1 and any(split_within(other.base) for other, _ in placed):
            options.note(f"{file.name} names no split, and counts as training data.")
        whole.entries += [entry if entry.split or not split else replace(entry, split=split) for entry in part.entries]
        whole.classes = whole.classes or part.classes
        for name in {entry.split or split or "train" for entry in part.entries}:
            sources.setdefault(name, []).append(file.name)
    for joined in sources.values():
        if len(joined) > 1:
            options.note(f"Read as one set: {some(joined)}.")
    return whole


def _list_collection(file: File, beside: list[File], options: Options, stack: ExitStack) -> Listing:
    kind, labels = _format(file), None
    if options.labels and options.labels not in ("first", "last"):
        beside = [File(Path(options.labels).name, options.labels)]
    if beside and options.labelled:
        labels = _read_labels(beside[0])
    if kind == "numpy":
        return numpy_files.list_arrays(file, labels, options)
    if kind == "hdf5":
        listing = list_hdf5(file, options, stack)
    elif kind == "idx":
        if (values := read_idx(file)).ndim == 1:
            raise InputError(f"{file.place}: holds labels; pass the file of images, and this one is found beside it")
        listing = Listing(list_stack(values, None, file.name, file.place, options, options.still is not False))
    else:
        text = table_text(file)
        listing = list_pixel_rows(file, text, pixel_delimiter(text) or ",", options)
    if labels is not None:
        names = label_names(labels, len(listing.entries), beside[0].place)
        listing.entries = [replace(entry, label=name) for entry, name in zip(listing.entries, names, strict=True)]
    return listing


def _read_labels(file: File) -> Array:
    """Read labels in the order of the samples: IDX, NumPy, or text with one on each line."""
    if _format(file) == "idx":
        return read_idx(file)
    if _format(file) == "numpy":
        if len(arrays := numpy_files.load(file)) != 1:
            raise InputError(f"{file.place}: must hold the labels alone, but has {len(arrays)} arrays")
        return next(iter(arrays.values()))
    lines = [line.strip() for line in table_text(file).split("\n") if line.strip()]
    return np.array(lines[1:] if lines and lines[0].casefold() in ("label", "labels", "class") else lines)
