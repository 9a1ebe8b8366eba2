"""Audio, images, arrays, and the folders that people keep them in."""

import gzip
import io
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from heptad.shared.errors import InputError
from heptad.snn.data import Encoding, from_arrays, numpy_files, read_samples, read_splits
from heptad.snn.data.idx import read_idx
from heptad.snn.data.tree import File

GREY = Encoding("images", (1, 4, 4))
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 4), dtype=np.uint8)


def chirp(rate, seconds=0.3):
    t = np.arange(round(rate * seconds)) / rate
    return 0.4 * np.sin(2 * np.pi * (300 + 4000 * t) * t) * np.sin(np.pi * t / seconds)


def idx(values, code=8):
    return (
        bytes([0, 0, code, values.ndim])
        + struct.pack(f">{values.ndim}I", *values.shape)
        + values.astype(values.dtype.newbyteorder(">")).tobytes()
    )


def pictures(root, *names):
    for name, pixels in zip(names, PIXELS, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, "PNG")
    return root


def grey(samples):
    return np.rint(samples.batch(slice(None))[0, :, 0] * 255)


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "h5py", "PIL", "soundfile", "aedat", "numba"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, heptad.snn.data; assert not {heavy} & set(sys.modules)"], check=True
    )


def test_rate_stereo_and_loudness_hardly_change_the_spikes(tmp_path):
    soundfile.write(tmp_path / "a.wav", chirp(8000), 8000)
    soundfile.write(tmp_path / "b.flac", np.stack([chirp(44100), chirp(44100) / 4], axis=1), 44100)
    samples = read_samples(tmp_path)
    a, b = samples.batch([0, 1]).astype(int).cumsum(axis=0).transpose(1, 0, 2)
    assert a.shape == (30, 64) and a[-1].sum() > 50 and np.abs(a - b).max() <= 1
    assert samples.labels is None and "44,100 Hz" in samples.notes[0]


def test_a_tone_drives_its_own_band_hardest(tmp_path):
    soundfile.write(tmp_path / "a.wav", 0.5 * np.cos(2 * np.pi * 1000 * np.arange(8000) / 8000), 8000)
    counts = read_samples(tmp_path / "a.wav").batch([0]).sum(axis=(0, 1))
    # 1000 Hz is 1000 mel, and 4000 Hz is 2146.
    assert counts.argmax() == round(65 * 1000 / 2146) - 1 and counts.max() > 90


@pytest.mark.parametrize("length", [0, 1, 100, 801])
def test_silence_of_any_length_gives_no_spikes(tmp_path, length):
    soundfile.write(tmp_path / "a.wav", np.zeros(length), 16000)
    batch = read_samples(tmp_path).batch([0])
    assert len(batch) == max(1, -(-length // 160)) and not batch.any()


def test_index_of_segments_equals_separate_files(tmp_path):
    (tmp_path / "joined").mkdir()
    soundfile.write(tmp_path / "joined/ann.flac", np.r_[np.zeros(500), chirp(8000)], 8000)
    soundfile.write(tmp_path / "7_ann.flac", chirp(8000), 8000)
    index = "Name;Digit;Speaker;Split;Start;Length\r\nb.wav;7;ann;test;500;2400\r\na.wav;7;ann;Train;0;500\r\n"
    (tmp_path / "joined/index.csv").write_text(index)
    test, alone = read_splits(tmp_path / "joined")["test"], read_samples(tmp_path / "7_ann.flac", labels="name")
    assert test.names == ["b.wav"] and test.classes == alone.classes == ("7",)
    np.testing.assert_array_equal(test.batch([0]), alone.batch([0]))
    (tmp_path / "joined/index.csv").write_text(index.replace("2400", "2401"))
    with pytest.raises(InputError, match=r"index\.csv, line 2: reaches past the end"):
        read_samples(tmp_path / "joined/index.csv")


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "LA", "16 bits", "rotated"])
def test_every_kind_of_image_gives_the_same_pixels(tmp_path, mode):
    image, exif = Image.fromarray(PIXELS[0]), Image.Exif()
    if mode == "16 bits":
        image = Image.fromarray(PIXELS[0].astype(np.uint16) * 257)
    elif mode == "rotated":
        image, exif[0x0112] = image.rotate(90), 6
    else:
        image = image.convert(mode)
    image.save(tmp_path / "a.PNG", exif=exif)
    np.testing.assert_array_equal(grey(read_samples(tmp_path, encoding=GREY)), PIXELS[:1])


def test_images_are_standardised_and_brought_to_one_shape(tmp_path):
    Image.new("RGB", (9, 5), "red").save(pictures(tmp_path, "a/1.png", "b/2.png") / "b/3.jpg")
    samples = read_samples(tmp_path, dt=0.01, steps=4)
    batch = samples.batch([0, 1, 2])
    assert batch.shape == (1, 3, 3, 4, 4) and batch.dtype == np.float32 and "b/3.jpg" in samples.notes[0]
    np.testing.assert_allclose([batch.mean((0, 1, 3, 4)), batch.std((0, 1, 3, 4))], [[0] * 3, [1] * 3], atol=1e-5)
    assert read_samples(tmp_path, size=(2, 3)).encoding.shape == (3, 2, 3)


