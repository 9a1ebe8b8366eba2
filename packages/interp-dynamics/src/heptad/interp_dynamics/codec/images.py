"""Finding images and their labels, and reading them as a viewer shows them."""

import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, read_bytes, uncompressed_name
from heptad.shared.tables import Table, read_table

MOST_BYTES, MOST_PIXELS, MOST_IMAGES = 1 << 30, 150_000_000, 1_000_000
# A longer strip is cut to its middle, since models scale the short side to a fixed length.
LONGEST_STRIP = 20

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM", "JPEG2000", "TGA", "ICO")
_TABLES = (".csv", ".tsv", ".txt")
_SPLIT = re.compile(
    r"(.*[\W_])?(train(ing)?|fit|val(id(ation)?)?|dev|eval|test(ing)?)[\W_]?(set|data|images|\d*)", re.I
)
_COLUMNS = {
    "path": ["path", "file", "file name", "file path", "image", "image *", "img*", "*path", "id", "name"],
    "label": ["label", "labels", "class", "wnid", "synset", "category", "class *", "label *", "target", "name"],
}


@dataclass(frozen=True)
class ImageSet:
    """Files, their labels if they have any, and the files in their folders that are not images."""

    paths: list[Path]
    labels: list[str] | None
    skipped: list[Path]


def _formats() -> list[str]:
    return [name for name in _FORMATS if name in Image.registered_extensions().values()]


