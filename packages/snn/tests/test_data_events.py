"""Events: each format is read back exactly, and framing loses nothing."""

import gzip
import struct
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heptad.shared.errors import InputError
from heptad.snn.data import Encoding, read_samples, read_splits, sensors
from heptad.snn.data.framing import step_numbers
from heptad.snn.data.tree import File


def events(width, height, most=(1 << 23) - 1):
    """Lists of (t, p, y, x), in order of time."""
    event = st.tuples(st.integers(0, most), st.integers(0, 1), st.integers(0, height - 1), st.integers(0, width - 1))
    return st.lists(event, max_size=20).map(sorted)


def nmnist(rows):
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3, "big") for t, p, y, x in rows)


def aedat3(rows, overflows=0):
    special = struct.pack("<hhiiiiii", 0, 1, 8, 4, 0, 1, 1, 1) + bytes(8)
    invalid = struct.pack("<II", 6, 0)
    body = b"".join(struct.pack("<II", x << 17 | y << 2 | p << 1 | 1, t) for t, p, y, x in rows) + invalid
    packet = struct.pack("<hhiiiiii", 1, 1, 8, 4, overflows, len(rows) + 1, len(rows) + 1, len(rows))
    return b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n" + special + packet + body


def aedat(content):
    return sensors.read_aedat(File("a.aedat", "a.aedat", lambda: content))


def rows_of(found):
    return list(zip(found.t.tolist(), *(axis.tolist() for axis in found.address), strict=True))


class Tonic(list):
    sensor_size = (5, 4, 2)


def tonic(rows):
    return np.array([(x, y, t, p) for t, p, y, x in rows], [("x", int), ("y", int), ("t", int), ("p", bool)])


def heidelberg(path, times, units, labels, keys=None):
    with h5py.File(path, "w") as file:
        for name, rows, dtype in (("times", times, np.float16), ("units", units, np.uint16)):
            column = file.create_dataset(f"spikes/{name}", (len(rows),), h5py.vlen_dtype(dtype))
            for i, row in enumerate(rows):
                column[i] = np.array(row, dtype)
        file["labels"] = labels
        if keys:
            file["extra/keys"] = np.array(keys, "S")


@given(events(256, 240))
def test_nmnist_round_trip(rows):
    assert rows_of(sensors.read_nmnist(nmnist(rows), "a")) == rows


def test_nmnist_overflow_marks_advance_the_clock():
    content = nmnist([(5, 1, 2, 3), (0, 0, 240, 0), (1, 0, 2, 3), (0, 0, 240, 0), (1, 1, 0, 0)])
    assert rows_of(sensors.read_nmnist(content, "a")) == [(5, 1, 2, 3), (8193, 0, 2, 3), (16385, 1, 0, 0)]


@given(events(128, 128), st.sampled_from([("1.0", "H"), ("2.0", "I")]))
def test_dvs128_round_trip(rows, version):
    header = f"#!AER-DAT{version[0]}\r\n# AEChip: ch.unizh.ini.jaer.chip.retina.DVS128\r\n# prefs: Davis346\r\n"
    body = (struct.pack(f">{version[1]}I", (127 - y) << 8 | (127 - x) << 1 | 1 - p, t) for t, p, y, x in rows)
    assert rows_of(aedat(header.encode() + b"".join(body))) == rows


@given(events(346, 260))
def test_davis_round_trip_without_its_frames(rows):
    header = b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346B\r\n" + struct.pack(">II", 1 << 31, 0)
    body = (struct.pack(">II", (259 - y) << 22 | (345 - x) << 12 | p << 11, t) for t, p, y, x in rows)
    assert rows_of(aedat(header + b"".join(body))) == rows


@given(events(128, 128), st.integers(0, 3))
def test_aedat3_round_trip(rows, overflows):
    assert rows_of(aedat(aedat3(rows, overflows))) == [(t + (overflows << 31), *rest) for t, *rest in rows]