@pytest.mark.parametrize("packing", [None, "zip", "xztar"])
def test_splits_and_classes_come_from_folders(tmp_path, packing):
    names = ["Train/10/a.png", "Train/2/deep/b.png", "Val/10/c.png", "TEST/10/d.png", "Train/2/._b.png", "Train/e.png"]
    source = pictures(tmp_path / "all/set", *names).parent
    for name in ("README.md", "Thumbs.db", "Train/2/notes.txt"):
        (source / "set" / name).write_text("x")
    parts = read_splits(shutil.make_archive(tmp_path / "all", packing, source) if packing else source)
    assert {name: part.labels.tolist() for name, part in parts.items()} == {
        "train": [0, 1],
        "validation": [1],
        "test": [1],
    }
    assert parts["train"].names == ["set/Train/2/deep/b.png", "set/Train/10/a.png"]
    assert parts["test"].encoding == parts["train"].encoding and parts["test"].classes == ("2", "10")
    assert [note.split(": ")[1] for note in parts["train"].notes] == ["set/Train/2/notes.txt.", "set/Train/e.png."]


def test_labels_go_by_name_and_a_lone_train_is_a_class(tmp_path):
    pictures(tmp_path, "bus/1.png", "train/2.png")
    (tmp_path / "bus/loop").symlink_to(tmp_path)
    assert read_splits(tmp_path)["train"].classes == ("bus", "train")
    assert read_samples(tmp_path, classes=["train", "car", "bus"]).labels.tolist() == [2, 0]
    with pytest.raises(InputError, match=r"1\.png: its class 'bus'"):
        read_samples(tmp_path, classes=["train"])
    assert read_samples(tmp_path, classes=["train"], labelled=False).labels is None
    with pytest.raises(InputError, match="holds still images, not audio"):
        read_samples(tmp_path, encoding=Encoding("audio", (64,), 0.01))


def test_lists_split_a_folder_as_in_speech_commands(tmp_path):
    pictures(tmp_path, "no/1.png", "yes/1.png", "yes/2.png", "_background_noise_/1.png")
    (tmp_path / "testing_list.txt").write_text("yes/2.png\n")
    train, test = read_splits(tmp_path).values()
    assert (train.classes, len(train), test.names) == (("no", "yes"), 2, ["yes/2.png"])


def test_a_table_labels_a_flat_folder(tmp_path):
    (table := tmp_path / "answers.csv").write_text("file,label\nb.png,dog\na,cat\n")
    samples = read_samples(pictures(tmp_path / "flat", "a.png", "b.png"), labels=table)
    assert (samples.names, samples.labels.tolist()) == (["b.png", "a.png"], [1, 0])


@given(st.sampled_from([(8, "u1"), (9, "i1"), (11, "i2"), (12, "i4")]), st.data())
def test_idx_round_trip(kind, draw):
    values = draw.draw(arrays(kind[1], st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)))
    content = idx(values, kind[0])
    np.testing.assert_array_equal(read_idx(File("a", "a", lambda: content)), values)
    with pytest.raises(InputError):
        read_idx(File("a", "a", lambda: content[:-1]))


def test_idx_finds_its_labels_and_its_splits(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(PIXELS[:2])))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(np.uint8([5, 3])))
    assert read_samples(tmp_path / "t10k-images-idx3-ubyte.gz").labels.tolist() == [1, 0]
    assert list(read_splits(tmp_path)) == ["train"]
    (tmp_path / "train-images.idx3-ubyte").write_bytes(idx(PIXELS))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(np.arange(6, dtype=np.uint8)))
    test = read_splits(tmp_path, encoding=GREY)["test"]
    assert test.labels.tolist() == [5, 3] and (grey(test) == PIXELS[:2]).all()


@settings(max_examples=25)
@given(
    arrays(np.uint8, (3, 16)), st.booleans(), st.booleans(), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"])
)
def test_rows_of_pixels_round_trip(pixels, first, header, delimiter, newline):
    rows = [([f"p{i}" for i in range(16)], "Label")] * header + list(zip(pixels.tolist(), [7, 7, 1], strict=True))
    text = newline.join(delimiter.join(map(str, [label, *row] if first else [*row, label])) for row, label in rows)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "a.csv").write_bytes(text.encode("utf-8-sig"))
        samples = read_samples(path, encoding=GREY, labels=None if header else "first" if first else "last")
    assert samples.labels.tolist() == [1, 1, 0] and (grey(samples).reshape(3, 16) == pixels).all()