def read_image(path: PathLike) -> Image.Image:
    """Return an image as upright 8-bit RGB, on white where it is transparent. Of several frames, the first."""
    content = read_bytes(path, limit=MOST_BYTES)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # on size, which is checked here, and on damaged EXIF
            with Image.open(io.BytesIO(content), formats=_formats()) as stored:
                if stored.width * stored.height > MOST_PIXELS:
                    raise Image.DecompressionBombError
                image = _as_rgb(ImageOps.exif_transpose(stored))
    except Image.DecompressionBombError:
        raise InputError(f"{path}: has more than the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: is not an image in one of the formats {', '.join(_formats())}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise InputError(f"{path}: is damaged or cut short ({error})") from None
    width, height = (min(side, LONGEST_STRIP * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image if (width, height) == image.size else image.crop((left, top, left + width, top + height))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        # Pillow's own conversion would clip these at 255.
        values = np.asarray(image, np.float32)
        finite = np.isfinite(values)
        values = np.where(finite, values, values[finite].min() if finite.any() else 0)
        low, high = float(values.min()), float(values.max())
        ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        full = next((top for top in ranges if low >= 0 and high <= top), None)
        scaled = values / full if full else (values - low) / ((high - low) or 1)
        return Image.fromarray(np.rint(255 * scaled).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def find_images(sources: PathLike | Sequence[PathLike], labels: PathLike | None = None) -> ImageSet:
    """List image files, folders of them, or tables with the columns path and label.

    Labels come from the table `labels`, else from the tables listed, else from the names of the images' folders.
    """
    listed: dict[Path, str | None] = {}
    roots: dict[Path, Path] = {}
    skipped: list[Path] = []
    for source in map(Path, [sources] if isinstance(sources, (str, os.PathLike)) else sources):
        if source.is_dir():
            roots |= (inside := dict.fromkeys(_walk(source, skipped), source))
            listed |= dict.fromkeys(inside)
        elif not source.exists():
            raise InputError(f"{source}: does not exist")
        elif uncompressed_name(source).suffix.lower() in _TABLES:
            listed |= _listed(source)
        else:
            listed[source] = None
    paths = list(listed)
    if not 0 < len(paths) <= MOST_IMAGES:
        raise InputError(f"{len(paths):,} images were given; from 1 to {MOST_IMAGES:,} can be used")
    if labels is not None:
        return ImageSet(paths, _looked_up(paths, Path(labels)), skipped)
    if all(listed.values()):
        return ImageSet(paths, [str(label) for label in listed.values()], skipped)
    if any(listed.values()):
        raise InputError(f"{next(path for path in paths if not listed[path])}: has no label, while other images do")
    return ImageSet(paths, _folder_labels(paths, [roots.get(path, path.parent) for path in paths]), skipped)


def _walk(folder: Path, skipped: list[Path]) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
    found: list[Path] = []
    seen = {folder.resolve(), *folder.resolve().parents}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        places = {Path(parent, name).resolve(): name for name in folders if not name.startswith((".", "__MACOSX"))}
        folders[:] = sorted(name for place, name in places.items() if place not in seen)
        seen.update(places)
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            (found if path.suffix.lower() in suffixes else skipped).append(path)
        if len(found) > MOST_IMAGES:
            raise InputError(f"{folder}: holds more than the limit of {MOST_IMAGES:,} images")
    if not found:
        raise InputError(f"{folder}: holds no images in any of the formats {', '.join(_formats())}")
    return found


def _folder_labels(paths: list[Path], roots: list[Path]) -> list[str] | None:
    """Return the names of the outermost folders below the `roots` that tell images apart, or else of the roots.

    Folders such as train and val are no classes, and what lies deeper within a class's folder belongs to the class.
    """
    below = zip(*(path.parent.relative_to(root).parts for path, root in zip(paths, roots, strict=True)), strict=False)
    above = zip(*(Path(os.path.normpath(root.absolute())).parts[::-1] for root in roots), strict=False)
    for names in chain(below, above):
        if len(distinct := set(names)) > 1 and not all(map(_SPLIT.fullmatch, distinct)):
            return list(names)
    return None


def _entries(table: Table) -> list[tuple[PurePosixPath, str | None]]:
    """Return each row's file and label. "None" or "NA" may well be a class, so only an empty label is missing."""
    files = table.columns["path"]
    labels = table.columns.get("label", [""] * len(files))
    if "" in files:
        raise table.error(files.index(""), "path", "names no file")
    rows = zip(files, labels, strict=True)
    return [(PurePosixPath(file.replace("\\", "/")), " ".join(label.split()) or None) for file, label in rows]


def _listed(path: Path) -> dict[Path, str | None]:
    table = read_table(path, _COLUMNS, required=["path"])
    table.drop_total("path", ())
    listed: dict[Path, str | None] = {}
    for row, (file, label) in enumerate(_entries(table)):
        if not os.path.isfile(image := path.parent / file):  # noqa: PTH113, since Path's raises on a long name
            raise table.error(row, "path", f"is not a file in {path.parent}; or pass the images, and this as --labels")
        if listed.setdefault(image, label) != label:
            raise table.error(row, "path", "is listed before with another label")
    return listed


def _looked_up(paths: list[Path], path: Path) -> list[str]:
    """Give each image the label of the row that shares the longest end of its path, with or without the suffix."""
    by_end: dict[tuple[str, ...], set[str]] = {}
    for file, label in _entries(read_table(path, _COLUMNS, required=["path", "label"])):
        parts = tuple(part.casefold() for part in file.parts if part != "..")
        # A row that names a folder does not serve an image of the same name in another folder.
        for start in range(max(1, len(parts) - 1) if label else 0):
            by_end.setdefault(parts[start:], set()).add(str(label))
    labels = []
    for image in paths:
        forms = [tuple(part.casefold() for part in form.absolute().parts) for form in (image, image.with_suffix(""))]
        ends = (form[start:] for start in range(len(forms[0])) for form in forms)
        found = next((by_end[end] for end in ends if end in by_end), set())
        if len(found) != 1:
            problem = f"gives the labels {', '.join(map(repr, sorted(found)[:3]))}" if found else "has no label"
            raise InputError(f"{path}: {problem} for {image}")
        labels.append(min(found))
    return labels


def skipped_kinds(images: ImageSet) -> str:
    """Return a count of the files that were not read, by suffix."""
    counts = Counter(path.suffix.lower() or "without a suffix" for path in images.skipped)
    return ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(6))