@pytest.mark.parametrize("code", ["H", "I"])
def test_cochlea_without_header_across_a_wrap_of_the_clock(code):
    rows = [((1 << 32) - 50 + 10 * i, i * 5) for i in range(12)]
    assert rows_of(aedat(b"".join(struct.pack(f">{code}I", a, t % (1 << 32)) for t, a in rows))) == rows


@given(
    st.sampled_from(
        [".bin", ".aedat", ".aedat4", ".npz", ".npy", ".h5", ".idx", ".csv", ".zip", ".tar", ".wav", ".png"]
    ),
    st.sampled_from([b"", b"#!AER-DAT2.0\r\n", b"#!AER-DAT3.1\r\n", b"PK", b"\x93NUMPY\1\0", b"\0\0\x08\3", b"RIFF"]),
    st.binary(max_size=60),
)
def test_any_bytes_are_read_or_refused_by_name(suffix, start, rest):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / f"odd{suffix}").write_bytes(start + rest)
        try:
            read_samples(path, steps=2)
        except InputError as error:
            assert "odd" in str(error)


@given(events(5, 4, 300_000), st.sampled_from([100, 1000, 3000, 10_000, 1_000_000]))
def test_frames_are_the_counts_on_a_grid_from_zero(rows, micros):
    expected = np.zeros((rows[-1][0] // micros + 1 if rows else 1, 2, 4, 5), int)
    for t, *address in rows:
        expected[(t // micros, *address)] += 1
    samples = read_samples(Tonic([(tonic(rows), 0)]), dt=micros / 1e6)
    np.testing.assert_array_equal(samples.batch([0])[:, 0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dt", [0.01, 0.001, 0.007])
def test_a_time_on_an_edge_opens_the_step(dtype, dt):
    k = np.arange(3000)
    np.testing.assert_array_equal(step_numbers(np.round(k * dt, 6).astype(dtype), 0, 1.0, dt), k)
    np.testing.assert_array_equal(step_numbers(((k + 0.99) * dt).astype(dtype), 0, 1.0, dt), k)


@pytest.mark.parametrize(("count", "dtype"), [(255, np.uint8), (256, np.int16), (40_000, np.int32)])
def test_counts_never_wrap(count, dtype):
    batch = read_samples(Tonic([tonic([(0, 0, 0, 0)]), np.repeat(tonic([(7, 1, 1, 1)]), count)])).batch([1, 0])
    assert batch.dtype == dtype and batch.flags.c_contiguous
    assert batch.sum(axis=(0, 2, 3, 4)).tolist() == [count, 1]


def test_wall_clock_starts_at_the_first_event_and_says_so():
    start = 1_605_537_493_718_345
    samples = read_samples(Tonic([tonic([(start, 0, 0, 0), (start + 9_999, 0, 0, 0), (start + 10_000, 0, 0, 0)])]))
    assert samples.batch([0])[:, 0, 0, 0, 0].tolist() == [2, 1]
    assert "first event" in samples.notes[0]


def test_cut_events_are_counted_and_downsampling_keeps_the_rest():
    rows = [(t * 10_000, 1, t % 4, t % 5) for t in range(10)]
    samples = read_samples(Tonic([tonic(rows), tonic([])]), steps=6, size=2)
    assert samples.batch([0, 1]).shape == (6, 2, 2, 2, 2) and samples.batch([0]).sum() == 6
    assert samples.lengths.tolist() == [6, 6] and "4 of 10 events" in samples.notes[0]
    assert Encoding.from_json(samples.encoding.to_json()) == samples.encoding


def test_an_endless_recording_or_a_stray_address_is_refused():
    with pytest.raises(InputError, match=r"Tonic\[0\].*--dt"):
        read_samples(Tonic([tonic([(0, 0, 0, 0), (1 << 62, 0, 0, 0)])]))
    with pytest.raises(InputError, match="outside a sensor"):
        read_samples(Tonic([tonic([(0, 0, 0, 5)])]))


def test_heidelberg_folder_widens_float16_and_names_classes(tmp_path):
    heidelberg(tmp_path / "shd_train.h5", [[0.0, 1.25], [], [0.5]], [[0, 690], [], [3]], [1, 0, 1], ["zero", "one"])
    heidelberg(tmp_path / "plain", [[0.125]], [[699]], [0], ["one"])
    (tmp_path / "ssc_valid.h5.gz").write_bytes(gzip.compress((tmp_path / "plain").read_bytes()))
    train, validation = read_splits(tmp_path).values()
    assert (train.encoding.shape, train.classes, train.names[2]) == ((700,), ("zero", "one"), "shd_train.h5[2]")
    assert np.argwhere(train.batch([0, 1, 2])).tolist() == [[0, 0, 0], [50, 2, 3], [125, 0, 690]]
    assert validation.labels.tolist() == [1] and validation.batch([0])[12, 0, 699] == 1


def test_npz_of_many_recordings_and_of_one(tmp_path):
    columns = {"x": [0, 3, 1], "y": [2, 0, 1], "p": [1, -1, 1]}
    np.savez(tmp_path / "all.npz", t_ms=[29, 30, 5], offset=[0, 2, 2, 3], label=[10, 2, 2], **columns)
    samples = read_samples(tmp_path / "all.npz")
    assert (samples.classes, samples.labels.tolist(), samples.lengths.tolist()) == (("2", "10"), [1, 0, 0], [4, 1, 1])
    for name in "ab":
        (tmp_path / "each" / name).mkdir(parents=True)
        np.savez(tmp_path / "each" / name / "0.npz", t=[29, 30, 5], **columns)
    each = read_samples(tmp_path / "each", time_unit=1e-3)
    again = read_samples(tmp_path / "each/a/0.npz", encoding=each.encoding)
    assert again.batch([0]).sum(axis=(1, 2, 3, 4)).tolist() == [1, 0, 1, 1]
    np.savez(tmp_path / "bad.npz", t=[1, 2, 3], offset=[0, 9], **columns)
    with pytest.raises(InputError, match=r"bad\.npz: 'offset'"):
        read_samples(tmp_path / "bad.npz")


def test_gestures_are_cut_from_their_trials(tmp_path):
    for user, split in (("user01", "train"), ("user29", "test")):
        (tmp_path / f"{user}.aedat").write_bytes(aedat3([(5_000_000 + 10_000 * i, 1, 2, 3) for i in range(9)]))
        table = "class,startTime_usec,endTime_usec\r\n11,5000000,5020000\r\n2,5035000,5070000\r\n"
        (tmp_path / f"{user}_labels.csv").write_text(table)
        (tmp_path / f"trials_to_{split}.txt").write_text(f"{user}.aedat\n")
    test = read_splits(tmp_path)["test"]
    assert test.names == ["user29.aedat[0]", "user29.aedat[1]"] and test.labels.tolist() == [1, 0]
    assert test.batch([0, 1])[:, :, 1, 2, 3].T.tolist() == [[1, 1, 0], [1, 1, 1]]


def test_aedat4_takes_the_event_stream_alone(tmp_path, monkeypatch):
    class Decoder(list):
        def __init__(self, path):
            dtype = [("t", "<u8"), ("x", "<u2"), ("y", "<u2"), (("p", "on"), "?")]
            self += [{"imus": None}, {"events": np.array([(10**15, 5, 1, True)], dtype)}]

        def id_to_stream(self):
            return {0: {"type": "events", "width": 6, "height": 3}, 1: {"type": "imus"}}

    (path := tmp_path / "a.aedat4").write_bytes(b"#!AER-DAT4.0\r\n\4\0\0\0rest")
    with pytest.raises(InputError, match="damaged"):
        read_samples(path)
    monkeypatch.setattr("aedat.Decoder", Decoder)
    batch = read_samples(path).batch([0])
    assert batch.shape == (1, 1, 2, 3, 6) and batch[0, 0, 1, 1, 5] == batch.sum() == 1
