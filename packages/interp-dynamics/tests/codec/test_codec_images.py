"""Images and labels as people keep them."""

import contextlib
import io

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from heptad.interp_dynamics.codec import Classifier, images
from heptad.interp_dynamics.codec.classifiers import match_outputs, outputs_named
from heptad.interp_dynamics.codec.images import find_images, read_image
from heptad.shared.errors import InputError

GREY = np.kron([[0, 64, 128], [192, 255, 32]], np.ones((8, 8))).astype(np.uint8)
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *((f"{mode}.png", Image.fromarray(GREY).convert(mode)) for mode in ("L", "LA", "P", "RGBA")),
        ("cmyk.jpg", Image.fromarray(GREY).convert("CMYK")),
        ("lab.tif", Image.fromarray(GREY).convert("RGB").convert("LAB")),
        ("palette.gif", Image.fromarray(GREY)),
        *((f"deep.{kind}", Image.fromarray(GREY.astype(np.uint16) * 257)) for kind in ("png", "tif", "pgm")),
        ("big-endian.tif", Image.fromarray((GREY.astype(np.uint16) * 256).astype(">u2"))),
        ("whole.tif", Image.fromarray(GREY.astype(np.int32))),
        ("unit.tif", Image.fromarray(GREY / np.float32(255))),
        ("signed.tif", Image.fromarray(np.where(GREY, GREY, 0).astype(np.float32) * 9 - 1000)),
    ],
)
def test_every_mode_reads_as_the_same_picture(tmp_path, name, image):
    image.save(tmp_path / name)
    assert abs(np.asarray(read_image(tmp_path / name), int) - GREY[..., None]).max() <= 3


def test_orientation_transparency_and_strips(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("turned.jpg", "turned.tif", "turned.png"):
        Image.fromarray(np.rot90(GREY)).save(tmp_path / name, exif=exif)
        assert abs(np.asarray(read_image(tmp_path / name), int) - GREY[..., None]).max() <= 3
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert np.asarray(read_image(tmp_path / "clear.png")).min() == 255
    Image.new("L", (9000, 1)).save(tmp_path / "strip.png")
    assert read_image(tmp_path / "strip.png").size == (20, 1)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 100)
    Image.fromarray(GREY).save(tmp_path / "large.png")
    with pytest.raises(InputError, match=r"large\.png: has more than the limit"):
        read_image(tmp_path / "large.png")


@reuses_folder
@given(st.sampled_from(["PNG", "JPEG", "TIFF", "GIF"]), st.integers(0, 300), st.binary(max_size=3), st.booleans())
def test_a_damaged_image_is_read_or_refused(tmp_path, kind, place, noise, cut):
    Image.fromarray(GREY).save(stream := io.BytesIO(), kind)
    content = stream.getvalue()
    (tmp_path / "a.png").write_bytes(content[:place] + noise + (b"" if cut else content[place + len(noise) :]))
    with contextlib.suppress(InputError):
        assert read_image(tmp_path / "a.png").mode == "RGB"


@pytest.fixture
def pets(tmp_path):
    for name in ("cat/1.JPG", "cat/2.png", "dog/1.JPG", "dog/._1.JPG", ".trash/3.png", "dog/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_folders_give_labels_and_other_files_are_counted(pets):
    (pets / "dog/loop").symlink_to(pets)
    found = find_images(pets)
    assert (found.labels, found.skipped) == (["cat", "cat", "dog"], [pets / "dog/notes.txt"])
    assert find_images([pets / "dog", pets / "cat/2.png"]).labels == ["dog", "cat"]
    assert find_images(pets / "cat").labels is None


@pytest.mark.parametrize(
    ("files", "sources", "labels"),
    [
        ("cat/a cat/more/b dog/c", ["."], "cat cat dog"),
        ("cat/a cat/more/b dog/c", ["cat", "dog"], "cat cat dog"),
        ("cat/day1/a cat/day2/b dog/day1/c", ["."], "cat cat dog"),
        ("pets/cat/images/a pets/dog/images/b", ["."], "cat dog"),
        ("Train/cat/a Train/dog/b val_2017/cat/c", ["."], "cat dog cat"),
        ("2023/cat/a 2024/dog/b", ["2023", "2024"], "cat dog"),
        ("cat/images/a dog/images/b", ["cat/images/a.png", "dog/images/b.png"], "cat dog"),
        ("train/a test/b", ["."], ""),
        ("a b old/c", ["."], ""),
    ],
)
def test_class_folders_are_found_in_any_layout(tmp_path, files, sources, labels):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.png").touch()
    assert find_images([tmp_path / source for source in sources]).labels == (labels.split() or None)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ncat/1.JPG,a\ncat/2.png,None\ndog/1.JPG,c\n",
        "\ufeffFile Name;Split;Class\r\n\r\ncat\\1.JPG;x;a\r\n./cat/2.png;x;None\r\ndog\\1.JPG;x;c\r\n",
    ],
)
def test_a_table_lists_images_or_labels_them(pets, text):
    (pets / "labels.csv").write_text(text)
    for found in (find_images(pets / "labels.csv"), find_images(pets, pets / "labels.csv")):
        assert found.labels == ["a", "None", "c"] and found.paths[2] == pets / "dog/1.JPG"


def test_labels_match_by_stem_and_are_never_guessed(pets):
    (table := pets / "labels.csv").write_text("id,label\n1,a\n2,b\n")
    assert find_images(pets / "cat", table).labels == ["a", "b"]
    for rows, message in (("1,a", r"no label for .*2\.png"), ("1,a\n1,b\n2,c", "gives the labels 'a', 'b'")):
        table.write_text(f"id,label\n{rows}\n")
        with pytest.raises(InputError, match=message):
            find_images(pets / "cat", table)
    table.write_text("path,label\ncat/1.JPG,a\ndog/2.png,b\n")
    with pytest.raises(InputError, match=r"no label for .*cat/2\.png"):
        find_images(pets / "cat", table)
    with pytest.raises(InputError, match=r"line 3, column 'path': 'dog/2\.png' is not a file"):
        find_images(table)


@reuses_folder
@given(st.lists(st.sampled_from(["cat/1.JPG", "2", ",", ";", "\n", '"', "a", "/", "..", " ", "é"]), max_size=12))
def test_any_table_is_read_or_refused(pets, pieces):
    (table := pets / "labels.csv").write_text("path,label\n" + "".join(pieces))
    for arguments in ((table,), (pets / "cat/1.JPG", table)):
        with contextlib.suppress(InputError):
            found = find_images(*arguments)
            assert all(path.is_file() for path in found.paths) and all(found.labels or ["none"])


def test_labels_find_their_outputs():
    names = ["tench, Tinca tinca, n01440764", "crane, n02012849", "crane, n03126707", "golf ball"]
    labels = ["n01440764", "Golf_Ball", "tinca tinca", "crane", "3", "fish"]
    named = outputs_named(Classifier(None, None, classes=names), labels, 4)
    assert list(named.values()) == [[0], [3], [0], [1, 2], [3], []]
    votes = [("crane", 0), ("crane", 0), ("crane", 2), ("fish", 1), ("fish", 0), ("fish", 0), ("3", 1)]
    assert match_outputs(named, *zip(*votes, strict=True)) == {"crane": 2, "fish": 0, "3": 3}