def test_the_label_column_is_found_or_asked_for(tmp_path):
    path, blank = tmp_path / "a.csv", ",".join(["0", "0", *"123456789123", "0", "0"])
    for row in ("{0},{1}\n", "{1},{0}\n"):
        path.write_text(row.format(blank, 4) + row.format(blank, 2))
        assert read_samples(path).classes == ("2", "4")
    path.write_text(f"0,{blank}\n")
    with pytest.raises(InputError, match="--labels first"):
        read_samples(path)
    path.write_text(f"1,{blank}\n2,{blank.replace('5', '?')}\n")
    with pytest.raises(InputError, match="line 2, column 8"):
        read_samples(path)


def test_headings_order_the_pixels_and_a_broken_label_is_refused(tmp_path):
    header, row = [f"pixel{i}" for i in range(16)], PIXELS[0].ravel().astype(str)
    text = f"{','.join(header[::-1])},remark,label\n{','.join(row[::-1])},fine,7\n"
    (tmp_path / "a.csv").write_text(text)
    np.testing.assert_array_equal(grey(read_samples(tmp_path, encoding=GREY)), PIXELS[:1])
    (tmp_path / "a.csv").write_text(f"label,{','.join(header)}\n1,{','.join(row)}\n#REF!,{','.join(row)}\n")
    with pytest.raises(InputError, match="line 3, column 1"):
        read_samples(tmp_path)


def test_numpy_layouts(tmp_path):
    np.savez(tmp_path / "keras.npz", x_train=PIXELS, y_train=np.eye(2)[[0, 1] * 3], x_test=PIXELS[:1], y_test=[[1]])
    test = read_splits(tmp_path / "keras.npz", encoding=GREY)["test"]
    assert test.labels.tolist() == [1] and (grey(test) == PIXELS[:1]).all()
    np.save(tmp_path / "X_train.npy", PIXELS[..., None].astype(float))
    np.save(tmp_path / "y_train.npy", list("ababab"))
    samples = read_samples(tmp_path / "X_train.npy", encoding=GREY)
    assert samples.classes == ("a", "b") and (grey(samples) == PIXELS).all()
    np.savez(tmp_path / "f.npz", frames=np.full((2, 3, 2, 5, 5), 200, np.uint8), labels=[0, 1])
    batch = read_samples(tmp_path / "f.npz", size=2).batch([0])
    assert batch.shape == (3, 1, 2, 2, 2) and batch.sum() == 200 * 150


def test_numpy_files_neither_unpickle_nor_allocate_what_they_lack(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([None]))
    with pytest.raises(InputError, match="pickled"):
        read_samples(tmp_path / "a.npz")
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(InputError, match="too short"):
        numpy_files.load(File("a.npy", "a.npy", stream.getvalue))


@given(arrays(st.sampled_from([np.bool_, np.uint8, np.int16, np.int32, np.float16]), (3, 4, 2)))
def test_arrays_come_back_exactly_or_are_refused(x):
    if not np.isfinite(x).all():
        with pytest.raises(InputError, match="finite"):
            from_arrays(x)
        return
    samples = from_arrays(x, [1, 0, 1], classes=["no", "yes"]).take([2, 1]).take(np.array([True, True]))
    np.testing.assert_array_equal(samples.batch([1, 0]), x[1:].swapaxes(0, 1))
    assert samples.names == ["x[2]", "x[1]"] and samples.labels.tolist() == [1, 0]


def test_torch_data_sets_of_tensors_and_of_pictures():
    import torch

    class Digits(list):
        classes = ("0 - zero", "1 - one")

    tensors = torch.utils.data.TensorDataset(torch.tensor(PIXELS[:, None] / 255), torch.arange(6))
    assert (grey(read_samples(tensors, encoding=GREY)) == PIXELS).all()
    subset = torch.utils.data.Subset(Digits((Image.fromarray(p), i % 2) for i, p in enumerate(PIXELS)), [1, 3])
    samples = read_samples(subset, encoding=GREY)
    assert (samples.classes, samples.labels.tolist()) == (("0", "1"), [1, 1])
    ragged = read_samples([(np.ones((n, 3)), "a") for n in (1, 4)])
    assert ragged.batch([0, 1]).sum(axis=2).T.tolist() == [[3, 0, 0, 0], [3, 3, 3, 3]] and len(ragged.batch([0])) == 1


@pytest.mark.parametrize("option", [{"dt": 0}, {"dt": np.nan}, {"steps": 0}, {"size": 0}, {"time_unit": -1}])
def test_bad_options_are_named(tmp_path, option):
    with pytest.raises(InputError, match=f"^{next(iter(option))}"):
        read_samples(tmp_path, **option)


@pytest.mark.parametrize("values", [{}, {"kind": "audio", "shape": [64]}, {"kind": "images", "shape": [1.5]}, None])
def test_a_damaged_encoding_is_refused(values):
    with pytest.raises(InputError, match="damaged"):
        Encoding.from_json(values)
