"""Headsets' CSV files. The signals are synthetic, in the layouts that the headsets' programs write."""

import contextlib
import gzip
import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heptad.neuro_eeg.preparation import Preparation, Reading
from heptad.neuro_eeg.recordings import headsets, open_recording, read_trials, text_rows
from heptad.neuro_eeg.recordings.clocks import nominal_rate, read_clock
from heptad.shared import InputError

SIGNAL = (20 * np.random.default_rng(0).standard_normal((1024, 2))).round(3)
MARKS = {100: 1, 400: 2, 700: 1}


def rows(form):
    def date(number):
        return (datetime(2024, 3, 1, 23, 59, 58) + timedelta(seconds=number / 256)).isoformat(" ", "milliseconds")

    return "".join(
        form.format(a=a, b=b, i=i, n=i % 256, t=1.7e9 + i / 256, ms=i / 0.256, date=date(i), m=MARKS.get(i, 0)) + "\n"
        for i, (a, b) in enumerate(SIGNAL)
    )


MUSE = "timestamps,TP9,AF7,Right AUX,Marker0\n" + rows("{t:.3f},{a},{b},5.0,{m}")
MIND_MONITOR = rows("{date},0.{n},{a},{b},1.0,0.1,1,").splitlines()
for place, code in reversed(MARKS.items()):
    MIND_MONITOR.insert(place, f"{MIND_MONITOR[place][:23]},,,,,,,/Marker/{code}")
LAYOUTS = {
    "muse-lsl": MUSE,
    "Mind Monitor": "TimeStamp,Alpha_TP9,RAW_TP9,RAW_AF7,AUX_RIGHT,Gyro_X,HSI_TP9,Elements\n" + "\n".join(MIND_MONITOR),
    "OpenBCI": "%OpenBCI Raw EXG Data\n%Number of channels = 2\n%Sample Rate = 256 Hz\n"
    "Sample Index, EXG Channel 0, EXG Channel 1, Accel Channel 0, Other, Other, Timestamp, Marker Channel, "
    "Timestamp (Formatted)\n" + rows("{n}.0, {a}, {b}, 0.0, 192.0, 0.0, {t:.1f}, {m}.0, {date}"),
    "Emotiv": "title:a, start timestamp:1700000000.0, sampling rate:eeg_256;mot_64, samples:1024\n"
    "Timestamp,EEG.Counter,EEG.AF3,EEG.F7,EEG.RawCq,MarkerIndex,MarkerValueInt,CQ.AF3,POW.AF3.Theta\n"
    + rows("{t:.6f},{n},{a},{b},500,,{m},4,"),
    "milliseconds": "Time (ms)\tC3 (uV)\tC4 (uV)\tTrigger\n" + rows("{ms:.2f}\t{a}\t{b}\t{m}"),
    "spaces": "# a comment\n# time C3 C4 event\n" + rows("  {ms:.0f}   {a}  {b} {m}"),
    "numbered": "time,1,2,marker\n" + rows("{t},{a},{b},{m}"),
    "two decimal marks": "time;C3;C4;marker\n" + re.sub(r"(;-?\d+)\.", r"\1,", rows("{t};{a};{b};{m}")),
    "pandas": ",time,C3,C4,marker\n" + rows("{i},{t},{a},{b},{m}.0"),
    "semicolons": "A title;;\n\n" + MUSE.replace(",", ";").replace(".", ",").replace("\n", ";\r\n"),
    "repeated header": MUSE.replace("\n1700000002.000", "\n\ntimestamps,TP9,AF7,Right AUX,Marker0\n1700000002.000"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_signal_the_rate_and_the_markers(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(text_rows, "CELLS_AT_ONCE", 2000)
    (tmp_path / "a.csv").write_text(LAYOUTS[layout])
    recording = open_recording(tmp_path / "a.csv")
    np.testing.assert_allclose(recording.read(), SIGNAL.T, atol=1e-4)
    np.testing.assert_allclose(
        recording.raw.copy().load_data().get_data(recording.channels), SIGNAL.T * 1e-6, atol=1e-10
    )
    assert (recording.sfreq, (recording.events.onsets * 256).tolist()) == (256, list(MARKS))
    assert [int(label[-1]) for label in recording.events.labels] == list(MARKS.values())


@pytest.mark.parametrize(
    "content", [MUSE.encode("utf-16"), MUSE.encode("utf-8-sig"), gzip.compress(MUSE.encode())], ids=len
)
def test_encodings_and_compression_change_nothing(tmp_path, content):
    (tmp_path / "a.CSV").write_bytes(content)
    recording = open_recording(tmp_path / "a.CSV")
    assert (recording.channels, list(recording.ignored), recording.samples) == (("TP9", "AF7"), ["Right AUX"], 1024)


def test_a_table_without_times_or_names_needs_the_rate(tmp_path):
    (tmp_path / "a.txt").write_text(rows("{a},{b}"))
    with pytest.raises(InputError, match="pass --sfreq"):
        open_recording(tmp_path / "a.txt")
    recording = open_recording(tmp_path / "a.txt", Reading(sfreq=100, names="C3,C4", unit="mV"))
    np.testing.assert_allclose(recording.read(channels=["c4"]), 1000 * SIGNAL.T[1:], rtol=1e-6)


def test_columns_of_label_and_subject_give_classes_and_recordings(tmp_path):
    lines = [f"{a},{b},{i // 256 % 2},s{i // 512}" for i, (a, b) in enumerate(SIGNAL)]
    (tmp_path / "a.csv").write_text("\n".join(["C3,C4,label,subject", *lines]))
    trials = read_trials(tmp_path / "a.csv", Preparation(length=1), Reading(sfreq=256))
    assert (trials.labels.tolist(), trials.subjects.tolist()) == (["0", "1"] * 2, ["s0", "s0", "s1", "s1"])
    np.testing.assert_allclose(trials.signals[3], SIGNAL[768:].T, atol=1e-4)


@pytest.mark.parametrize("block", [160, 5000])
def test_a_trial_over_lost_rows_or_an_empty_cell_is_dropped(tmp_path, monkeypatch, block):
    monkeypatch.setattr(headsets, "CLOCK_AT_ONCE", block)
    lines = MUSE.splitlines()
    lines[750] = lines[750].replace(str(SIGNAL[749, 0]), "")
    (tmp_path / "a.csv").write_text("\n".join(lines[:150] + lines[250:]))
    trials = read_trials(tmp_path / "a.csv", Preparation(window=(0, 0.5)))
    assert (trials.sfreq, trials.labels.tolist()) == (256, ["2"])
    np.testing.assert_allclose(trials.signals[0], SIGNAL[400:528].T, atol=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1700000000.0,abc,1,1,0", "line 6, column 'TP9': 'abc' is not a number"),
        ("noon,1,1,1,0", "line 6, column 'timestamps': 'noon' is not a time"),
        ("1700000000.0,1,5,1,1,0", "line 6: has more cells"),
        ("1700000000.0,1,5,1,5,1,5,0", "line 6: has more cells"),
    ],
)
def test_a_wrong_cell_is_named_by_line_and_column(tmp_path, line, message):
    lines = MUSE.splitlines()
    (tmp_path / "a.csv").write_text("\n".join([*lines[:5], line, *lines[6:]]))
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / "a.csv")


@settings(max_examples=60)
@given(
    rate=st.sampled_from([128, 250, 256, 500]),
    packet=st.sampled_from([1, 12]),
    jitter=st.sampled_from([0, 0.001, 0.01]),
    gap=st.sampled_from([0, 0.5, 600]),
    place=st.integers(50, 700),
)
def test_the_rate_and_a_gap_are_found_through_jitter_and_packets(rate, packet, jitter, gap, place):
    numbers = np.arange(9000)
    times = numbers // packet * packet / rate + gap * (numbers >= 12 * place)
    times += np.random.default_rng(place).uniform(0, jitter, 9000)[numbers // packet]
    step, jumps, _ = read_clock(times.round(3))
    assert (nominal_rate(1 / step), jumps.tolist()) == (rate, [12 * place] * bool(gap))


PIECES = st.sampled_from(
    [*',;\t"\n#%-.e:\\/', "", " ", "nan", "1e999", "time", "C3", "label", "é", "9" * 30, "1:2", "\r"]
)
TABLE = "file,subject,label,onset,duration\na.npz,1,x,0,1\na.npz,1,y,2,1\n"


@settings(max_examples=150)
@given(
    st.sampled_from([MUSE[:400], TABLE]), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES), max_size=4)
)
def test_mangled_text_gives_finite_trials_or_a_message(tmp_path_factory, text, edits):
    folder = tmp_path_factory.getbasetemp()
    np.savez(folder / "a.npz", X=SIGNAL, sfreq=256)
    for where, width, piece in edits:
        text = text[: int(where * len(text))] + piece + text[int(where * len(text)) + width :]
    (folder / "mangled.csv").write_text(text)
    with contextlib.suppress(InputError):
        trials = read_trials(folder / "mangled.csv", Preparation(length=0.02), labelled=False)
        assert len(trials)
        assert np.isfinite(trials.signals).all()
